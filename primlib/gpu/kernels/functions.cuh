// The functions that formulas name: f(x, alpha, beta), and f_gradient(x, dy, alpha, beta).
#include "types.cuh"

__device__ inline real infinity() { return __uint_as_float(0x7f800000); }

// Within 2 ULP, and half a ULP of x: no worse than the rounding that made x.
__device__ inline real quick_exp(real x) {
  if constexpr (kSame<real, float>) return exp2f(fmaf(x, 1.44269502f, x * 1.92596303e-8f));
  return exp(x);
}

// Within 2 ULP.
__device__ inline real quick_reciprocal(real x) {
  if constexpr (kSame<real, float>) return __fdividef(1, x);
  return 1 / x;
}

__device__ inline real logistic(real x) { return quick_reciprocal(1 + quick_exp(-x)); }

namespace eltwise {

constexpr real kGeluLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
constexpr real kGeluCubic = 0.044715 * 1.5957691216057308;

// Comparisons, unlike fmin and fmax, let a NaN through.
__device__ inline real clamp(real x, real low, real high) {
  return x < low ? low : x > high ? high : x;
}

__device__ inline real logistic_slope(real x) {
  const real small = quick_exp(-fabs(x)), share = quick_reciprocal(1 + small);
  return small * share * share;
}

__device__ inline real normal_cdf(real x) {
  if constexpr (kSame<real, double>) return erfc(x * -0.7071067811865476) / 2;
  return erf(x * real(0.7071067811865476)) / 2 + real(0.5);
}

// tanh(log(1 + e^x)), which is 1 to the last bit from x = 20 on.
__device__ inline real mish_gate(real x) {
  const real power = quick_exp(x > 20 ? 20 : x), grown = power * (power + 2);
  return grown / (grown + 2);
}

#define FUNCTION(name, value)                                                                    \
  __device__ inline real name(real x, [[maybe_unused]] real alpha, [[maybe_unused]] real beta) { \
    return value;                                                                                \
  }
#define GRADIENT(name, value)                                                                      \
  __device__ inline real name##_gradient(                                                          \
      [[maybe_unused]] real x, real dy, [[maybe_unused]] real alpha, [[maybe_unused]] real beta) { \
    return value;                                                                                  \
  }

FUNCTION(abs, fabs(x))
FUNCTION(clip, clamp(x, alpha, beta))
FUNCTION(clip_v2, clamp(x, alpha, beta))
FUNCTION(divide, x / alpha)
FUNCTION(elu, x > 0 ? x : alpha * expm1(x))
FUNCTION(exp, ::exp(x))
FUNCTION(gelu_erf, (x * normal_cdf(x)))
FUNCTION(gelu_tanh, (x * ::logistic(x * (kGeluLinear + kGeluCubic * x * x))))
FUNCTION(hardshrink, fabs(x) <= alpha ? 0 : x)
FUNCTION(hardsigmoid, clamp(fma(alpha, x, beta), 0, 1))
FUNCTION(hardswish, (x * clamp(fma(alpha, x, beta), 0, 1)))
FUNCTION(huber, (clamp(x, -alpha, alpha) * (x - clamp(x, -alpha, alpha) / 2) * beta))
FUNCTION(linear, fma(alpha, x, beta))
FUNCTION(log, ::log(x))
FUNCTION(logistic, ::logistic(x))
FUNCTION(mish, (x * mish_gate(x)))
FUNCTION(pow, (alpha * ::pow(x, beta)))
FUNCTION(relu, x <= 0 ? (alpha == 0 ? 0 : alpha * x) : x)
FUNCTION(round, rint(x))
FUNCTION(soft_relu, (alpha * x > 0 ? x : 0) + log1p(quick_exp(-fabs(alpha * x))) / alpha)
FUNCTION(softshrink, x - clamp(x, -alpha, alpha))
FUNCTION(sqrt, ::sqrt(x))
FUNCTION(square, (x * x))
FUNCTION(swish, (x * ::logistic(alpha * x)))
FUNCTION(tanh, ::tanh(x))
FUNCTION(threshold, x <= alpha ? beta : x)

__device__ inline real gelu_erf_slope(real x) {
  return normal_cdf(x) + x * quick_exp(-x * x / 2) * real(0.3989422804014327);
}

__device__ inline real gelu_tanh_slope(real x) {
  const real inner = x * (kGeluLinear + kGeluCubic * x * x), slope = logistic_slope(inner);
  // The last factor overflows long after the slope has become 0.
  return ::logistic(inner) + x * slope * (slope == 0 ? 1 : kGeluLinear + 3 * kGeluCubic * x * x);
}

__device__ inline real mish_slope(real x) {
  const real power = quick_exp(x > 20 ? 20 : x), divisor = power * (power + 2) + 2;
  const real bend = x > 20 ? 0 : 4 * power * (power + 1) / divisor / divisor;
  return mish_gate(x) + x * bend;
}

__device__ inline real hardswish_gradient(real x, real dy, real alpha, real beta) {
  const real line = fma(alpha, x, beta);
  return line <= 0 ? 0 : line >= 1 ? dy : dy * fma(alpha, x, line);
}

GRADIENT(abs, dy* real((x > 0) - (x < 0)))
GRADIENT(clip, alpha < x && x <= beta ? dy : 0)
GRADIENT(clip_v2, alpha < x && x < beta ? dy : 0)
GRADIENT(elu, x > 0 ? dy : dy * alpha * ::exp(x))
GRADIENT(exp, (dy * ::exp(x)))
GRADIENT(gelu_erf, (dy * gelu_erf_slope(x)))
GRADIENT(gelu_tanh, (dy * gelu_tanh_slope(x)))
GRADIENT(hardshrink, fabs(x) <= alpha ? 0 : dy)
GRADIENT(hardsigmoid, fma(alpha, x, beta) > 0 && fma(alpha, x, beta) < 1 ? dy * alpha : 0)
GRADIENT(huber, (dy * (clamp(x, -alpha, alpha) * beta)))
GRADIENT(linear, (dy * alpha))
GRADIENT(log, dy / x)
GRADIENT(logistic, (dy * logistic_slope(x)))
GRADIENT(mish, (dy * mish_slope(x)))
GRADIENT(pow, (dy * (beta == 0 ? 0 : alpha * beta * ::pow(x, beta - 1))))
GRADIENT(relu, alpha == 0 ? (x <= 0 ? 0 : dy) : x > 0 ? dy : alpha * dy)
GRADIENT(soft_relu, (dy * ::logistic(alpha * x)))
GRADIENT(softshrink, hardshrink_gradient(x, dy, alpha, beta))
GRADIENT(sqrt, dy / (2 * ::sqrt(x)))
GRADIENT(square, (dy * 2 * x))
GRADIENT(swish, (dy * (::logistic(alpha * x) + alpha * x * logistic_slope(alpha * x))))
GRADIENT(tanh, (dy * 4 * logistic_slope(2 * x)))
GRADIENT(threshold, x <= alpha ? 0 : dy)

// Here x is the result of the forward function.
GRADIENT(clip_v2_use_dst_for_bwd, clip_v2_gradient(x, dy, alpha, beta))
GRADIENT(elu_use_dst_for_bwd, x > 0 ? dy : dy * (x + alpha))
GRADIENT(exp_use_dst_for_bwd, (dy * x))
GRADIENT(logistic_use_dst_for_bwd, (dy * x * (1 - x)))
GRADIENT(relu_use_dst_for_bwd, relu_gradient(x, dy, alpha, beta))
GRADIENT(sqrt_use_dst_for_bwd, dy / (2 * x))
GRADIENT(tanh_use_dst_for_bwd, (dy * (1 - x) * (1 + x)))

}  // namespace eltwise

namespace binary {

__device__ inline real add(real a, real b) { return a + b; }
__device__ inline real sub(real a, real b) { return a - b; }
__device__ inline real mul(real a, real b) { return a * b; }
__device__ inline real div(real a, real b) { return a / b; }
__device__ inline real min(real a, real b) { return a < b || a != a ? a : b; }
__device__ inline real max(real a, real b) { return a > b || a != a ? a : b; }
__device__ inline real ge(real a, real b) { return a >= b; }
__device__ inline real gt(real a, real b) { return a > b; }
__device__ inline real le(real a, real b) { return a <= b; }
__device__ inline real lt(real a, real b) { return a < b; }
__device__ inline real eq(real a, real b) { return a == b; }
__device__ inline real ne(real a, real b) { return a != b; }
__device__ inline real prelu(real a, real b) { return a > 0 ? a : a * b; }

}  // namespace binary
