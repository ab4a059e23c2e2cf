// AVX2's own product of bytes, for the weights on which it cannot saturate.
//
// A step of weights is small if their sum is within 128 of 0, as it always is on 7 bits. With u8
// levels its products then add up to at most 255 * 128. Two such steps take three operations, where
// 16-bit levels take four and a widening.
#pragma once

#include "simd/integers.h"

namespace primlib {

// `Bytes` that are all small. The levels are u8, so a step of them has 16 bits as well.
enum class SmallBytes : uint16_t {};

#if defined(PRIMLIB_AVX2)
constexpr bool kGainsBySmallWeights = true;

// In each lane, the step at `first` and then that at `second`.
PRIMLIB_INLINE void load_two_steps(const SmallBytes* first, const SmallBytes* second,
                                   Vec (&to)[1]) {
  const auto twice = [](const SmallBytes* from) {
    return __m256d(_mm256_broadcastsi128_si256(load_as<__m128i>(from)));
  };
  const __m256i halves = __m256i(_mm256_shuffle_pd(twice(first), twice(second), 0b1100));
  const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
  to[0] = Vec(_mm256_shuffle_epi8(halves, _mm256_broadcastsi128_si256(order)));
}

// The same for two vectors of columns, in half the operations. They come out with `swap_middles`.
PRIMLIB_INLINE void load_two_steps(const SmallBytes* first, const SmallBytes* second,
                                   Vec (&to)[2]) {
  const __m256i upper = __m256i(in_register(load_as<Vec>(first)));
  const __m256i lower = __m256i(in_register(load_as<Vec>(second)));
  to[0] = Vec(_mm256_unpacklo_epi16(upper, lower));
  to[1] = Vec(_mm256_unpackhi_epi16(upper, lower));
}

// For those weights and two steps of levels, which it overwrites to leave a register for the ones.
template <>
PRIMLIB_INLINE Vec add_dots<SmallBytes>(Vec levels, Vec weights, Vec sums) {
  asm("vpmaddubsw %2, %1, %1\n\tvpmaddwd %3, %1, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sums), "+&x"(levels)
      : "x"(weights), "x"(Ints{} + 0x10001));
  return sums;
}

// Whether all of `count` steps are small. That is a multiple of kLanes.
template <class T>
bool are_small(const T* steps, int64_t count) {
  constexpr int kTogether = sizeof(Vec) / sizeof(T);
  constexpr int64_t kAtOnce = 64 * kLanes;
  // The 16-bit halves of a small sum are small too.
  const auto magnitudes = [](__m256i weights) {
    return _mm256_abs_epi16(std::is_same_v<T, Bytes>
                                ? _mm256_maddubs_epi16(_mm256_set1_epi8(1), weights)
                                : _mm256_madd_epi16(_mm256_set1_epi16(1), weights));
  };
  for (int64_t i = 0; i < count;) {
    __m256i largest{};
    const int64_t end = i + kAtOnce < count ? i + kAtOnce : count;
    for (; i + kTogether <= end; i += kTogether) {
      largest = _mm256_max_epu16(largest, magnitudes(load_as<__m256i>(steps + i)));
    }
    for (; i < end; i += kLanes) {
      const __m256i last = _mm256_broadcastsi128_si256(load_as<__m128i>(steps + i));
      largest = _mm256_max_epu16(largest, magnitudes(last));
    }
    const __m256i excess = _mm256_subs_epu16(largest, _mm256_set1_epi16(128));
    if (!_mm256_testz_si256(excess, excess)) return false;
  }
  return true;
}

// Keeps the low byte of each of `count` values of 16 bits. `to` may be `from`.
inline void keep_low_bytes(const void* from, int64_t count, void* to) {
  const uint16_t* words = static_cast<const uint16_t*>(from);
  uint8_t* bytes = static_cast<uint8_t*>(to);
  const auto low = [&](int64_t i) { return load_as<__m256i>(words + i) & _mm256_set1_epi16(255); };
  int64_t i = 0;
  for (; i + 32 <= count; i += 32) {
    store_as(bytes + i, _mm256_permute4x64_epi64(_mm256_packus_epi16(low(i), low(i + 16)), 0xd8));
  }
  for (; i < count; ++i) bytes[i] = load_as<uint16_t>(words + i);
}
#else
constexpr bool kGainsBySmallWeights = false;

inline bool are_small(const void*, int64_t) { return false; }
inline void keep_low_bytes(const void*, int64_t, void*) {}
#endif

}  // namespace primlib
