// The 16-bit floats, where their type is known only at run time or their bits stay in registers.
#pragma once

#include "simd/vec.h"

namespace primlib {

typedef float HalfVec __attribute__((vector_size(sizeof(Vec) / 2)));

// The first `count` of kLanes values of 16 bits.
PRIMLIB_INLINE HalfVec load_words(const void* from, int count) {
  uint16_t words[kLanes] = {};
#if defined(PRIMLIB_AVX512)
  read_first(words, static_cast<const uint16_t*>(from), count);
#else
  if (count == kLanes) return load_as<HalfVec>(from);
  std::memcpy(words, from, 2 * count);
#endif
  return load_as<HalfVec>(words);
}

PRIMLIB_INLINE void store_words(void* to, HalfVec bits, int count) {
  uint16_t words[kLanes];
  store_as(words, bits);
#if defined(PRIMLIB_AVX512)
  write_first(static_cast<uint16_t*>(to), words, count);
#else
  count == kLanes ? store_as(to, bits) : void(std::memcpy(to, words, 2 * count));
#endif
}

template <class T>
PRIMLIB_INLINE Vec widened(HalfVec bits) {
  T values[kLanes];
  store_as(values, bits);
  return load(values);
}

// The bits that `store` would write.
template <class T>
PRIMLIB_INLINE HalfVec narrowed(Vec v) {
  T values[kLanes];
  store(values, v);
  return load_as<HalfVec>(values);
}

PRIMLIB_INLINE std::array<Vec, 2> to_bfloats(const std::array<Vec, 4>& values) {
  BFloat16 bits[4 * kLanes];
#if defined(PRIMLIB_AVX512)
  if (!has_bfloat16() || !try_store_bfloats(bits, values.data())) [[unlikely]] {
    const auto both = [](Vec a, Vec b) {
      const __m512 low = _mm512_castps256_ps512(narrowed<BFloat16>(a));
      return _mm512_insertf32x8(low, narrowed<BFloat16>(b), 1);
    };
    return {both(values[0], values[1]), both(values[2], values[3])};
  }
#else
  store_four(bits, values);
#endif
  return {load_as<Vec>(bits), load_as<Vec>(bits + 2 * kLanes)};
}

// Two bf16 values a lane: the even ones, and the odd ones.
PRIMLIB_INLINE Vec even_bfloats(Bits pairs) { return Vec(pairs << 16); }
PRIMLIB_INLINE Vec odd_bfloats(Bits pairs) { return Vec(pairs & 0xffff0000u); }

// For values that bf16 holds exactly; all others are rounded towards zero.
PRIMLIB_INLINE Vec truncated_pairs(Vec even, Vec odd) {
  return Vec((Bits(even) >> 16) | (Bits(odd) & 0xffff0000u));
}

// Rounds as `store` does. A NaN must have no low bits, as those of bf16 values and of the CPU's own
// making, or else all bits.
PRIMLIB_INLINE Vec rounded_pairs(Vec even, Vec odd) {
  typedef uint16_t Words __attribute__((vector_size(sizeof(Vec))));
  const Words high = Words(truncated_pairs(even, odd));
  // Past the middle, or on it where the high part is odd, this exceeds 0x8000.
  const Words low = Words((Bits(odd) << 16) | (Bits(even) & 0xffffu)) | (high & 1);
#if defined(PRIMLIB_AVX512)
  const __mmask32 rises = _mm512_cmpgt_epu16_mask(__m512i(low), __m512i(Words{} + 0x8000));
  return Vec(_mm512_mask_adds_epu16(__m512i(high), rises, __m512i(high), __m512i(Words{} + 1)));
#elif defined(PRIMLIB_AVX2)
  const Words carry = Words(_mm256_avg_epu16(__m256i(low), __m256i(Words{} + 0x7ffe))) >> 15;
  return Vec(_mm256_adds_epu16(__m256i(high), __m256i(carry)));
#else
  return Vec(high - Words((low > 0x8000) & (high != 0xffff)));
#endif
}

PRIMLIB_INLINE void stream(float* to, HalfVec v) {
#if defined(PRIMLIB_AVX512)
  _mm256_stream_ps(to, v);
#elif defined(PRIMLIB_AVX2)
  _mm_stream_ps(to, v);
#else
  store_as(to, v);
#endif
}

}  // namespace primlib
