// The quickest ways from the codes of compressed weights to f32.
#pragma once

#include "simd/narrow.h"

namespace primlib {

template <class T>
concept Nibble = std::is_same_v<T, Int4> || std::is_same_v<T, UInt4> || std::is_same_v<T, E2M1>;

// Value `index` of the eight in each lane, counted from the lowest bits.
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

template <class T>
PRIMLIB_INLINE Vec load_codes(const T* from) {
#if defined(PRIMLIB_AVX512) || defined(PRIMLIB_AVX2)
  // An 8-bit float becomes an f16, which one instruction widens, subnormals included.
  if constexpr (Narrow<T>) {
    using Words = Lanes<uint16_t>::type;
#if defined(PRIMLIB_AVX512)
    Words bits = Words(_mm256_cvtepi8_epi16(load_as<__m128i>(from)));
#else
    Words bits = Words(_mm_cvtepi8_epi16(_mm_loadu_si64(from)));
#endif
    bits <<= std::is_same_v<T, E5M2> ? 8 : 7;
    // The top bit of E4M3's wider exponent holds the sign so far. Only NaN carries into it.
    if constexpr (std::is_same_v<T, E4M3>) bits ^= (bits + 0x80) & 0x4000;
    const Vec value = load(reinterpret_cast<const Half*>(&bits));
    return std::is_same_v<T, E5M2> ? value : value * 256;
  }
#endif
  return load(from);
}

}  // namespace primlib
