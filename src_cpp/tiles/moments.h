// The mean and variance of many values, from one reading of them, with no cancellation.
//
// The values are summed, and so are their squares, as distances from a pivot: the average of a few
// of them. In the rare case that it was far off, they are summed once more, about the mean.
#pragma once

#include <array>
#include <cmath>

#include "tiles/long_sum.h"

namespace primlib {

constexpr int kPivotSamples = 4;

// An infinite pivot would turn an infinite mean into NaN.
PRIMLIB_INLINE Vec finite_or_zero(Vec pivot) { return pivot - pivot == 0.0f ? pivot : Vec{}; }

// Exact for equal samples.
PRIMLIB_INLINE Vec pivot_of(Vec a, Vec b, Vec c, Vec d) {
  return finite_or_zero(((a + b) + (c + d)) * 0.25f);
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
};

// Both sums over `count` neighbours, at most a few thousand. `terms(at, lanes)` reads a vector.
template <class Read>
PRIMLIB_INLINE SumPair sum_terms_by_lane(int64_t count, Read terms) {
  constexpr int kChains = 4;
  SumPair sums[kChains];
  int64_t at = 0;
  for (; at + kChains * kLanes <= count; at += kChains * kLanes) {
    unrolled<kChains>([&](int i) { sums[i].add(terms(at + i * kLanes, kLanes)); });
  }
  SumPair total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; at + kLanes <= count; at += kLanes) total.add(terms(at, kLanes));
  if (const int lanes = count - at) {
    const auto [weight, distance] = terms(at, lanes);
    total.add({first_lanes(lanes) ? weight : Vec{}, first_lanes(lanes) ? distance : Vec{}});
  }
  return total;
}

template <class Read>
PRIMLIB_INLINE std::array<float, 2> sum_terms(int64_t count, Read terms) {
  const SumPair total = sum_terms_by_lane(count, terms);
  return {sum_of_lanes(total.first), sum_of_lanes(total.second)};
}

// A variance may lose four bits of its sums.
constexpr float kMostCancelled = 15;

struct Moments {
  double shift, variance;  // The mean is the pivot plus the shift.

  // `share` is one over the number of values.
  Moments(double first, double second, double share)
      : shift(first * share), variance(second * share - shift * shift) {
    if (variance < 0) variance = 0;
  }

  bool has_cancelled() const { return shift * shift > kMostCancelled * variance; }
};

}  // namespace primlib
