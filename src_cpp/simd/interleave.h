// Bytes from several places, side by side in each lane, as the products of integers.h take them.
#pragma once

#include "simd/integers.h"

namespace primlib {

// Level t of lane i is byte i of `from[t] + offset`, or 0 from `lanes` or kCount on.
template <int kCount>
PRIMLIB_INLINE Bits interleave_bytes(const char* const (&from)[kCount], int64_t offset, int lanes) {
  Bits levels{};
#pragma GCC unroll 4
  for (int t = 0; t < kCount; ++t) {
    const uint8_t* bytes = reinterpret_cast<const uint8_t*>(from[t] + offset);
#if defined(PRIMLIB_AVX512)
    if (__builtin_constant_p(lanes) && lanes == kLanes) {
      const __m512i all = _mm512_broadcast_i32x4(load_as<__m128i>(bytes));
      const __m512i order = __m512i(lane_indices() * 0x01010101);
      levels = Bits(_mm512_mask_shuffle_epi8(__m512i(levels), 0x1111111111111111 << t, all, order));
      continue;
    }
#endif
    const bool is_whole = __builtin_constant_p(lanes) && lanes == kLanes;
    levels |= Bits(is_whole ? widen(bytes) : widen_first(bytes, lanes)) << t * 8 * sizeof(Level);
  }
  return levels;
}

}  // namespace primlib
