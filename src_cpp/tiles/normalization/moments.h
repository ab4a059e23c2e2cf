// The mean and variance of many values, from one reading of them, with no cancellation.
//
// The values are summed, and so are their squares, as distances from a pivot: the average of a few
// of them. In the rare case that it was far off, they are summed once more, about the mean. If
// the sums overflow, the values are shrunk by a power of two first.
#pragma once

#include <array>
#include <cmath>

#include "base/scratch.h"
#include "tiles/long_sum.h"

namespace primlib {

constexpr int kPivotSamples = 4;

// An infinite pivot would turn an infinite mean into NaN.
PRIMLIB_INLINE Vec finite_or_zero(Vec pivot) { return pivot - pivot == 0.0f ? pivot : Vec{}; }

// Exact for equal samples.
PRIMLIB_INLINE Vec pivot_of(Vec a, Vec b, Vec c, Vec d) {
  return finite_or_zero(a * 0.25f + b * 0.25f + (c * 0.25f + d * 0.25f));
}

// What to sum: the distance of each value from its pivot, and a weight for it.
struct Terms {
  Vec weight, distance;
};

// The sums of the weights, and of their products with the distances. Moments have the distances
// themselves for weights, and a normalisation's backward pass has the gradients.
struct SumPair {
  Vec first{}, second{};

  PRIMLIB_INLINE void add(Terms terms) {
    first += terms.weight;
    second = fma(terms.weight, terms.distance, second);
  }

  PRIMLIB_INLINE SumPair operator+(SumPair other) const {
    return {first + other.first, second + other.second};
  }

  // With zeros in the other lanes.
  PRIMLIB_INLINE SumPair in_first(int lanes) const {
    if (lanes == kLanes) return *this;
    return {first_lanes(lanes) ? first : Vec{}, first_lanes(lanes) ? second : Vec{}};
  }
};

// The terms of moments.
template <class T>
struct Distances {
  const T* src;
  float shrink;

  PRIMLIB_INLINE Terms operator()(int64_t at, int lanes, Vec pivot) const {
    const Vec distance = fma(load_lanes(src + at, lanes), splat(shrink), -pivot);
    return {distance, distance};
  }
};

constexpr int64_t kMostTerms = 512 * kLanes;

// Both sums over `count` neighbours, at most kMostTerms. `terms(at, lanes)` reads a vector.
template <class Read>
PRIMLIB_INLINE SumPair sum_terms_by_lane(int64_t count, Read terms) {
  constexpr int kChains = 4;
  SumPair total;
  const int64_t chained = count & -(kChains * kLanes), whole = count & -kLanes;
  if (chained) {
    SumPair sums[kChains];
    for (int64_t at = 0; at < chained; at += kChains * kLanes) {
      unrolled<kChains>([&](int i) { sums[i].add(terms(at + i * kLanes, kLanes)); });
    }
    total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
#pragma GCC unroll 1
  for (int64_t at = chained; at < whole; at += kLanes) total.add(terms(at, kLanes));
  if (const int lanes = count & (kLanes - 1)) {
    const auto [weight, distance] = terms(whole, lanes);
    total.add({first_lanes(lanes) ? weight : Vec{}, first_lanes(lanes) ? distance : Vec{}});
  }
  return total;
}

// A variance may lose four bits of its sums.
constexpr float kMostCancelled = 15;

// Arrays with a number for each set of values that is normalised together.
struct SetStatistics {
  float *means, *variances;
  float* factors;  // One over the deviation.
};

// `sum(shrink, pivots)` sums about `pivots` the values times `shrink`, and gives a function that
// has both sums of each set. `share` is one over the values of a set. `means` start as pivots.
template <class Sum>
void find_moments(int64_t sets, double share, float shrink, float* means, float* variances,
                  const Sum& sum) {
  for (int64_t attempt = 0, cancelled = 1; attempt < 2 && cancelled; ++attempt) {
    const auto sums_of = sum(shrink, means);
    cancelled = 0;
    for (int64_t i = 0; i < sets; ++i) {
      const auto [first, second] = sums_of(i);
      const double shift = first * share, variance = second * share - shift * shift;
      means[i] += shift;
      variances[i] = variance < 0 ? 0 : variance;
      cancelled += shift * shift > kMostCancelled * variance;
    }
  }
}

// Finds the statistics of finite values of any size, though a variance may then be infinite.
// Returns a shrink, usually 1: the standard values are (x * shrink - mean * shrink) * factor.
template <class Sum>
float measure_sets(int64_t sets, double share, float epsilon, SetStatistics all, const Sum& sum) {
  // The first lets thousands of squares add up; the second keeps distances and factors normal.
  constexpr float kShrinkOfSums = 0x1p-80f, kShrink = 0x1p-32f;
  const auto is_finite = [](float x) { return x < kInfinity; };
  find_moments(sets, share, 1, all.means, all.variances, sum);
  int64_t finite = 0;
  for (int64_t i = 0; i < sets; ++i) {
    all.factors[i] = 1 / std::sqrt(all.variances[i] + epsilon);
    finite += is_finite(all.variances[i]);
  }
  if (finite == sets) return 1;

  const Scratch<float> means(sets), variances(sets);
  std::fill_n(means.data(), sets, 0.0f);
  find_moments(sets, share, kShrinkOfSums, means.data(), variances.data(), sum);
  for (int64_t i = 0; i < sets; ++i) {
    if (is_finite(all.variances[i]) || !is_finite(variances[i])) {
      all.factors[i] /= kShrink;
      continue;
    }
    const double variance = double{variances[i]} / kShrinkOfSums / kShrinkOfSums;
    all.means[i] = means[i] / kShrinkOfSums;
    all.variances[i] = variance;
    all.factors[i] = 1 / std::sqrt(variance + epsilon) / kShrink;
  }
  return kShrink;
}

}  // namespace primlib
