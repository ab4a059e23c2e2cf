// The last steps from sums of integers to rows of results, which may end within a vector.
#pragma once

#include "simd/vec.h"

namespace primlib {

// `load_first` and `store_first` for a count that is mostly kLanes.
PRIMLIB_INLINE Vec load_up_to(const float* from, int count) {
#if !defined(PRIMLIB_AVX512)
  if (count == kLanes) return load(from);
#endif
  return load_first(from, count);
}

PRIMLIB_INLINE void store_up_to(float* to, Vec v, int count) {
#if !defined(PRIMLIB_AVX512)
  if (count == kLanes) return store(to, v);
#endif
  store_first(to, v, count);
}

// Four vectors on end as s8 or u8, rounded as `store` does.
template <class T>
PRIMLIB_INLINE Bits saturated(const std::array<Vec, 4>& four) {
#if defined(PRIMLIB_AVX512)
  // The packs saturate, so only the top needs a clamp. A NaN converts to the lowest s32.
  const auto whole = [&](int i) {
    const __mmask16 kept = std::is_signed_v<T> ? _mm512_cmpord_ps_mask(four[i], four[i]) : 0xffff;
    return _mm512_cvtps_epi32(_mm512_maskz_min_ps(kept, splat(255), four[i]));
  };
  const __m512i low = _mm512_packs_epi32(whole(0), whole(1));
  const __m512i high = _mm512_packs_epi32(whole(2), whole(3));
  const Vec bytes =
      Vec(std::is_signed_v<T> ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high));
  return Bits(shuffle(bytes, bytes, [](int i) { return i % 4 * 4 + i / 4; }));
#else
  T bytes[4 * kLanes];
  store_four(bytes, four);
  return load_as<Bits>(bytes);
#endif
}

// The bytes make up rows of kWidth * kLanes, where kWidth is 1, 2 or 4. Row i of the first `rows`
// leaves its first `count` at `place_of(i)`.
template <int kWidth, class PlaceOf>
PRIMLIB_INLINE void store_byte_rows(Bits bytes, int rows, int count, PlaceOf place_of) {
#if defined(PRIMLIB_AVX512)
  // A store no wider than its row crosses fewer lines of the cache.
  const __m512i all = __m512i(bytes);
  const uint64_t mask = ~uint64_t{0} >> (64 - count);
  if constexpr (kWidth == 4) {
    _mm512_mask_storeu_epi8(place_of(0), mask, all);
  } else if constexpr (kWidth == 2) {
    _mm256_mask_storeu_epi8(place_of(0), mask, _mm512_castsi512_si256(all));
    if (rows > 1) _mm256_mask_storeu_epi8(place_of(1), mask, _mm512_extracti32x8_epi32(all, 1));
  } else {
    _mm_mask_storeu_epi8(place_of(0), mask, _mm512_castsi512_si128(all));
    if (rows > 1) _mm_mask_storeu_epi8(place_of(1), mask, _mm512_extracti32x4_epi32(all, 1));
    if (rows > 2) _mm_mask_storeu_epi8(place_of(2), mask, _mm512_extracti32x4_epi32(all, 2));
    if (rows > 3) _mm_mask_storeu_epi8(place_of(3), mask, _mm512_extracti32x4_epi32(all, 3));
  }
#else
  constexpr int kRowBytes = kWidth * kLanes;
  static_assert(kRowBytes <= 16);
  char values[sizeof bytes];
  store_as(values, bytes);
#pragma GCC unroll 4
  for (int i = 0; i < rows; ++i) {
    const char* from = values + i * kRowBytes;
    auto* to = place_of(i);
    if (count == kRowBytes) {
      std::memcpy(to, from, kRowBytes);
      continue;
    }
    // In pieces of constant sizes, since a call would spill the tile.
    unrolled<4>([&](int bit) {
      const int done = count & -(2 << bit);
      if (count & (kRowBytes - 1) & 1 << bit) std::memcpy(to + done, from + done, 1 << bit);
    });
  }
#endif
}

}  // namespace primlib
