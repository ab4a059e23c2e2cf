// Winograd's F(4, 3) in one dimension, on the points 0, a, -a, 1/a, -1/a and infinity:
//
//   correlation of six values with a filter = interpolate(spread(values) * evaluate(filter))
//
// A filter of three taps gives four results, and one of four taps gives three. The first result
// alone needs the point 0, and the last alone that at infinity.
#pragma once

#include <array>

#include "simd/vec.h"

namespace primlib::winograd {

constexpr int kTaps = 3;
constexpr int kTile = 4;
constexpr int kPoints = kTile + kTaps - 1;

// Near the least error on random, positive and constant channels: a third to a sixth of that of the
// usual points, 1 and 2. Its square is exact in f32.
constexpr float kA = 0.625f, kA2 = kA * kA;

template <size_t kCount>
using Line = std::array<Vec, kCount>;

// Values at a and at 1/a, called b, are scaled so that both take the same two constants. No sum in
// these two has more than one product: however they are inlined, they are fused in the same way.

PRIMLIB_INLINE Line<kPoints> spread(const Line<kPoints>& d) {
  const Vec even_a = kA2 * d[4] - d[2], odd_a = kA2 * d[3] - d[1];
  const Vec even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
  return {(d[0] + even_b) - 1 / kA2 * d[2],
          even_a + kA * odd_a,
          even_a - kA * odd_a,
          kA * even_b + odd_b,
          kA * even_b - odd_b,
          (d[5] - odd_a) - 1 / kA2 * d[3]};
}

// The polynomial with these coefficients, at one point.
PRIMLIB_INLINE Vec evaluate(const Line<kTaps>& g, int point) {
  if (point == 0) return g[0];
  if (point == kPoints - 1) return g[2];
  const Vec even = point <= 2 ? g[0] + kA2 * g[2] : kA2 * g[0] + g[2];
  return point % 2 ? even + kA * g[1] : even - kA * g[1];
}

PRIMLIB_INLINE Line<kPoints> evaluate(const Line<kTaps>& g) {
  Line<kPoints> values;
  unrolled<kPoints>([&](int point) { values[point] = evaluate(g, point); });
  return values;
}

PRIMLIB_INLINE Line<kPoints> evaluate(const Line<kTile>& g) {
  const Vec even_a = g[0] + kA2 * g[2], odd_a = g[1] + kA2 * g[3];
  const Vec even_b = kA2 * g[0] + g[2], odd_b = kA2 * g[1] + g[3];
  return {g[0], even_a + kA * odd_a, even_a - kA * odd_a, kA * even_b + odd_b, kA * even_b - odd_b,
          g[3]};
}

// Undoes those scales and applies Lagrange's denominators, here where they cost least.
template <size_t kCount>
PRIMLIB_INLINE Line<kCount> interpolate(const Line<kPoints>& m) {
  constexpr double kGap = 2 * (1.0 / kA2 - kA2);
  const Vec sum_a = m[1] + m[2], difference_a = m[1] - m[2];
  const Vec sum_b = m[3] + m[4], difference_b = m[3] - m[4];
  Line<kCount> results;
  double weight_a = -1 / (kGap * kA2 * kA2), weight_b = 1 / (kGap * (kCount == kTile ? kA : kA2));
#pragma GCC unroll 4
  for (size_t i = 0; i < kCount; ++i, weight_a *= kA, weight_b /= kA) {
    Vec result = static_cast<float>(weight_a) * (i % 2 ? difference_a : sum_a);
    if (i == 0) result += m[0];
    if (i == kCount - 1) result += m[kPoints - 1];
    results[i] = result + static_cast<float>(weight_b) * (i % 2 ? difference_b : sum_b);
  }
  return results;
}

template <size_t kRows, size_t kColumns>
PRIMLIB_INLINE Line<kRows> column_of(const Line<kColumns> (&rows)[kRows], int column) {
  Line<kRows> line;
#pragma GCC unroll 6
  for (size_t row = 0; row < kRows; ++row) line[row] = rows[row][column];
  return line;
}

}  // namespace primlib::winograd
