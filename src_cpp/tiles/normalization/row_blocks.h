// What both directions of layer normalisation do with a block of rows. Its square roots are taken
// in vectors, and it is written while it is still in cache. Long rows go a stretch of columns at a
// time, so that the rows of a block share one fetch of the scale and the shift.
#pragma once

#include <functional>

#include "base/arithmetic.h"
#include "tiles/lane_trees.h"
#include "tiles/normalization/moments.h"
#include "tiles/normalization/sample_normalization.h"
#include "tiles/prefetch.h"

namespace primlib {

// primlib/cpu/layer_normalization.py keeps to these.
constexpr int kMostRows = 64, kLongestStretch = 2048;

// A stretch of a scale or a shift that is absent.
template <int kValue>
alignas(kLineBytes) constexpr auto kConstant = [] {
  std::array<float, kLongestStretch> values{};
  values.fill(kValue);
  return values;
}();

template <int kIfAbsent>
const float* stretch_of(const float* parameter, int64_t column) {
  return parameter ? parameter + column : kConstant<kIfAbsent>.data();
}

// A number for each row of a block.
struct alignas(sizeof(Vec)) PerRow : std::array<float, kMostRows> {};

struct RowBlock {
  int64_t first;
  int count;
  PerRow means, factors, shrinks;  // See `measure_sets`.

  template <class T>
  PRIMLIB_INLINE void read_statistics(const NormalizationTensors<T>& t, float epsilon) {
    for_each_vector(count, [&](int64_t i, int lanes) {
      store(&means[i], t.mean ? load_lanes(t.mean + first + i, lanes) : Vec{});
      store(&factors[i], 1.0f / sqrt(load_lanes(t.variance + first + i, lanes) + epsilon));
      store(&shrinks[i], splat(1));
    });
  }
};

// Both sums along each row of a block. A row's bits do not depend on the others, or on their count.
class RowSums {
 public:
  explicit RowSums(int64_t most_rows) {
    const int padded = most_rows <= 4 ? 4 : divide_up(most_rows, kLanes) * kLanes;
    for (auto& rows : by_lane_) std::fill_n(rows, padded, Vec{});
  }

  PRIMLIB_INLINE void set(int row, SumPair pair) {
    by_lane_[0][row] = pair.first;
    by_lane_[1][row] = pair.second;
  }

  // Adds what was set for `count` rows to their totals.
  PRIMLIB_INLINE void end_stretch(int count, bool is_first) {
    for (int row = 0; row < count; row += kLanes) {
      unrolled<2>([&](int kind) {
        const Vec* const rows = by_lane_[kind] + row;
        const Vec sums = count - row <= 4 ? sums_of<4>(rows) : sums_of<kLanes>(rows);
        // Compensated, so that very long rows do not drift.
        Vec &total = totals_[kind][row / kLanes], &lost = lost_[kind][row / kLanes];
        const Vec added = is_first ? sums : sums + lost, sum = is_first ? sums : total + added;
        lost = is_first ? Vec{} : finite_or_zero(added - (sum - total));
        total = sum;
      });
    }
  }

  // Of a vector of rows.
  PRIMLIB_INLINE Vec total(int kind, int row) const { return totals_[kind][row / kLanes]; }

 private:
  template <int kCount>
  static PRIMLIB_INLINE Vec sums_of(const Vec* rows) {
    Vec sums = combine_lanes_of_each<kCount>(rows, std::plus{});
    for (int done = kCount; done < kLanes; done *= 2) {
      sums = combine_lanes_of_each<2>(std::array{sums, sums}.data(), std::plus{});
    }
    return sums;
  }

  Vec by_lane_[2][kMostRows];
  Vec totals_[2][kMostRows / kLanes] = {}, lost_[2][kMostRows / kLanes];
};

struct RowLayout : SampleNormalization {
  explicit RowLayout(const Plan& plan)
      : SampleNormalization(plan),
        block_rows(plan["own"]["block_rows"].integer()),
        stretch(plan["own"]["stretch"].integer()),
        parts(plan["own"]["parts"].integer()),
        overlaps(plan["own"]["overlaps"].flag()),
        fetches(plan["own"]["fetches"].flag()),
        row_nanoseconds((length / kLanes + 4) * 0.8) {}

  // Calls `visit(first column, columns)`.
  template <class Visit>
  PRIMLIB_INLINE void for_each_stretch(Visit visit) const {
    for (int64_t column = 0; column < length; column += stretch) {
      visit(column, std::min(stretch, length - column));
    }
  }

  int64_t block_rows, stretch, parts;
  bool overlaps;           // Whether forward sums one block while it writes another.
  bool fetches;            // Whether src is likely to come from memory.
  double row_nanoseconds;  // Of the forward pass.
};

}  // namespace primlib
