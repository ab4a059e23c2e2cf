// The kernels of sparse matmul that the selective inner product lacks: the check of a COO pattern,
// and a product that takes single values of the dense factor, in any strides.
#include <functional>
#include <numeric>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "simd/transpose.h"
#include "tiles/lane_trees.h"
#include "tiles/long_sum.h"
#include "tiles/selection.h"

namespace primlib {
namespace {

// Its buffers are the rows and the columns of the entries, and room for the offsets of the rows.
class CoordinateCheck : public Kernel {
 public:
  explicit CoordinateCheck(const Plan& plan)
      : sizes_(plan["sizes"]), writes_offsets_(plan["writes_offsets"].flag()) {}

  void run(void* const* buffers) const override {
    const int32_t* rows = static_cast<const int32_t*>(buffers[0]);
    const int64_t count = sizes_.capacity;
    check_rising("selection_rows", rows, count, sizes_.rows - 1);
    check_indices(static_cast<const int32_t*>(buffers[1]), count, sizes_.columns);
    if (writes_offsets_) write_offsets(rows, count, static_cast<int32_t*>(buffers[2]));
  }

 private:
  void write_offsets(const int32_t* rows, int64_t count, int32_t* offsets) const {
    int32_t* const end = offsets + sizes_.rows + 1;
    std::fill(offsets, end, 0);
    // With no branch to mispredict: a row's last entry marks its end, which empty rows inherit.
    for (int64_t entry = 0; entry < count; ++entry) offsets[rows[entry] + 1] = entry + 1;
    std::partial_sum(offsets, end, offsets, [](int32_t a, int32_t b) { return std::max(a, b); });
  }

  SelectionSizes sizes_;
  bool writes_offsets_;
};

struct Strides {
  explicit Strides(const Plan& plan)
      : offset(plan["offset"].integer()),
        line(plan["line_stride"].integer()),
        feature(plan["feature_stride"].integer()) {}

  int64_t offset, line, feature;
};

// kCount neighbouring features of the product.
template <class T, int kCount>
struct Features {
  const int32_t *rows, *columns;
  const float* values;
  const T* factor;
  float* result;
  Strides from, to;

  PRIMLIB_INLINE float factor_at(int64_t line, int feature) const {
    const T* place = factor + line * from.line + feature * from.feature;
    if constexpr (std::is_same_v<T, float>) return *place;
    return load_first(place, 1)[0];
  }

  // The product itself; `rows` are offsets. Loops along short rows would end in mispredicted
  // branches, so the terms of many rows are gathered first, and then summed under masks.
  void gather(Range lines, int feature) const {
    constexpr int64_t kRun = 1024;
    alignas(64) float terms[kRun + 2 * kLanes];
    Range held{};
    const auto sum_run = [&](int64_t entry, int count) {
      if (entry + count > held.end) {
        held = {entry, std::min<int64_t>(entry + kRun, rows[lines.end])};
#pragma GCC unroll 4
        for (int64_t at = entry; at < held.end; ++at) {
          terms[at - entry] = values[at] * factor_at(columns[at], feature);
        }
      }
      Vec sum{};
      for (const float* own = terms + (entry - held.begin); count > 0; own += 2 * kLanes) {
        sum += (first_lanes(count) ? load(own) : Vec{}) +
               (first_lanes(count - kLanes) ? load(own + kLanes) : Vec{});
        count -= 2 * kLanes;
      }
      return sum;
    };
    for (int64_t first = lines.begin; first < lines.end; first += kLanes) {
      const int count = std::min<int64_t>(kLanes, lines.end - first);
      Vec sums[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        int64_t entry = rows[first + std::min(i, count)];
        const int64_t end = rows[first + std::min(i + 1, count)];
        if (end - entry <= kRun) [[likely]] {
          sums[i] = sum_run(entry, end - entry);
          continue;
        }
        double total = 0;
        for (; entry < end; entry += kRun) {
          total += sum_of_lanes(sum_run(entry, std::min(kRun, end - entry)));
        }
        sums[i] = Vec{float(total)};
      }
      const Vec totals = combine_lanes_of_each(sums, std::plus{});
      for (int i = 0; i < count; ++i)
        result[(first + i) * to.line + feature * to.feature] = totals[i];
    }
  }

  // The product of the transpose: each entry adds to the totals of its column.
  void scatter(const SelectionSizes& sizes, bool has_offsets) const {
    using Doubles = typename VectorOf<double, kCount>::type;
    const Scratch<double> room(sizes.columns * kCount);
    double* const totals = room.data();
    std::fill_n(totals, sizes.columns * kCount, 0.0);
    const auto add_row = [&](int64_t row, int64_t begin, int64_t end) {
      Doubles terms{};
      unrolled<kCount>([&](int i) { terms[i] = factor_at(row, i); });
      for (int64_t entry = begin; entry < end; ++entry) {
        double* const sums = totals + int64_t{columns[entry]} * kCount;
        Doubles sum;
        std::memcpy(&sum, sums, sizeof(sum));
        sum += double{values[entry]} * terms;
        std::memcpy(sums, &sum, sizeof(sum));
      }
    };
    if (has_offsets) {
      for (int64_t row = 0; row < sizes.rows; ++row) {
        if (rows[row] < rows[row + 1]) add_row(row, rows[row], rows[row + 1]);
      }
    } else {
      for (int64_t entry = 0; entry < sizes.capacity; ++entry)
        add_row(rows[entry], entry, entry + 1);
    }
    for (int64_t line = 0; line < sizes.columns; ++line) {
      unrolled<kCount>(
          [&](int i) { result[line * to.line + i * to.feature] = totals[line * kCount + i]; });
    }
  }
};

// Its buffers are the rows, the columns, the f32 values, the dense factor and the f32 result.
class ThinSparseProduct : public Kernel {
 public:
  explicit ThinSparseProduct(const Plan& plan)
      : sizes_(plan["sizes"]),
        type_(data_type(plan["factor_dtype"])),
        factor_(plan["factor"]),
        result_(plan["result"]),
        is_transposed_(plan["is_transposed"].flag()),
        has_offsets_(plan["has_offsets"].flag()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const int64_t lines = is_transposed_ ? 1 : sizes_.rows;
    const int64_t groups = divide_up(sizes_.features, kGroup);
    const double entry_cost = kNanosecondsPerTerm * std::min(sizes_.features, kGroup);
    const double cost = (sizes_.capacity + sizes_.rows) * entry_cost / lines;
    parallel_for(groups * lines, cost, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin / lines; group * lines < end; ++group) {
        const Range own{std::max<int64_t>(begin - group * lines, 0),
                        std::min(end - group * lines, lines)};
        with_float_type(type_, [&]<class T>(T) {
          const int64_t first = group * kGroup, count = sizes_.features - first;
          if (count >= kGroup) return multiply<T, kGroup>(buffers, first, own);
          if (count >= 2) multiply<T, 2>(buffers, first, own);
          if (count % 2) multiply<T, 1>(buffers, first + count - 1, own);
        });
      }
    });
  }

 private:
  static constexpr int64_t kGroup = 4;
  static constexpr double kNanosecondsPerTerm = 0.5;

  template <class T, int kCount>
  [[gnu::flatten, gnu::noinline]] void multiply(void* const* buffers, int64_t first,
                                                Range lines) const {
    Features<T, kCount> features{
        static_cast<const int32_t*>(buffers[0]),
        static_cast<const int32_t*>(buffers[1]),
        static_cast<const float*>(buffers[2]),
        static_cast<const T*>(buffers[3]) + factor_.offset + first * factor_.feature,
        static_cast<float*>(buffers[4]) + result_.offset + first * result_.feature,
        factor_,
        result_};
    if (is_transposed_) return features.scatter(sizes_, has_offsets_);
    if (kCount == 1 && factor_.line == 1) {
      features.from.line = 1;  // As a constant, which spares a vector's terms a multiplication.
      return features.gather(lines, 0);
    }
#pragma GCC unroll 1
    for (int feature = 0; feature < kCount; ++feature) features.gather(lines, feature);
  }

  SelectionSizes sizes_;
  DataType type_;
  Strides factor_, result_;
  bool is_transposed_, has_offsets_;
};

PRIMLIB_KERNEL(CoordinateCheck);
PRIMLIB_KERNEL(ThinSparseProduct);

}  // namespace
}  // namespace primlib
