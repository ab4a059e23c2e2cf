// Eight values of 4 bits in each lane, as compressed weights hold them.
#pragma once

#include "simd/narrow.h"

namespace primlib {

template <class T>
concept Nibble = std::is_same_v<T, Int4> || std::is_same_v<T, UInt4> || std::is_same_v<T, E2M1>;

// Value `index` of each lane, counted from the lowest bits.
template <Nibble T>
PRIMLIB_INLINE Vec decode_nibble(Bits words, int index) {
#if defined(PRIMLIB_AVX512)
  // One vector holds all 16 values, and the permutation ignores the higher bits.
  const Vec values = decode(T{}, Bits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
  return _mm512_permutexvar_ps(__m512i(words >> 4 * index), values);
#else
  if constexpr (std::is_same_v<T, Int4>) return to_floats(Ints(words << (28 - 4 * index)) >> 28);
  return decode(T{}, words >> 4 * index);
#endif
}

}  // namespace primlib
