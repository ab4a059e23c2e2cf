// Layer and RMS normalisation. A block of rows is summed, its square roots are taken in one vector,
// and it is written while it is still in the first cache.
//
// For the gradients of scale and shift, the rows are cut into parts that depend only on the sizes.
#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "tiles/normalization_formulas.h"
#include "tiles/sample_normalization.h"
#include "tiles/short_rows.h"

namespace primlib {
namespace {

// The most that `sum_terms` takes.
constexpr int64_t kPiece = 512 * kLanes;
constexpr double kNanosecondsPerVector = 0.8;

template <class Read>
PRIMLIB_INLINE std::array<double, 2> sum_row(int64_t length, Read terms) {
  std::array<double, 2> totals{};
  for (int64_t first = 0; first < length; first += kPiece) {
    const auto sums = sum_terms(std::min(kPiece, length - first),
                                [&](int64_t at, int lanes) { return terms(first + at, lanes); });
    totals = {totals[0] + sums[0], totals[1] + sums[1]};
  }
  return totals;
}

// Lane i is the sum of the lanes of `vectors[i]`, in an order that is the same for each i.
PRIMLIB_INLINE Vec sums_of_lanes(Vec (&vectors)[kLanes]) {
  transpose(vectors);
#pragma GCC unroll 4
  for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < half; ++i) vectors[i] += vectors[i + half];
  }
  return vectors[0];
}

// Scale or shift. One that is absent reads the same vector everywhere.
class Parameter {
 public:
  Parameter(const float* values, const Vec& absent)
      : values_(values ? values : reinterpret_cast<const float*>(&absent)),
        mask_(values ? -1 : 0) {}

  PRIMLIB_INLINE Vec operator()(int64_t at, int lanes) const {
    return load_lanes(values_ + (at & mask_), lanes);
  }

 private:
  const float* values_;
  int64_t mask_;
};

constexpr Vec kZeros{}, kOnes = kZeros + 1;

// A number for each row of a block.
struct alignas(sizeof(Vec)) PerRow : std::array<float, kLanes> {};

class LayerNormalization : public Kernel {
 public:
  explicit LayerNormalization(const Plan& plan)
      : n_(plan),
        block_rows_(plan["own"]["block_rows"].integer()),
        parts_(plan["own"]["parts"].integer()),
        row_nanoseconds_((n_.length / kLanes + 8) * kNanosecondsPerVector) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    n_.dispatch(
        buffers,
        [&](const auto& tensors) {
          parallel_for(n_.samples, row_nanoseconds_, [&](int64_t begin, int64_t end) {
            const bool is_short = n_.length > 0 && n_.length <= kShortRow && !n_.has_global_stats;
            is_short ? normalise_short_rows(n_, tensors, {begin, end})
                     : forward(tensors, {begin, end});
          });
        },
        [&](const auto& tensors) { backward(tensors); });
  }

 private:
  template <class T>
  __attribute__((flatten, noinline)) void forward(const NormalizationTensors<T> t,
                                                  Range rows) const {
    const int64_t length = n_.length;
    const Parameter scale(t.scale, kOnes), shift(t.shift, kZeros);
    const Output<T> dst{t.result, n_.streams};
    const bool only_scales = !n_.centres && t.scale && !t.shift;  // The usual RMS normalisation.
    for (int64_t first = rows.begin; first < rows.end; first += block_rows_) {
      const int count = std::min(block_rows_, rows.end - first);
      PerRow means{}, variances{};
      if (n_.has_global_stats) {
        read_statistics(t, first, count, means, variances);
      } else {
        measure_block(t.src + first * length, count, means, variances);
        if (t.mean) store_lanes(t.mean + first, load(means.data()), count);
        if (t.variance) store_lanes(t.variance + first, load(variances.data()), count);
      }
      const PerRow factors = reciprocal_deviations(variances);
      for (int i = 0; i < count; ++i) {
        const T *row = t.src + (first + i) * length, *upcoming = row + lead();
        const Vec mean = splat(means[i]), factor = splat(factors[i]);
        const auto scaled = [&](int64_t at, int lanes) {
          __builtin_prefetch(upcoming + at);
          return load_lanes(row + at, lanes) * factor * load_lanes(t.scale + at, lanes);
        };
        const auto affine = [&](int64_t at, int lanes) {
          __builtin_prefetch(upcoming + at);
          const Vec standard = (load_lanes(row + at, lanes) - mean) * factor;
          return fma(standard, scale(at, lanes), shift(at, lanes));
        };
        const int64_t start = (first + i) * length;
        only_scales ? dst.fill(start, length, scaled) : dst.fill(start, length, affine);
      }
    }
    dst.finish();
  }

  // How far ahead src is fetched while a block is written: the next block, which the sums would
  // otherwise wait for.
  int64_t lead() const { return block_rows_ * n_.length; }

  // Most rows have a mean near 0, which then serves as the pivot of a whole block at once.
  template <class T>
  void measure_block(const T* rows, int count, PerRow& means, PerRow& variances) const {
    const int64_t length = n_.length;
    Vec firsts[kLanes], seconds[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      const auto values = [&](int64_t at, int lanes) {
        return Distances<T>{rows + i * length}(at, lanes, Vec{});
      };
      const SumPair sums =
          i < count && length <= kPiece ? sum_terms_by_lane(length, values) : SumPair{};
      firsts[i] = sums.first;
      seconds[i] = sums.second;
    }
    const float share = n_.share;
    const Vec mean = n_.centres ? sums_of_lanes(firsts) * share : Vec{};
    const Vec variance = sums_of_lanes(seconds) * share - mean * mean;
    const Ints is_sound = (mean * mean <= kMostCancelled * variance) & (variance < kInfinity);
    store(means.data(), mean);
    store(variances.data(), variance);
    if (length <= kPiece && sum_of_lanes(to_floats(is_sound)) == -kLanes) return;
    for (int i = 0; i < count; ++i) {
      if (length > kPiece || !is_sound[i]) measure(rows + i * length, means[i], variances[i]);
    }
  }

  template <class T>
  __attribute__((noinline)) void measure(const T* row, float& mean, float& variance) const {
    const int64_t length = n_.length;
    const auto sample = [&](int64_t at) { return splat(load_first(row + at, 1)[0]); };
    mean = 0;
    if (n_.centres && length > 0) {
      const int64_t eighth = length / 8;
      mean =
          pivot_of(sample(eighth), sample(3 * eighth), sample(length / 2), sample(length - 1))[0];
    }
    for (int attempt = 0; attempt < 2; ++attempt) {
      const Vec pivot = splat(mean);
      const auto [first, second] = sum_row(
          length, [&](int64_t at, int lanes) { return Distances<T>{row}(at, lanes, pivot); });
      const Moments moments(n_.centres ? first : 0, second, n_.share);
      mean += moments.shift;
      variance = moments.variance;
      if (!moments.has_cancelled()) return;
    }
  }

  template <class T>
  static void read_statistics(const NormalizationTensors<T>& t, int64_t first, int count,
                              PerRow& means, PerRow& variances) {
    if (t.mean) store(means.data(), load_lanes(t.mean + first, count));
    store(variances.data(), load_lanes(t.variance + first, count));
  }

  PerRow reciprocal_deviations(const PerRow& variances) const {
    PerRow result;
    store(result.data(), 1.0f / sqrt(load(variances.data()) + n_.epsilon));
    return result;
  }

  template <class T>
  void backward(const NormalizationTensors<T>& t) const {
    if (!t.diff_scale && !t.diff_shift) {
      return parallel_for(n_.samples, 1.5 * row_nanoseconds_, [&](int64_t begin, int64_t end) {
        differentiate(t, {begin, end}, nullptr);
      });
    }
    // The gradient of scale, and then that of shift, each in whole vectors.
    const int64_t width = 2 * divide_up(n_.length, kLanes) * kLanes;
    const Scratch<double> totals(parts_ * width);
    parallel_for(parts_, 2 * row_nanoseconds_ * n_.samples / parts_,
                 [&](int64_t begin, int64_t end) {
                   const Scratch<float> sums(width);
                   for (int64_t part = begin; part < end; ++part) {
                     double* const own = totals.data() + part * width;
                     std::fill_n(own, width, 0.0);
                     const Range rows = split_evenly(n_.samples, parts_, part);
                     for (int64_t row = rows.begin; row < rows.end; row += kLongestRun) {
                       std::fill_n(sums.data(), width, 0.0f);
                       differentiate(t, {row, std::min(rows.end, row + kLongestRun)}, sums.data());
                       for (int64_t i = 0; i < width; ++i) own[i] += sums[i];
                     }
                   }
                 });
    for (int64_t part = 1; part < parts_; ++part) {
      for (int64_t i = 0; i < width; ++i) totals[i] += totals[part * width + i];
    }
    if (t.diff_scale) std::copy_n(totals.data(), n_.length, t.diff_scale);
    if (t.diff_shift) std::copy_n(totals.data() + width / 2, n_.length, t.diff_shift);
  }

  // Adds the rows' share of the gradients of scale and shift to `sums`, unless that is null.
  template <class T>
  __attribute__((flatten, noinline)) void differentiate(const NormalizationTensors<T> t, Range rows,
                                                        float* sums) const {
    const int64_t length = n_.length;
    float* const shift_sums = sums ? sums + divide_up(length, kLanes) * kLanes : nullptr;
    const Parameter scale(t.scale, kOnes);
    const Output<T> diff_src{t.result, n_.streams};
    const bool has_global_stats = n_.has_global_stats;
    for (int64_t first = rows.begin; first < rows.end; first += block_rows_) {
      const int count = std::min(block_rows_, rows.end - first);
      PerRow means{}, variances, drifts{}, slopes{};
      read_statistics(t, first, count, means, variances);
      const PerRow factors = reciprocal_deviations(variances);
      for (int i = 0; i < count && (sums || !has_global_stats); ++i) {
        const T *src = t.src + (first + i) * length, *diff_dst = t.diff_dst + (first + i) * length;
        const Vec mean = splat(means[i]), factor = splat(factors[i]);
        const auto [drift, slope] = sum_row(length, [&](int64_t at, int lanes) {
          const Vec gradient = load_lanes(diff_dst + at, lanes);
          const Vec standard = (load_lanes(src + at, lanes) - mean) * factor;
          if (sums) {
            store(sums + at, fma(gradient, standard, load(sums + at)));
            store(shift_sums + at, gradient + load(shift_sums + at));
          }
          return Terms{gradient * scale(at, lanes), standard};
        });
        drifts[i] = n_.centres ? drift * n_.share : 0;
        slopes[i] = slope * n_.share * factors[i];
      }
      for (int i = 0; i < count; ++i) {
        const T *src = t.src + (first + i) * length, *diff_dst = t.diff_dst + (first + i) * length;
        const Vec mean = splat(means[i]), factor = splat(factors[i]);
        const Vec drift = splat(drifts[i]), slope = splat(slopes[i]);
        const int64_t ahead = lead();
        diff_src.fill((first + i) * length, length, [&](int64_t at, int lanes) {
          __builtin_prefetch(src + ahead + at);
          __builtin_prefetch(diff_dst + ahead + at);
          const Vec gradient = load_lanes(diff_dst + at, lanes) * scale(at, lanes);
          if (has_global_stats) return gradient * factor;
          return (gradient - fma(load_lanes(src + at, lanes) - mean, slope, drift)) * factor;
        });
      }
    }
    diff_src.finish();
  }

  SampleNormalization n_;
  int64_t block_rows_, parts_;
  double row_nanoseconds_;
};

PRIMLIB_KERNEL(LayerNormalization);

}  // namespace
}  // namespace primlib
