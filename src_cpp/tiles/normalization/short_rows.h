// Layer normalisation of rows so short that a loop along each would be all overhead. kLanes rows
// are transposed, so that each has a lane, and all the arithmetic is on whole vectors.
#pragma once

#include "base/thread_pool.h"
#include "tiles/lane_trees.h"
#include "tiles/normalization/moments.h"
#include "tiles/normalization/sample_normalization.h"

namespace primlib {

// Up to here the two transposes cost less than they save (Zen 5).
constexpr int64_t kShortRow = kLanes;

// `measure_sets` on one row of any length: for those that the quick ways cannot measure.
template <class T>
[[gnu::noinline]] float measure_row(const SampleNormalization& sizes, const T* row,
                                    SetStatistics own) {
  const int64_t length = sizes.length;
  const auto sample = [&](int64_t at) { return load_first(row + at, 1); };
  *own.means = sizes.centres && length > 0 ? pivot_of(sample(length / 8), sample(length / 8 * 3),
                                                      sample(length / 2), sample(length - 1))[0]
                                           : 0;
  return measure_sets(1, sizes.share, sizes.epsilon, own, [&](float shrink, const float* pivot) {
    std::array<double, 2> totals{};
    for (int64_t first = 0; first < length; first += kMostTerms) {
      const Distances<T> terms{row + first, shrink};
      const SumPair sums =
          sum_terms_by_lane(std::min(kMostTerms, length - first),
                            [&](int64_t at, int lanes) { return terms(at, lanes, splat(*pivot)); });
      if (sizes.centres) totals[0] += sum_of_lanes(sums.first);
      totals[1] += sum_of_lanes(sums.second);
    }
    return [=](int64_t) { return totals; };
  });
}

// The mean and variance in each lane of `count` columns. The first pass finds the second's pivot.
PRIMLIB_INLINE std::array<Vec, 2> moments_by_lane(const Vec* columns, int count, bool centres) {
  const float share = 1.0f / count;
  Vec mean = centres ? columns[0] : Vec{}, variance{};
  for (int pass = !centres; pass < 2; ++pass) {
    const Vec pivot = finite_or_zero(mean);
    const auto terms = [&](int i) { return Terms{columns[i] - pivot, columns[i] - pivot}; };
    SumPair chains[4];
    int i = 0;
    for (; i + 4 <= count; i += 4) unrolled<4>([&](int j) { chains[j].add(terms(i + j)); });
    for (; i < count; ++i) chains[0].add(terms(i));
    const SumPair sums = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    const Vec shift = centres ? sums.first * share : Vec{};
    mean = pivot + shift;
    variance = max(Vec{}, sums.second * share - shift * shift);
  }
  return {mean, variance};
}

template <class T>
__attribute__((flatten, noinline)) void normalise_short_rows(const SampleNormalization& sizes,
                                                             const NormalizationTensors<T> t,
                                                             Range rows) {
  const int length = sizes.length;
  const Vec scale = t.scale ? load_lanes(t.scale, length) : splat(1);
  const Vec shift = t.shift ? load_lanes(t.shift, length) : Vec{};
  for (int64_t first = rows.begin; first < rows.end; first += kLanes) {
    const int count = std::min<int64_t>(kLanes, rows.end - first);
    const T* const from = t.src + first * length;
    Vec square[kLanes];
    unrolled<kLanes>(
        [&](int i) { square[i] = i < count ? load_lanes(from + i * length, length) : Vec{}; });
    transpose(square);
    const auto moments = moments_by_lane(square, length, sizes.centres);
    Vec means = moments[0], variances = moments[1], shrinks = splat(1);
    Vec factors = 1.0f / sqrt(variances + sizes.epsilon);
    for_each_false(variances < kInfinity, count, [&](int i) {
      float mean, variance, factor;
      shrinks[i] = measure_row(sizes, from + i * length, {&mean, &variance, &factor});
      means[i] = mean, variances[i] = variance, factors[i] = factor;
    });
    if (t.mean) store_lanes(t.mean + first, means, count);
    if (t.variance) store_lanes(t.variance + first, variances, count);
    Vec results[kLanes];
    unrolled<kLanes>(
        [&](int i) { results[i] = fma(square[i], shrinks, -(means * shrinks)) * factors; });
    transpose(results);
    T* const to = t.result + first * length;
    unrolled<kLanes>([&](int i) {
      if (i < count) store_lanes(to + i * length, fma(results[i], scale, shift), length);
    });
  }
}

}  // namespace primlib
