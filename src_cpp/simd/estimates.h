// Quick approximations, which a step of Newton's method or two make exact.
#pragma once

#include "simd/vec.h"

namespace primlib {

// 1 / sqrt(x) within 4e-4 of it. Denormals may count as 0.
PRIMLIB_INLINE Vec rough_reciprocal_root(Vec x) {
#if defined(PRIMLIB_AVX512)
  return _mm512_rsqrt14_ps(x);
#elif defined(PRIMLIB_AVX2)
  return _mm256_rsqrt_ps(x);
#else
  return 1.0f / sqrt(x);
#endif
}

// x^(-3/4), within 3 ULP.
PRIMLIB_INLINE Vec inverse_three_quarters(Vec x) {
  const Vec root = sqrt(x), rough = rough_reciprocal_root(root), square = rough * rough;
  // The bound replaces the NaN of 0 and of infinity, whose rough result is right.
  const Vec miss = min(fma(-root, square, splat(1.0f)), splat(1.0f)), cube = square * rough;
  return fma(cube * miss, fma(miss, splat(1.875f), splat(1.5f)), cube);
}

}  // namespace primlib
