// The vocabulary of portable.h on AVX2, with FMA and F16C.
#pragma once

#include <immintrin.h>

#include "simd/types.h"

namespace primlib {

constexpr int kRegisters = 16;
constexpr bool kFusedMultiplyAdd = true;

PRIMLIB_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
PRIMLIB_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
PRIMLIB_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
PRIMLIB_INLINE Vec sqrt(Vec v) { return _mm256_sqrt_ps(v); }
PRIMLIB_INLINE Vec round(Vec v) {
  return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

PRIMLIB_INLINE Vec load_first(const float* from, int count) {
  return _mm256_maskload_ps(from, __m256i(first_lanes(count)));
}

// In pieces of 4, 2 and 1, because a masked store takes over ten cycles on AMD's cores.
PRIMLIB_INLINE void store_first(float* to, Vec v, int count) {
  if (count == kLanes) return store_as(to, v);
  __m128 rest = _mm256_castps256_ps128(v);
  if (count & 4) {
    store_as(to, rest);
    rest = _mm256_extractf128_ps(v, 1);
  }
  if (count & 2) {
    _mm_storeu_si64(to + (count & 4), __m128i(rest));
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1) store_as(to + count - 1, rest[0]);
}

// The first `count` of kLanes values of any type, between memory and an array of zeros. That of a
// 16-bit type stays in registers, where a copy would hold up the load that follows it.
template <class T>
PRIMLIB_INLINE void read_first(T (&values)[kLanes], const T* from, int count) {
  if constexpr (sizeof(T) == 2) {
    const __m128i pairs = _mm256_castsi256_si128(__m256i(first_lanes(count / 2)));
    __m128i words = _mm_maskload_epi32(reinterpret_cast<const int*>(from), pairs);
    if (count & 1) {
      const __m128i is_last =
          _mm_cmpeq_epi16(_mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8), _mm_set1_epi16(count));
      words |= is_last & _mm_set1_epi16(load_as<int16_t>(from + count - 1));
    }
    store_as(values, words);
  } else {
    std::memcpy(values, from, count * sizeof(T));
  }
}

template <class T>
PRIMLIB_INLINE void write_first(T* to, const T (&values)[kLanes], int count) {
  if constexpr (sizeof(T) == 2) {
    const __m128i words = load_as<__m128i>(values);
    if (count == kLanes) return store_as(to, words);
    if (count & 4) store_as(to, words[0]);
    const uint64_t rest = count & 4 ? words[1] : words[0];
    if (count & 2) store_as(to + (count & 4), uint32_t(rest));
    if (count & 1) store_as(to + count - 1, uint16_t(count & 2 ? rest >> 32 : rest));
  } else {
    std::memcpy(to, values, count * sizeof(T));
  }
}

PRIMLIB_INLINE void stream(float* to, Vec v) { _mm256_stream_ps(to, v); }
PRIMLIB_INLINE void stream_fence() { _mm_sfence(); }

PRIMLIB_INLINE Ints widen(const int8_t* from) {
  return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}
PRIMLIB_INLINE Ints widen(const uint8_t* from) {
  return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}
PRIMLIB_INLINE Ints widen(const uint16_t* from) {
  return Ints(_mm256_cvtepu16_epi32(load_as<__m128i>(from)));
}

PRIMLIB_INLINE __m128i low_half(Ints v) { return _mm256_castsi256_si128(__m256i(v)); }
PRIMLIB_INLINE __m128i high_half(Ints v) { return _mm256_extracti128_si256(__m256i(v), 1); }

PRIMLIB_INLINE void narrow(int8_t* to, Ints v) {
  const __m128i words = _mm_packs_epi32(low_half(v), high_half(v));
  _mm_storeu_si64(to, _mm_packs_epi16(words, words));
}
PRIMLIB_INLINE void narrow(uint8_t* to, Ints v) {
  const __m128i words = _mm_packs_epi32(low_half(v), high_half(v));
  _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}
PRIMLIB_INLINE void narrow(uint16_t* to, Ints v) {
  store_as(to, _mm_packus_epi32(low_half(v), high_half(v)));
}

PRIMLIB_INLINE void narrow_two(void* to, Ints low, Ints high) {
  store_as(to, _mm256_permute4x64_epi64(_mm256_packus_epi32(__m256i(low), __m256i(high)), 0xd8));
}

// Four vectors, rounded as `store` does. The packs saturate, so only the top needs a clamp.
template <class T>
PRIMLIB_INLINE void store_bytes(T* to, const Vec* four) {
  const auto whole = [](Vec v) {
    return _mm256_cvtps_epi32(min(Vec(Ints(v) & (v == v)), splat(255)));
  };
  const __m256i low = _mm256_packs_epi32(whole(four[0]), whole(four[1]));
  const __m256i high = _mm256_packs_epi32(whole(four[2]), whole(four[3]));
  const __m256i bytes = T(-1) < 0 ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
  store_as(to, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

PRIMLIB_INLINE Vec load(const Half* from) { return _mm256_cvtph_ps(load_as<__m128i>(from)); }
PRIMLIB_INLINE void store(Half* to, Vec v) {
  store_as(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace primlib
