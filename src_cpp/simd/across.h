// Folds over the lanes of a vector.
#pragma once

#include "simd/vec.h"

namespace primlib {

// As integers, magnitudes keep their order, and NaN is the largest.
PRIMLIB_INLINE Vec larger(Vec a, Vec b) { return Vec(Ints(a) > Ints(b) ? Ints(a) : Ints(b)); }

// Leaves the result in every lane.
template <int kDistance = kLanes / 2, class Combine>
PRIMLIB_INLINE Vec across_lanes(Vec v, Combine combine) {
  if constexpr (kDistance == 0)
    return v;
  else
    return across_lanes<kDistance / 2>(combine(v, swap_lanes<kDistance>(v)), combine);
}

PRIMLIB_INLINE Vec largest_lane(Vec magnitudes) {
  return across_lanes(magnitudes, [](Vec a, Vec b) { return larger(a, b); });
}

// Of the result of a comparison.
PRIMLIB_INLINE bool any_lane(Ints truths) {
#if defined(PRIMLIB_AVX512)
  return _mm512_movepi32_mask(__m512i(truths));
#elif defined(PRIMLIB_AVX2)
  return _mm256_movemask_ps(Vec(truths));
#else
  return truths[0] | truths[1] | truths[2] | truths[3];
#endif
}

}  // namespace primlib
