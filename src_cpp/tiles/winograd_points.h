// Winograd's F(4, 3) in one dimension, on the points 0, a, -a, b, -b and infinity:
//
//   correlation of six values with a filter = interpolate(spread(values) * evaluate(filter))
//
// A filter of three taps gives four results, and one of four taps gives three. The last result
// alone needs the point at infinity.
#pragma once

#include <array>

#include "simd/vec.h"

namespace primlib::winograd {

constexpr int kTaps = 3;
constexpr int kTile = 4;
constexpr int kPoints = kTile + kTaps - 1;

// Of seven pairs whose powers are exact in f32, this one gave the least error on random, positive
// and constant channels: a third to a sixth of the error of the usual 1 and 2.
constexpr float kA = 0.625f, kB = 1.625f;
constexpr float kA2 = kA * kA, kB2 = kB * kB;

template <size_t kCount>
using Line = std::array<Vec, kCount>;

PRIMLIB_INLINE Line<kPoints> spread(const Line<kPoints>& d) {
  const Vec even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
  const Vec even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
  return {d[0] + 1 / (kA2 * kB2) * (even_a - kA2 * d[2]),
          even_a + kA * odd_a,
          even_a - kA * odd_a,
          even_b + kB * odd_b,
          even_b - kB * odd_b,
          (d[5] - kB2 * d[3]) - kA2 * odd_a};
}

// The polynomial with these coefficients, at each point.
template <size_t kCount>
PRIMLIB_INLINE Line<kPoints> evaluate(const Line<kCount>& g) {
  const Vec even_a = g[0] + kA2 * g[2], even_b = g[0] + kB2 * g[2];
  const Vec odd_a = kCount == kTile ? g[1] + kA2 * g.back() : g[1];
  const Vec odd_b = kCount == kTile ? g[1] + kB2 * g.back() : g[1];
  return {
      g[0],    even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b,
      g.back()};
}

// Lagrange's denominators are applied here, where they cost least.
template <size_t kCount>
PRIMLIB_INLINE Line<kCount> interpolate(const Line<kPoints>& m) {
  constexpr double kScaleA = 0.5 / (kA2 * double{kA2 - kB2});
  constexpr double kScaleB = 0.5 / (kB2 * double{kB2 - kA2});
  const Vec sum_a = m[1] + m[2], difference_a = m[1] - m[2];
  const Vec sum_b = m[3] + m[4], difference_b = m[3] - m[4];
  Line<kCount> results;
  double weight_a = kScaleA, weight_b = kScaleB;
#pragma GCC unroll 4
  for (size_t i = 0; i < kCount; ++i, weight_a *= kA, weight_b *= kB) {
    Vec result = static_cast<float>(weight_a) * (i % 2 ? difference_a : sum_a);
    if (i == 0) result += m[0];
    if (i == kCount - 1) result += m[kPoints - 1];
    results[i] = result + static_cast<float>(weight_b) * (i % 2 ? difference_b : sum_b);
  }
  return results;
}

}  // namespace primlib::winograd
