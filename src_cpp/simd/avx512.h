// The vocabulary of portable.h on AVX-512 F, BW, DQ and VL.
#pragma once

#include <immintrin.h>

#include "simd/types.h"

namespace primlib {

constexpr int kRegisters = 32;
constexpr bool kFusedMultiplyAdd = true;

PRIMLIB_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
PRIMLIB_INLINE Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
PRIMLIB_INLINE Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
PRIMLIB_INLINE Vec sqrt(Vec v) { return _mm512_sqrt_ps(v); }
PRIMLIB_INLINE Vec round(Vec v) {
  return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

// Beyond the common vocabulary: v * 2^floor(n), and v - floor(v), 0 for infinities.
PRIMLIB_INLINE Vec ldexp(Vec v, Vec n) { return _mm512_scalef_ps(v, n); }
PRIMLIB_INLINE Vec fraction(Vec v) {
  return _mm512_reduce_ps(v, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

PRIMLIB_INLINE Vec load_first(const float* from, int count) {
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
}
PRIMLIB_INLINE void store_first(float* to, Vec v, int count) {
  _mm512_mask_storeu_ps(to, __mmask16((1u << count) - 1), v);
}

// The first `count` of kLanes values of any type, between memory and an array in registers.
template <class T>
PRIMLIB_INLINE void read_first(T (&values)[kLanes], const T* from, int count) {
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(T) == 1) store_as(values, _mm_maskz_loadu_epi8(mask, from));
  if constexpr (sizeof(T) == 2) store_as(values, _mm256_maskz_loadu_epi16(mask, from));
  if constexpr (sizeof(T) == 4) store_as(values, _mm512_maskz_loadu_epi32(mask, from));
}
template <class T>
PRIMLIB_INLINE void write_first(T* to, const T (&values)[kLanes], int count) {
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(T) == 1) _mm_mask_storeu_epi8(to, mask, load_as<__m128i>(values));
  if constexpr (sizeof(T) == 2) _mm256_mask_storeu_epi16(to, mask, load_as<__m256i>(values));
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_epi32(to, mask, load_as<__m512i>(values));
}

PRIMLIB_INLINE void stream(float* to, Vec v) { _mm512_stream_ps(to, v); }
PRIMLIB_INLINE void stream_fence() { _mm_sfence(); }

PRIMLIB_INLINE Ints widen(const int8_t* from) {
  return Ints(_mm512_cvtepi8_epi32(load_as<__m128i>(from)));
}
PRIMLIB_INLINE Ints widen(const uint8_t* from) {
  return Ints(_mm512_cvtepu8_epi32(load_as<__m128i>(from)));
}
PRIMLIB_INLINE Ints widen(const uint16_t* from) {
  return Ints(_mm512_cvtepu16_epi32(load_as<__m256i>(from)));
}

PRIMLIB_INLINE void narrow(int8_t* to, Ints v) { store_as(to, _mm512_cvtepi32_epi8(__m512i(v))); }
PRIMLIB_INLINE void narrow(uint8_t* to, Ints v) { store_as(to, _mm512_cvtepi32_epi8(__m512i(v))); }
PRIMLIB_INLINE void narrow(uint16_t* to, Ints v) {
  store_as(to, _mm512_cvtepi32_epi16(__m512i(v)));
}

inline bool has_bfloat16() { return __builtin_cpu_supports("avx512bf16"); }

// Only where `has_bfloat16`: rounds as `store` does, but takes denormals as 0.
PRIMLIB_INLINE void store_flushed(BFloat16* to, Vec v) {
  __m256i rounded;
  asm("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(v));
  store_as(to, rounded);
}

// The same for four vectors, with no flush. Stores nothing, and returns false, if one has a
// denormal.
PRIMLIB_INLINE bool try_store_bfloats(BFloat16* to, const Vec* four) {
  const auto denormals = [&](int i) { return _mm512_fpclass_ps_mask(four[i], 0x20); };
  if (!_kortestz_mask16_u8(_kor_mask16(denormals(0), denormals(1)),
                           _kor_mask16(denormals(2), denormals(3))))
    return false;
  for (int i = 0; i < 4; i += 2) {
    Ints rounded;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(four[i]), "v"(four[i + 1]));
    store_as(to + i * kLanes, rounded);
  }
  return true;
}

// Four vectors, rounded as `store` does. The packs saturate, so only the top needs a clamp.
template <class T>
PRIMLIB_INLINE void store_bytes(T* to, const Vec* four) {
  const auto whole = [](Vec v) {
    return _mm512_maskz_cvtps_epi32(_mm512_cmp_ps_mask(v, v, _CMP_ORD_Q), min(v, splat(255)));
  };
  const __m512i low = _mm512_packs_epi32(whole(four[0]), whole(four[1]));
  const __m512i high = _mm512_packs_epi32(whole(four[2]), whole(four[3]));
  const __m512i bytes = T(-1) < 0 ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high);
  const Ints order = lane_indices() % 4 * 4 + lane_indices() / 4;
  store_as(to, _mm512_permutexvar_epi32(__m512i(order), bytes));
}

PRIMLIB_INLINE Vec load(const Half* from) { return _mm512_cvtph_ps(load_as<__m256i>(from)); }
PRIMLIB_INLINE void store(Half* to, Vec v) {
  store_as(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace primlib
