// Layer and RMS normalisation. A block of rows is summed, its square roots are taken in vectors,
// and it is written while it is still in cache. Long rows go a stretch of columns at a time, so
// that the rows of a block share one fetch of the scale, the shift and their gradients.
//
// For those gradients, the rows are cut into parts that depend only on the sizes.
#include <functional>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "tiles/lane_trees.h"
#include "tiles/normalization_formulas.h"
#include "tiles/sample_normalization.h"
#include "tiles/short_rows.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerVector = 0.8;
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

class LayerNormalization : public Kernel {
 public:
  explicit LayerNormalization(const Plan& plan)
      : n_(plan),
        block_rows_(plan["own"]["block_rows"].integer()),
        stretch_(plan["own"]["stretch"].integer()),
        parts_(plan["own"]["parts"].integer()),
        row_nanoseconds_((n_.length / kLanes + 4) * kNanosecondsPerVector) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    n_.dispatch(
        buffers,
        [&](const auto& t) {
          const bool is_short = n_.length > 0 && n_.length <= kShortRow && !n_.has_global_stats;
          parallel_relay(n_.samples, row_nanoseconds_, 2 * n_.length * sizeof(*t.src),
                         [&](int64_t begin, int64_t end) {
                           is_short ? normalise_short_rows(n_, t, {begin, end})
                                    : forward(t, {begin, end});
                         });
        },
        [&](const auto& t) { backward(t); });
  }

 private:
  // Calls `visit(first column, columns)`.
  template <class Visit>
  PRIMLIB_INLINE void for_each_stretch(int64_t stretch, Visit visit) const {
    for (int64_t column = 0; column < n_.length; column += stretch) {
      visit(column, std::min(stretch, n_.length - column));
    }
  }

  // The means along each row of both sums. `terms_of(row, column)` gives a reader from there on.
  template <class TermsOf>
  PRIMLIB_INLINE void average_rows(int count, int64_t stretch, PerRow& firsts, PerRow& seconds,
                                   TermsOf terms_of) const {
    using Wide = Lanes<double>::type;
    const int padded = divide_up(count, kLanes) * kLanes;
    Wide totals[2][kMostRows / kLanes] = {};
    Vec sums[2][kMostRows];
    for (int i = count; i < padded; ++i) sums[0][i] = sums[1][i] = in_register(Vec{});
    for_each_stretch(stretch, [&](int64_t column, int64_t columns) {
      for (int i = 0; i < count; ++i) {
        const SumPair pair = sum_terms_by_lane(columns, terms_of(i, column));
        sums[0][i] = pair.first, sums[1][i] = pair.second;
      }
      for (int i = 0; i < padded; i += kLanes) {
        unrolled<2>([&](int kind) {
          const Vec sum = combine_lanes_of_each(sums[kind] + i, std::plus{});
          totals[kind][i / kLanes] += __builtin_convertvector(sum, Wide);
        });
      }
    });
    for (int i = 0; i < padded; i += kLanes) {
      store(&firsts[i], __builtin_convertvector(totals[0][i / kLanes] * n_.share, Vec));
      store(&seconds[i], __builtin_convertvector(totals[1][i / kLanes] * n_.share, Vec));
    }
  }

  struct Block {
    int64_t first;
    int count;
    bool has_shrunk;
    PerRow means, factors, shrinks;  // See `measure_sets`.
  };

  template <class T>
  void forward(const NormalizationTensors<T>& t, Range rows) const {
    Outlet outlet(n_.streams);
    Block block;
    for (block.first = rows.begin; block.first < rows.end; block.first += block_rows_) {
      block.count = std::min(block_rows_, rows.end - block.first);
      block.has_shrunk = false;
      n_.has_global_stats ? read_statistics(t, block) : measure(t, block);
      normalise(t, block, outlet);
    }
  }

  template <class T>
  [[gnu::flatten, gnu::noinline]] void normalise(const NormalizationTensors<T> t,
                                                 const Block& block, Outlet& outlet) const {
    const int64_t length = n_.length, count = block.count;
    // The usual RMS normalisation.
    const bool only_scales = !n_.centres && !t.shift && !block.has_shrunk;
    for_each_stretch(stretch_, [&](int64_t column, int64_t columns) {
      const float *scale = stretch_of<1>(t.scale, column), *shift = stretch_of<0>(t.shift, column);
      const auto for_each_row = [&](auto formula) {
        const T* src = t.src + block.first * length + column;
        T* dst = t.result + block.first * length + column;
        for (int64_t i = 0; i < count; ++i, src += length, dst += length) {
          const Vec mean = splat(block.means[i]), factor = splat(block.factors[i]);
          const Vec shrink = splat(block.shrinks[i]);
          outlet.fill(
              dst, columns,
              [&](int64_t at, int lanes) {
                const Vec x = load_lanes(src + at, lanes);
                return formula(x, fma(x, shrink, -mean), factor, at, lanes);
              },
              src + count * length);
        }
      };
      if (only_scales) {
        return for_each_row([=](Vec x, Vec, Vec factor, int64_t at, int lanes) {
          return x * factor * load_lanes(scale + at, lanes);
        });
      }
      for_each_row([=](Vec, Vec distance, Vec factor, int64_t at, int lanes) {
        return fma(distance * factor, load_lanes(scale + at, lanes), load_lanes(shift + at, lanes));
      });
    });
  }

  // Most rows have a mean near 0, which then serves as the pivot.
  template <class T>
  [[gnu::flatten, gnu::noinline]] void measure(const NormalizationTensors<T>& t,
                                               Block& block) const {
    const int64_t length = n_.length;
    const T* const rows = t.src + block.first * length;
    PerRow variances;
    average_rows(block.count, kMostTerms, block.means, variances, [=](int i, int64_t column) {
      return [row = rows + i * length + column](int64_t at, int lanes) {
        const Vec x = load_lanes(row + at, lanes);
        return Terms{x, x};
      };
    });
    for_each_vector(block.count, [&](int64_t i, int lanes) {
      const Vec mean = n_.centres ? load(&block.means[i]) : Vec{};
      const Vec variance = load(&variances[i]) - mean * mean;
      store(&block.means[i], mean);
      store(&variances[i], variance);
      store(&block.factors[i], 1.0f / sqrt(variance + n_.epsilon));
      store(&block.shrinks[i], splat(1));
      const Ints is_sound = (mean * mean <= kMostCancelled * variance) & (variance < kInfinity);
      for_each_false(is_sound, lanes, [&](int lane) {
        const int row = i + lane;
        block.shrinks[row] = measure_row(n_, rows + row * length,
                                         {&block.means[row], &variances[row], &block.factors[row]});
        block.has_shrunk |= block.shrinks[row] != 1;
      });
      if (t.mean) store_lanes(t.mean + block.first + i, load(&block.means[i]), lanes);
      if (t.variance) store_lanes(t.variance + block.first + i, load(&variances[i]), lanes);
      store(&block.means[i], load(&block.means[i]) * load(&block.shrinks[i]));
    });
  }

  template <class T>
  void read_statistics(const NormalizationTensors<T>& t, Block& block) const {
    for_each_vector(block.count, [&](int64_t i, int lanes) {
      const Vec variance = load_lanes(t.variance + block.first + i, lanes);
      store(&block.means[i], t.mean ? load_lanes(t.mean + block.first + i, lanes) : Vec{});
      store(&block.factors[i], 1.0f / sqrt(variance + n_.epsilon));
      store(&block.shrinks[i], splat(1));
    });
  }

  template <class T>
  void backward(const NormalizationTensors<T>& t) const {
    const double row_bytes = 3 * n_.length * sizeof(T);
    if (!t.diff_scale && !t.diff_shift) {
      return parallel_relay(n_.samples, 1.5 * row_nanoseconds_, row_bytes,
                            [&](int64_t begin, int64_t end) {
                              Outlet outlet(n_.streams);
                              differentiate(t, {begin, end}, nullptr, outlet);
                            });
    }
    // The gradient of scale, and then that of shift, each in whole vectors.
    const int64_t width = 2 * divide_up(n_.length, kLanes) * kLanes;
    const Scratch<double> totals(parts_ * width);
    const auto take_parts = [&](int64_t begin, int64_t end) {
      const Scratch<float> sums(width);
      Outlet outlet(n_.streams);
      for (int64_t part = begin; part < end; ++part) {
        double* const own = totals.data() + part * width;
        std::fill_n(own, width, 0.0);
        const Range rows = split_evenly(n_.samples, parts_, part);
        for (int64_t row = rows.begin; row < rows.end; row += kLongestRun) {
          std::fill_n(sums.data(), width, 0.0f);
          differentiate(t, {row, std::min(rows.end, row + kLongestRun)}, sums.data(), outlet);
          for (int64_t i = 0; i < width; ++i) own[i] += sums[i];
        }
      }
    };
    const double part_rows = double(n_.samples) / parts_;
    parallel_relay(parts_, 2 * row_nanoseconds_ * part_rows, row_bytes * part_rows, take_parts);
    for (int64_t part = 1; part < parts_; ++part) {
      for (int64_t i = 0; i < width; ++i) totals[i] += totals[part * width + i];
    }
    if (t.diff_scale) std::copy_n(totals.data(), n_.length, t.diff_scale);
    if (t.diff_shift) std::copy_n(totals.data() + width / 2, n_.length, t.diff_shift);
  }

  // Adds the rows' share of the gradients of scale and shift to `sums`, unless that is null.
  template <class T>
  __attribute__((flatten, noinline)) void differentiate(const NormalizationTensors<T> t, Range rows,
                                                        float* sums, Outlet& outlet) const {
    const int64_t length = n_.length;
    float* const shift_sums = sums ? sums + divide_up(length, kLanes) * kLanes : nullptr;
    const bool has_global_stats = n_.has_global_stats, centres = n_.centres, streams = n_.streams;
    Block block;
    PerRow drifts{}, slopes{};
    for (block.first = rows.begin; block.first < rows.end; block.first += block_rows_) {
      const int count = block.count = std::min(block_rows_, rows.end - block.first);
      const int64_t start = block.first * length;
      read_statistics(t, block);
      const auto terms_of = [&](int i, int64_t column) {
        const T* src = t.src + start + i * length + column;
        const T* diff_dst = t.diff_dst + start + i * length + column;
        const float* scale = stretch_of<1>(t.scale, column);
        const Vec mean = splat(block.means[i]), factor = splat(block.factors[i]);
        return [=](int64_t at, int lanes) {
          // The next block's src is fetched while this one is written.
          if (streams) __builtin_prefetch(diff_dst + at + count * length, 0, 2);
          const Vec gradient = load_lanes(diff_dst + at, lanes);
          const Vec standard = (load_lanes(src + at, lanes) - mean) * factor;
          if (sums) {
            store(sums + column + at, fma(gradient, standard, load(sums + column + at)));
            store(shift_sums + column + at, gradient + load(shift_sums + column + at));
          }
          return Terms{gradient * load_lanes(scale + at, lanes), standard};
        };
      };
      if (sums || !has_global_stats) average_rows(count, stretch_, drifts, slopes, terms_of);
      for_each_stretch(stretch_, [&](int64_t column, int64_t columns) {
        const float* scale = stretch_of<1>(t.scale, column);
        for (int64_t i = 0, first = start + column; i < count; ++i, first += length) {
          const Vec mean = splat(block.means[i]), factor = splat(block.factors[i]);
          const Vec drift = centres ? splat(drifts[i]) : Vec{}, slope = slopes[i] * factor;
          outlet.fill(
              t.result + first, columns,
              [&](int64_t at, int lanes) {
                const Vec gradient =
                    load_lanes(t.diff_dst + first + at, lanes) * load_lanes(scale + at, lanes);
                if (has_global_stats) return gradient * factor;
                const Vec distance = load_lanes(t.src + first + at, lanes) - mean;
                return (gradient - fma(distance, slope, drift)) * factor;
              },
              t.src + first + count * length);
        }
      });
    }
  }

  SampleNormalization n_;
  int64_t block_rows_, stretch_, parts_;
  double row_nanoseconds_;
};

PRIMLIB_KERNEL(LayerNormalization);

}  // namespace
}  // namespace primlib
