// The vector vocabulary of this build's instruction set (portable.h has its contract), and what
// follows from it on all of them: typed loads and stores, reductions and the transpose.
#pragma once

#include <array>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(PRIMLIB_AVX512)
#include "simd/avx512.h"
#elif defined(PRIMLIB_AVX2)
#include "simd/avx2.h"
#elif defined(PRIMLIB_NEON)
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

namespace primlib {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

PRIMLIB_INLINE Vec to_floats(Ints v) { return __builtin_convertvector(v, Vec); }
PRIMLIB_INLINE Vec abs(Vec v) { return Vec(Bits(v) & 0x7fffffffu); }

// The larger of |a| and |b|; either, if one is NaN.
PRIMLIB_INLINE Vec max_magnitude(Vec a, Vec b) {
#if defined(PRIMLIB_AVX512)
  return _mm512_range_ps(a, b, 0b1011);
#else
  return max(abs(a), abs(b));
#endif
}

// NaN if either is.
PRIMLIB_INLINE Vec max_or_nan(Vec a, Vec b) {
#if defined(PRIMLIB_AVX512)
  return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#else
  return Vec(Ints(max(a, b)) | (a != a));
#endif
}

// Makes the compiler load `v` once, where it would read memory again in each instruction.
PRIMLIB_INLINE Vec in_register(Vec v) {
#if defined(PRIMLIB_AVX2) || defined(PRIMLIB_AVX512)
  asm("" : "+v"(v));
#endif
  return v;
}

// NaN stays NaN.
PRIMLIB_INLINE Vec clamp(Vec v, float low, float high) {
  return min(splat(high), max(splat(low), v));
}

// Rounds to nearest, ties to even, and saturates to T's range. NaN gives 0.
template <class T>
PRIMLIB_INLINE Ints to_integers(Vec v) {
  using Limits = std::numeric_limits<T>;
  v = Vec(Ints(v) & (v == v));
  if constexpr (sizeof(T) == 4) {
    constexpr float kLargest = 0x1.fffffep30f;
    const Ints whole = __builtin_convertvector(round(clamp(v, Limits::min(), kLargest)), Ints);
    return v > kLargest ? Ints{} + Limits::max() : whole;
  } else {
    // The sum's last place is 1, so the addition rounds and leaves the integer in the low bits.
    const Vec shift = splat(0x1.8p23f);
    return Ints(clamp(v, Limits::min(), Limits::max()) + shift) - Ints(shift);
  }
}

// Rounds to nearest, ties to even.
PRIMLIB_INLINE Ints to_bfloat16_bits(Vec v) {
  const Bits rounded = Bits(v) + 0x7fffu + ((Bits(v) >> 16) & 1u);
  return Ints((rounded | Bits(v != v)) >> 16);
}

// `load` and `store` convert kLanes values of float, BFloat16, Half, int32_t, int8_t or uint8_t.
PRIMLIB_INLINE Vec load(const float* from) { return load_as<Vec>(from); }
PRIMLIB_INLINE Vec load(const int32_t* from) { return to_floats(load_as<Ints>(from)); }
PRIMLIB_INLINE Vec load(const int8_t* from) { return to_floats(widen(from)); }
PRIMLIB_INLINE Vec load(const uint8_t* from) { return to_floats(widen(from)); }
PRIMLIB_INLINE Vec load(const BFloat16* from) {
#if defined(PRIMLIB_AVX512)
  // One shuffle of words, where widening would need a shift as well.
  const __m512i words = _mm512_castsi256_si512(load_as<__m256i>(from));
  return Vec(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, __m512i(lane_indices() << 16), words));
#else
  return Vec(Bits(widen(reinterpret_cast<const uint16_t*>(from))) << 16);
#endif
}

// The same four values in each four lanes.
PRIMLIB_INLINE Vec load_quad_to_all(const float* from) {
#if defined(PRIMLIB_AVX512)
  return _mm512_broadcast_f32x4(load_as<__m128>(from));
#elif defined(PRIMLIB_AVX2)
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
#else
  return load(from);
#endif
}

PRIMLIB_INLINE void store(float* to, Vec v) { store_as(to, v); }
PRIMLIB_INLINE void store(int32_t* to, Vec v) { store_as(to, to_integers<int32_t>(v)); }
PRIMLIB_INLINE void store(int8_t* to, Vec v) { narrow(to, to_integers<int8_t>(v)); }
PRIMLIB_INLINE void store(uint8_t* to, Vec v) { narrow(to, to_integers<uint8_t>(v)); }
PRIMLIB_INLINE void store(BFloat16* to, Vec v) {
  narrow(reinterpret_cast<uint16_t*>(to), to_bfloat16_bits(v));
}

// Four vectors on end, which some instruction sets narrow faster together than one at a time.
template <class T>
PRIMLIB_INLINE void store_four(T* to, const std::array<Vec, 4>& values) {
#if defined(PRIMLIB_AVX2) || defined(PRIMLIB_AVX512)
  if constexpr (std::is_integral_v<T> && sizeof(T) == 1) return store_bytes(to, values.data());
#endif
#if defined(PRIMLIB_AVX512)
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (has_bfloat16() && try_store_bfloats(to, values.data())) return;
  }
#elif defined(PRIMLIB_AVX2)
  if constexpr (std::is_same_v<T, BFloat16>) {
    narrow_two(to, to_bfloat16_bits(values[0]), to_bfloat16_bits(values[1]));
    narrow_two(to + 2 * kLanes, to_bfloat16_bits(values[2]), to_bfloat16_bits(values[3]));
    return;
  }
#endif
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) store(to + i * kLanes, values[i]);
}

template <class T>
PRIMLIB_INLINE Vec load_first(const T* from, int count) {
  T values[kLanes] = {};
#if defined(PRIMLIB_AVX2) || defined(PRIMLIB_AVX512)
  read_first(values, from, count);
#else
  std::memcpy(values, from, count * sizeof(T));
#endif
  return load(values);
}

template <class T>
PRIMLIB_INLINE void store_first(T* to, Vec v, int count) {
  T values[kLanes];
  store(values, v);
#if defined(PRIMLIB_AVX2) || defined(PRIMLIB_AVX512)
  write_first(to, values, count);
#else
  std::memcpy(to, values, count * sizeof(T));
#endif
}

// Lane i is lane `source(i)` of a and b laid end to end; `source` is a lambda without captures.
template <class Source>
PRIMLIB_INLINE Vec shuffle(Vec a, Vec b, Source) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
    return __builtin_shufflevector(a, b, Source{}(kLane)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

template <int kDistance>
PRIMLIB_INLINE Vec swap_lanes(Vec v) {
  return shuffle(v, v, [](int lane) { return lane ^ kDistance; });
}

// Of each four lanes: a0 a2 b0 b2, and a1 a3 b1 b3. x86 shuffles within 128 bits most cheaply.
PRIMLIB_INLINE Vec even_lanes(Vec a, Vec b) {
  return shuffle(a, b,
                 [](int lane) { return lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2 * kLanes; });
}

PRIMLIB_INLINE Vec odd_lanes(Vec a, Vec b) {
  return shuffle(a, b,
                 [](int lane) { return lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2 * kLanes + 1; });
}

template <int kDistance = kLanes / 2>
PRIMLIB_INLINE float sum_of_lanes(Vec v) {
  if constexpr (kDistance == 0)
    return v[0];
  else
    return sum_of_lanes<kDistance / 2>(v + swap_lanes<kDistance>(v));
}

// Calls `function(i)` for each i below kCount with no loop, so that arrays stay in registers.
template <int kCount, class Function>
PRIMLIB_INLINE void unrolled(Function function) {
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) function(i);
}

// Transposes kLanes x kLanes values: first each 4 x 4 block, then blocks of twice the size at each
// step.
template <int kBlock = 1>
PRIMLIB_INLINE void transpose(Vec (&rows)[kLanes]) {
  if constexpr (kBlock == 1) {
#pragma GCC unroll 4
    for (Vec* block = rows; block < rows + kLanes; block += 4) {
      const Vec even01 = even_lanes(block[0], block[1]), odd01 = odd_lanes(block[0], block[1]);
      const Vec even23 = even_lanes(block[2], block[3]), odd23 = odd_lanes(block[2], block[3]);
      block[0] = even_lanes(even01, even23);
      block[1] = even_lanes(odd01, odd23);
      block[2] = odd_lanes(even01, even23);
      block[3] = odd_lanes(odd01, odd23);
    }
    transpose<4>(rows);
  } else if constexpr (kBlock < kLanes) {
    constexpr auto low = [](int lane) { return lane & kBlock ? lane - kBlock + kLanes : lane; };
    constexpr auto high = [](int lane) { return decltype(low){}(lane) + kBlock; };
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) {
      if (row & kBlock) continue;
      const Vec upper = rows[row], lower = rows[row + kBlock];
      rows[row] = shuffle(upper, lower, low);
      rows[row + kBlock] = shuffle(upper, lower, high);
    }
    transpose<2 * kBlock>(rows);
  }
}

}  // namespace primlib
