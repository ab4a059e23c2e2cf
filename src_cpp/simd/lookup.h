// Shuffles that are chosen at run time.
#pragma once

#include "simd/vec.h"

namespace primlib {

// Lane i is lane `places[i] % kLanes` of v. It keeps every bit.
PRIMLIB_INLINE Vec look_up(Vec v, Ints places) {
#if defined(PRIMLIB_AVX512)
  return _mm512_permutexvar_ps(__m512i(places), v);
#elif defined(PRIMLIB_AVX2)
  return _mm256_permutevar8x32_ps(v, __m256i(places));
#else
  Vec result{};
  unrolled<kLanes>([&](int lane) { result[lane] = v[places[lane] & (kLanes - 1)]; });
  return result;
#endif
}

// The same, of a and b laid end to end.
PRIMLIB_INLINE Vec look_up(Vec a, Vec b, Ints places) {
#if defined(PRIMLIB_AVX512)
  return _mm512_permutex2var_ps(a, __m512i(places), b);
#else
  return places < kLanes ? look_up(a, places) : look_up(b, places);
#endif
}

}  // namespace primlib
