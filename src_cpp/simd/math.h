// Elementary functions on vectors. NaN gives NaN. The coefficients are minimax fits on the stated
// intervals, and tests/primitives/test_vector_math.py holds each function to the bound beside it.
#pragma once

#include <numbers>

#include "simd/vec.h"

namespace primlib {

constexpr float kLn2 = std::numbers::ln2_v<float>;
constexpr float kLog2E = std::numbers::log2e_v<float>;

// c0 + x * (c1 + x * ...).
template <class... Floats>
PRIMLIB_INLINE Vec polynomial(Vec x, float c0, Floats... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(c0);
  } else {
    return fma(polynomial(x, higher...), x, splat(c0));
  }
}

// `size`, which must not be negative, with the sign of `sign`.
PRIMLIB_INLINE Vec with_sign(Vec size, Vec sign) {
  return Vec(Bits(size) | (Bits(sign) & 0x80000000u));
}

// A whole number n, as left in the low bits of a float by adding kShift: the sum's last place is 1,
// so the addition rounds, and those bits are the exponent field of 2^n.
struct Exponent {
  static constexpr float kShift = 0x1.8p23f + 127;
  Vec shifted;

  static PRIMLIB_INLINE Exponent nearest(Vec x, float factor) {
    return {fma(x, splat(factor), splat(kShift))};
  }
  PRIMLIB_INLINE Vec value() const { return shifted - kShift; }

  // 2^n; 0 for n = -127 and infinity for n = 128.
  PRIMLIB_INLINE Vec power() const { return Vec(Bits(shifted) << 23); }

  // v * 2^n for |n| <= 250, in two steps so that the result may be subnormal or overflow.
  PRIMLIB_INLINE Vec scale(Vec v) const {
#if defined(PRIMLIB_AVX512)
    return ldexp(v, value());
#else
    const Exponent half = nearest(value(), 0.5f);
    return v * half.power() * Exponent{shifted - half.value()}.power();
#endif
  }

  // x - n * ln 2. The first factor is short enough for an exact product.
  PRIMLIB_INLINE Vec remainder(Vec x) const {
    return fma(value(), splat(-0x1.7f7d1cp-20f), fma(value(), splat(-0x1.62e4p-1f), x));
  }

  // The same within 2e-9 n, in one step where the product is not rounded.
  PRIMLIB_INLINE Vec rough_remainder(Vec x) const {
    return kFusedMultiplyAdd ? fma(value(), splat(-kLn2), x) : remainder(x);
  }
};

// e^r for |r| <= ln(2) / 2.
PRIMLIB_INLINE Vec exp_near_zero(Vec r) {
  return polynomial(r, 1.0f, 0.9999997f, 0.49999148f, 0.16667649f, 0.041898247f, 0.008289685f);
}

// 3 ULP.
PRIMLIB_INLINE Vec exp(Vec x) {
  x = clamp(x, -105.0f, 89.0f);
  const Exponent n = Exponent::nearest(x, kLog2E);
  return n.scale(exp_near_zero(n.remainder(x)));
}

// A cheaper e^x for x <= 89, where the ends of the range do not matter: results under 1e-38 may be
// zero, and those over 2.4e38 are infinite. Between them, 3 + |x| / 20 ULP.
PRIMLIB_INLINE Vec exp_normal(Vec x) {
  x = max(splat(-88.0f), x);
  const Exponent n = Exponent::nearest(x, kLog2E);
  return exp_near_zero(n.rough_remainder(x)) * n.power();
}

// 2^x for x <= 0, within 3 ULP. Results under 1e-38 may be zero.
PRIMLIB_INLINE Vec exp2_normal(Vec x) {
#if defined(PRIMLIB_AVX512)
  const Vec r = fraction(x);
  return ldexp(
      polynomial(r, 1.0f, 0.6931513f, 0.24016444f, 0.055799913f, 0.009017029f, 0.0018671305f), x);
#else
  x = max(splat(-127.0f), x);
  const Exponent n{x + Exponent::kShift};
  const Vec r = x - n.value();
  return polynomial(r, 1.0f, 0.693147f, 0.24022247f, 0.055507112f, 0.009671294f, 0.0013269406f) *
         n.power();
#endif
}

// e^x - 1 for -18 <= x <= 18. 2 ULP.
PRIMLIB_INLINE Vec expm1(Vec x) {
  const Exponent n = Exponent::nearest(x, kLog2E);
  const Vec r = n.rough_remainder(x);
  const Vec slope =
      polynomial(r, 1.0f, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366272f, 0.0013870696f);
  // The double negation keeps the sign of -0.0.
  return fma(slope, r * n.power(), -(1.0f - n.power()));
}

// 4 ULP.
PRIMLIB_INLINE Vec tanh(Vec x) {
  const Vec e = expm1(clamp(x + x, -18.0f, 18.0f));
  return e / (e + 2.0f);
}

// log(1 + x) for -1/2 <= x <= 1, as 2 atanh(s) with s = x / (2 + x). 2 ULP.
PRIMLIB_INLINE Vec log1p(Vec x) {
  const Vec s = x / (x + 2.0f);
  const Vec square = s * s;
  const Vec curve = polynomial(square, 0.6666642f, 0.40021437f, 0.28003028f, 0.28006753f);
  // 2s is x - s * x, in which the rounding of s hardly counts.
  return fma(s, fma(curve, square, -x), x);
}

// A finite x > 0 as (1 + fraction) * 2^exponent, with 1 + fraction between 2/3 and 4/3.
struct Decomposed {
  Vec fraction, exponent;
};

PRIMLIB_INLINE Decomposed decompose(Vec x) {
  const Ints subnormal = x < std::numeric_limits<float>::min();
  const Ints bits = Ints(subnormal ? x * 0x1p24f : x);
  const Ints exponent = Ints(Bits(bits) - Bits(splat(2.0f / 3))) >> 23;
  return {Vec(Bits(bits) - (Bits(exponent) << 23)) - 1.0f, to_floats(exponent - (subnormal & 24))};
}

// 2 ULP.
PRIMLIB_INLINE Vec log(Vec x) {
  const auto [fraction, exponent] = decompose(x);
  Vec result = fma(exponent, splat(kLn2), log1p(fraction));
  result = x < kInfinity ? result : x;
  result = x == 0.0f ? splat(-kInfinity) : result;
  return Vec(Ints(result) | (x < 0.0f));
}

// 3 ULP.
PRIMLIB_INLINE Vec erf(Vec x) {
  const Vec size = min(splat(4.0f), abs(x));
  const Vec near = size * polynomial(size * size, 1.1283791f, -0.3761224f, 0.112794094f,
                                     -0.026687842f, 0.004888668f, -0.0005508065f);
  const Vec log_erfc = polynomial(size, -0.0026717158f, -1.1174384f, -0.65448904f, -0.08863407f,
                                  0.014778059f, -0.0011504095f);
  return with_sign(size < 1.0f ? near : 1.0f - exp_normal(log_erfc), x);
}

// x^y, with the special values of C's pow for a finite y. Within 4 + |y| ULP.
PRIMLIB_INLINE Vec pow(Vec x, float y) {
  if (y == 0) return splat(1.0f);
  const Vec size = abs(x);
  const auto [fraction, exponent] = decompose(size);
  const Vec log_fraction = log1p(fraction) * y;
  const Vec log2_result = clamp(fma(exponent, splat(y), log_fraction * kLog2E), -200.0f, 200.0f);
  const Exponent n = Exponent::nearest(log2_result, 1.0f);
  // The exponent has 8 bits, so its products with both parts of y are exact.
  const float y_high = Vec(Bits(splat(y)) & 0xfffff000u)[0];
  const Vec rest = fma(exponent, splat(y - y_high), fma(exponent, splat(y_high), -n.value()));
  Vec result = n.scale(exp_near_zero(clamp(fma(rest, splat(kLn2), log_fraction), -0.5f, 0.5f)));
  result = size < kInfinity ? result : y > 0 ? size : 1.0f / size;
  result = size == 0.0f ? splat(y > 0 ? 0.0f : kInfinity) : result;
  if (round(splat(y))[0] != y) return Vec(Ints(result) | ((x < 0.0f) & (x > -kInfinity)));
  return round(splat(y / 2))[0] == y / 2 ? result : with_sign(result, x);
}

}  // namespace primlib
