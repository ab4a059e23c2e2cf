// The smooth curves behind the activations, in forms that keep their relative accuracy in the
// tails.
#pragma once

#include "simd/math.h"

namespace primlib {

// 1 + e^-x: a division by it is a product with logistic(x).
PRIMLIB_INLINE Vec inverse_logistic(Vec x) { return exp_normal(min(splat(89.0f), -x)) + 1.0f; }

PRIMLIB_INLINE Vec logistic(Vec x) { return 1.0f / inverse_logistic(x); }

// logistic(x), and its slope logistic(x) * logistic(-x).
struct Curve {
  Vec value, slope;
};

PRIMLIB_INLINE Curve logistic_curve(Vec x) {
  const Vec e = exp_normal(-abs(x));
  const Vec upper = 1.0f / (e + 1.0f);
  const Vec lower = e * upper;
  return {x < 0.0f ? lower : upper, lower * upper};
}

// The standard normal distribution and its density. The tail beyond a >= 0 is e^(-a^2 / 2) times a
// polynomial in 1 / (3 + a), fitted to a relative error of 1.3e-7 * (1 + a^3 / 4).
PRIMLIB_INLINE Curve normal_curve(Vec x) {
  const Vec bell = exp2_normal(x * x * (-0.5f * kLog2E));
  const Vec t = 1.0f / (abs(x) + 3.0f);
  const Vec tail = (bell * t) * polynomial(t, 0.40062872f, 1.1246452f, 4.4474354f, -4.3187633f,
                                           70.72492f, -148.64682f, 93.93324f);
  return {Ints(x) < 0 ? tail : 1.0f - tail, bell * 0.39894228f};
}

// The tanh form of GELU is x * logistic(x * (kGeluLinear + kGeluCubic * x^2)).
constexpr float kGeluLinear = 1.5957691216f;
constexpr float kGeluCubic = 1.5957691216 * 0.044715;

// tanh(log(1 + e^x)), the factor of x in mish, and its slope.
PRIMLIB_INLINE Curve mish_curve(Vec x) {
  const Vec e = exp_normal(min(splat(20.0f), x));
  const Vec n = e * (e + 2.0f);
  const Vec d = n + 2.0f;
  return {n / d, x > 20.0f ? Vec{} : 4.0f * e * (e + 1.0f) / (d * d)};
}

}  // namespace primlib
