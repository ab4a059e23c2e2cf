// The gradients of layer and RMS normalisation. For those of scale and shift, the rows are cut into
// parts that depend only on the sizes.
#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/normalization/row_blocks.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

// Rows that are summed together, and add to the gradients of scale and shift once for them all.
constexpr int kAtOnce = kRegisters / 8;

class LayerNormalizationGradient : public Kernel {
 public:
  explicit LayerNormalizationGradient(const Plan& plan)
      : n_(plan), pitch_(divide_up(n_.length, kLanes) * kLanes) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const auto t = n_.tensors<void>(buffers);
    const double row_bytes = 3 * n_.length * size_of(n_.type);
    const auto take_rows = [&](Range rows, float* gradients, RowSums& sums, Outlet& outlet) {
      with_float_type(n_.type, [&]<class T>(T) {
        differentiate(n_.tensors<T>(buffers), rows, gradients, sums, outlet);
      });
    };
    if (!t.diff_scale && !t.diff_shift) {
      return parallel_relay(n_.samples, 1.5 * n_.row_nanoseconds, row_bytes,
                            [&](int64_t begin, int64_t end) {
                              Outlet outlet(n_.streams);
                              RowSums sums(n_.block_rows);
                              take_rows({begin, end}, nullptr, sums, outlet);
                            });
    }
    // The gradient of scale, and then that of shift.
    const int64_t width = 2 * pitch_, parts = n_.parts;
    const Scratch<double> totals(parts * width);
    const auto take_parts = [&](int64_t begin, int64_t end) {
      const Scratch<float> gradients(width);
      Outlet outlet(n_.streams);
      RowSums sums(n_.block_rows);
      for (int64_t part = begin; part < end; ++part) {
        double* const own = totals.data() + part * width;
        std::fill_n(own, width, 0.0);
        const Range rows = split_evenly(n_.samples, parts, part);
        for (int64_t row = rows.begin; row < rows.end; row += kLongestRun) {
          std::fill_n(gradients.data(), width, 0.0f);
          take_rows({row, std::min(rows.end, row + kLongestRun)}, gradients.data(), sums, outlet);
          for (int64_t i = 0; i < width; ++i) own[i] += gradients[i];
        }
      }
    };
    const double part_rows = double(n_.samples) / parts;
    parallel_relay(parts, 2 * n_.row_nanoseconds * part_rows, row_bytes * part_rows, take_parts);
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < width; ++i) totals[i] += totals[part * width + i];
    }
    if (t.diff_scale) std::copy_n(totals.data(), n_.length, t.diff_scale);
    if (t.diff_shift) std::copy_n(totals.data() + pitch_, n_.length, t.diff_shift);
  }

 private:
  // Adds the rows' share of the gradients of scale and shift to `gradients`, unless that is null.
  template <class T>
  [[gnu::noinline]] void differentiate(const NormalizationTensors<T>& t, Range rows,
                                       float* gradients, RowSums& sums, Outlet& outlet) const {
    RowBlock block;
    for (block.first = rows.begin; block.first < rows.end; block.first += n_.block_rows) {
      block.count = std::min(n_.block_rows, rows.end - block.first);
      block.read_statistics(t, n_.epsilon);
      n_.for_each_stretch([&](int64_t column, int64_t columns) {
        if (!gradients && n_.has_global_stats) return;
        sum<kAtOnce>(t, block, 0, {column, column + columns}, gradients, sums);
        sums.end_stretch(block.count, column == 0);
      });
      write(t, block, sums, outlet);
    }
  }

  // From `row` on, kRows at a time and then singly.
  template <int kRows, class T>
  [[gnu::flatten, gnu::noinline]] void sum(const NormalizationTensors<T>& t, const RowBlock& block,
                                           int row, Range columns, float* gradients,
                                           RowSums& sums) const {
    const int64_t length = n_.length, count = block.count, pitch = pitch_;
    const float* const scale = stretch_of<1>(t.scale, columns.begin);
    const bool fetches = n_.fetches && !n_.streams;  // An outlet that streams does so itself.
    for (; row + kRows <= count; row += kRows) {
      const int64_t first = (block.first + row) * length + columns.begin;
      const T *src = t.src + first, *diff_dst = t.diff_dst + first;
      Vec means[kRows], factors[kRows];
      unrolled<kRows>([&](int i) { means[i] = splat(block.means[row + i]); });
      unrolled<kRows>([&](int i) { factors[i] = splat(block.factors[row + i]); });
      SumPair pairs[kRows];
      for_each_vector(columns.size(), [&](int64_t at, int lanes) {
        const Vec own_scale = in_register(load_lanes(scale + at, lanes));
        SumPair column;
        unrolled<kRows>([&](int i) {
          if (fetches) {
            __builtin_prefetch(src + (count + i) * length + at, 0, 2);
            __builtin_prefetch(diff_dst + (count + i) * length + at, 0, 2);
          }
          const Vec gradient = in_register(load_lanes(diff_dst + i * length + at, lanes));
          Vec standard = (load_lanes(src + i * length + at, lanes) - means[i]) * factors[i];
          if (lanes < kLanes) standard = first_lanes(lanes) ? standard : Vec{};  // Others overflow.
          column.add({gradient, standard});
          pairs[i].add({gradient * own_scale, standard});
        });
        if (!gradients) return;
        float* const to = gradients + columns.begin + at;
        store(to, load(to) + column.second);
        store(to + pitch, load(to + pitch) + column.first);
      });
      unrolled<kRows>([&](int i) { sums.set(row + i, pairs[i]); });
    }
    if constexpr (kRows > 1) {
      if (row < count) sum<1>(t, block, row, columns, gradients, sums);
    }
  }

  template <class T>
  [[gnu::flatten, gnu::noinline]] void write(const NormalizationTensors<T>& t,
                                             const RowBlock& block, const RowSums& sums,
                                             Outlet& outlet) const {
    const int64_t length = n_.length, count = block.count;
    const bool has_global_stats = n_.has_global_stats;
    PerRow drifts, slopes;
    for (int i = 0; i < count; i += kLanes) {
      store(&drifts[i], n_.centres ? sums.total(0, i) * float(n_.share) : Vec{});
      store(&slopes[i], sums.total(1, i) * float(n_.share) * load(&block.factors[i]));
    }
    n_.for_each_stretch([&](int64_t column, int64_t columns) {
      const float* scale = stretch_of<1>(t.scale, column);
      const int64_t first = block.first * length + column;
      const T *src = t.src + first, *diff_dst = t.diff_dst + first;
      T* result = t.result + first;
      for (int64_t i = 0; i < count; ++i, src += length, diff_dst += length, result += length) {
        const Vec mean = splat(block.means[i]), factor = splat(block.factors[i]);
        const Vec drift = splat(drifts[i]), slope = splat(slopes[i]);
        const auto formula = [&](int64_t at, int lanes) {
          const Vec dy = load_lanes(diff_dst + at, lanes), own = load_lanes(scale + at, lanes);
          if (has_global_stats) return dy * own * factor;
          return fma(dy, own, -fma(load_lanes(src + at, lanes) - mean, slope, drift)) * factor;
        };
        outlet.fill(result, columns, formula, src + count * length, diff_dst + count * length);
      }
    });
  }

  RowLayout n_;
  int64_t pitch_;  // Of a row in whole vectors.
};

PRIMLIB_KERNEL(LayerNormalizationGradient);

}  // namespace
}  // namespace primlib
