// One view of a reduction along an axis that is not contiguous, whatever the layout.
//
// A strand is a sequence of vectors, one for each line: vector l of strand s starts at
// data[s * strand_stride + l * line_stride]. Four strands, a bundle, advance together, so four
// independent chains are in flight however short the axis is. Each `group` of neighbouring lanes
// reduces to one statistic:
//
//   columns         a strand is kLanes neighbouring columns               group = 1
//   a blocked axis  as columns, and a line is a block of the axis         group = the block
#pragma once

#include <algorithm>

#include "simd/vec.h"

namespace primlib {

constexpr int kBundle = 4;
constexpr int kBundleLanes = kBundle * kLanes;

struct StrandShape {
  int64_t count, lines;
  bool side_by_side;  // Whether `width` counts the lanes of all strands together, or of each.
  int64_t width;
  int group;
  int padding;  // The lanes at the end of each group on the last line that are stored as zeros.
};

struct Strands : StrandShape {
  explicit Strands(const StrandShape& shape) : StrandShape(shape) {
    const int64_t full = side_by_side ? width / kLanes : width == kLanes ? count : 0;
    whole = full & -kBundle;
    unrolled<kBundle>([&](int i) {
      const Ints place_in_group = (lane_indices() + i * kLanes) & (group - 1);
      unpadded[i] = place_in_group < group - padding;
      const int left = side_by_side ? width - (whole + i) * kLanes : width;
      lanes[i] = std::clamp(left, 0, kLanes);
    });
  }

  // A group of whole strands has one float of statistics for each; otherwise every lane has one.
  int64_t statistics() const {
    return ((count + kBundle - 1) & -kBundle) * (group >= kLanes ? 1 : kLanes);
  }

  // The first `whole` strands are bundles of whole vectors. The masks are of a bundle's last line.
  int64_t whole;
  Ints unpadded[kBundle];
  // The lanes of a bundle of the other strands.
  int lanes[kBundle];
};

// An operand on strands. The same place in the next piece, `ahead` floats on, is worth a prefetch.
struct Floats {
  float* data;
  int64_t strand_stride, line_stride, ahead;

  PRIMLIB_INLINE float* strand(int64_t index) const { return data + index * strand_stride; }
  PRIMLIB_INLINE Floats from_line(int64_t line) const {
    return {data + line * line_stride, strand_stride, line_stride, ahead};
  }
};

struct NoReduction {
  static constexpr float kIdentity = 0;
  static Vec combine(Vec total, Vec) { return total; }
};

struct SumReduction {
  static constexpr float kIdentity = 0;
  static Vec combine(Vec total, Vec v) { return total + v; }
};

// Skips NaN, and gives the lowest float in place of -inf.
struct MaxReduction {
  static constexpr float kIdentity = std::numeric_limits<float>::lowest();
  static Vec combine(Vec total, Vec v) { return max(v, total); }
};

template <class Reduction, int kDistance = 1>
PRIMLIB_INLINE Vec reduce_in_groups(Vec v, int group) {
  if constexpr (2 * kDistance < kLanes) {
    if (group == kDistance) return v;
    return reduce_in_groups<Reduction, 2 * kDistance>(
        Reduction::combine(v, swap_lanes<kDistance>(v)), group);
  }
  return v;
}

// Lane i of the result is the reduction of all lanes of totals[i % kBundle].
template <class Reduction>
PRIMLIB_INLINE Vec reduce_each(const Vec (&totals)[kBundle]) {
  const auto fold = [](Vec a, Vec b) {
    return Reduction::combine(even_lanes(a, b), odd_lanes(a, b));
  };
  Vec v = fold(fold(totals[0], totals[1]), fold(totals[2], totals[3]));
  if constexpr (kLanes > 8) v = Reduction::combine(v, swap_lanes<8>(v));
  if constexpr (kLanes > 4) v = Reduction::combine(v, swap_lanes<4>(v));
  return v;
}

// Reduces the totals of the bundle that starts at strand `first`.
template <class Reduction>
PRIMLIB_INLINE void store_statistics(const Vec (&totals)[kBundle], int group, float* statistics,
                                     int64_t first) {
  if (group < kLanes) {
    return unrolled<kBundle>([&](int i) {
      store(statistics + (first + i) * kLanes, reduce_in_groups<Reduction>(totals[i], group));
    });
  }
  Vec v = reduce_each<Reduction>(totals);
  if (group > kLanes) v = Reduction::combine(v, swap_lanes<1>(v));
  if (group > 2 * kLanes) v = Reduction::combine(v, swap_lanes<2>(v));
  std::memcpy(statistics + first, &v, kBundle * sizeof(float));
}

PRIMLIB_INLINE Vec load_statistic(const float* statistics, int group, int64_t strand) {
  return group >= kLanes ? splat(statistics[strand]) : load(statistics + strand * kLanes);
}

}  // namespace primlib
