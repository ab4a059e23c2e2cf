// Faster ways to read and write long runs of bf16. They give the bits of `load` and `store`.
#pragma once

#include "simd/sixteen_bits.h"

namespace primlib {

// Rounds `count` values into a place apart from them. After false, that is still to be done: the
// CPU's instruction flushes denormals, and a zero among its results may have been one. Testing the
// values themselves costs twice as much, which holds up loads from memory by a tenth (Zen 5).
PRIMLIB_INLINE bool try_round_nonzeros([[maybe_unused]] const float* from,
                                       [[maybe_unused]] BFloat16* to,
                                       [[maybe_unused]] int64_t count) {
#if defined(PRIMLIB_AVX512)
  if (count < 2 * kLanes || !has_bfloat16()) return false;
  const auto sizes = [&](int64_t at) __attribute__((always_inline)) {
    __m512i rounded;
    asm("vcvtne2ps2bf16 %1, %2, %0"
        : "=v"(rounded)
        : "v"(load(from + at)), "v"(load(from + at + kLanes)));
    store_as(to + at, rounded);
    return _mm512_add_epi16(rounded, rounded);
  };
  const int64_t last = count - 2 * kLanes;
  __m512i least = _mm512_set1_epi16(-1);
  for (int64_t at = 0; at < last; at += 2 * kLanes) least = _mm512_min_epu16(least, sizes(at));
  least = _mm512_min_epu16(least, sizes(last));
  return !_mm512_testn_epi16_mask(least, least);
#else
  return false;
#endif
}

// `load`, with one shuffle where AVX2 would widen and shift.
template <class T>
PRIMLIB_INLINE Vec load_in_run(const T* from) {
#if defined(PRIMLIB_AVX2)
  if constexpr (std::is_same_v<T, BFloat16>) {
    const __m256i order = __m256i(Bits(lane_indices()) * 0x02020000u + 0x01008080u);
    return Vec(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_as<__m128i>(from)), order));
  }
#endif
  return load(from);
}

// Stores two vectors, whose NaNs must suit `rounded_pairs`, where that beats one at a time.
template <class T>
PRIMLIB_INLINE bool try_store_two([[maybe_unused]] T* to, [[maybe_unused]] const Vec* two) {
#if defined(PRIMLIB_AVX2)
  if constexpr (std::is_same_v<T, BFloat16>) {
    const __m256i order = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i quads = _mm256_shuffle_epi8(__m256i(rounded_pairs(two[0], two[1])), order);
    store_as(to, _mm256_permute4x64_epi64(quads, 0xd8));
    return true;
  }
#endif
  return false;
}

}  // namespace primlib
