// The vocabulary in plain C++, with the contract that every instruction set's header follows.
#pragma once

#include <cmath>

#include "simd/types.h"

namespace primlib {

constexpr int kRegisters = 16;

// a * b + c, in one rounding only where kFusedMultiplyAdd says so.
constexpr bool kFusedMultiplyAdd = false;
PRIMLIB_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

// These give `b` where either is NaN.
PRIMLIB_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
PRIMLIB_INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }

PRIMLIB_INLINE Vec sqrt(Vec v) {
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = std::sqrt(v[lane]);
  return v;
}

// To the nearest whole number, ties to even. From 2^23 on, every float is whole.
PRIMLIB_INLINE Vec round(Vec v) {
  const Bits sign = Bits(v) & 0x80000000u;
  const Vec size = Vec(Bits(v) ^ sign);
  return size < 0x1p23f ? Vec(Bits((size + 0x1p23f) - 0x1p23f) | sign) : v;
}

// These touch only the first `count` values, from 0 to kLanes. The other lanes load as zero.
PRIMLIB_INLINE Vec load_first(const float* from, int count) {
  Vec v{};
  for (int lane = 0; lane < count; ++lane) v[lane] = load_as<float>(from + lane);
  return v;
}

PRIMLIB_INLINE void store_first(float* to, Vec v, int count) {
  for (int lane = 0; lane < count; ++lane) store_as<float>(to + lane, v[lane]);
}

// A store that may bypass the caches, to an address aligned to a Vec. Call `stream_fence` before
// another thread reads it.
PRIMLIB_INLINE void stream(float* to, Vec v) { store_as(to, v); }
PRIMLIB_INLINE void stream_fence() {}

// Between int8_t, uint8_t or uint16_t in memory and 32-bit lanes, which must be in T's range.
template <class T>
PRIMLIB_INLINE Ints widen(const T* from) {
  return __builtin_convertvector(load_as<typename Lanes<T>::type>(from), Ints);
}

template <class T>
PRIMLIB_INLINE void narrow(T* to, Ints v) {
  store_as(to, __builtin_convertvector(v, typename Lanes<T>::type));
}

PRIMLIB_INLINE Vec load(const Half* from) {
  const Bits half = Bits(widen(reinterpret_cast<const uint16_t*>(from)));
  const Bits size = half & 0x7fffu;
  const Bits normal = (size << 13) + ((127u - 15u) << 23);
  const Bits subnormal = Bits(__builtin_convertvector(Ints(size), Vec) * 0x1p-24f);
  const Bits finite = size < 0x400u ? subnormal : normal;
  return Vec((size >= 0x7c00u ? normal | 0x7f800000u : finite) | ((half ^ size) << 16));
}

// Rounds to nearest, ties to even.
PRIMLIB_INLINE void store(Half* to, Vec v) {
  const Bits size = Bits(v) & 0x7fffffffu;
  const Bits normal = (size - ((127u - 15u) << 23) + 0xfffu + ((size >> 13) & 1u)) >> 13;
  // Beside 0.5 a float's last place is 2^-24, as a subnormal half's is, so the addition rounds.
  const Bits subnormal = Bits(Vec(size) + 0.5f) - Bits(splat(0.5f));
  Bits half = Vec(size) < 0x1p-14f ? subnormal : normal;
  half = Vec(size) >= 0x1p16f ? Bits{} + 0x7c00u : half;
  half = v != v ? Bits{} + 0x7e00u : half;
  narrow(reinterpret_cast<uint16_t*>(to), Ints(half | ((Bits(v) ^ size) >> 16)));
}

}  // namespace primlib
