// A look-up that stays within 128 bits, which costs less than one across a vector.
#pragma once

#include "simd/lookup.h"

namespace primlib {

// `look_up` with indices below 4, in a table that repeats its first four lanes.
PRIMLIB_INLINE Vec look_up_in_quads(Vec table, Ints indices) {
#if defined(PRIMLIB_AVX512)
  return _mm512_permutevar_ps(table, __m512i(indices));
#elif defined(PRIMLIB_AVX2)
  return _mm256_permutevar_ps(table, __m256i(indices));
#else
  return look_up(table, indices);
#endif
}

}  // namespace primlib
