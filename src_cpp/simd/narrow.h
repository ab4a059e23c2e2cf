// The narrow types: floats of 8 and 4 bits, and integers of 4. They convert as ml_dtypes does.
//
// `decode` and `encode` work in registers, on a code in the low bits of each lane; `decode` ignores
// the bits above it. `load` and `store` take a byte for each value, even of 4 bits.
#pragma once

#include "simd/vec.h"

namespace primlib {

// A sign, an exponent and a mantissa. Only E5M2 has infinities, and E2M1 has no NaN either.
template <int kExponentBits, int kMantissaBits>
struct Minifloat {
  static constexpr int kSizeBits = kExponentBits + kMantissaBits;
  static constexpr uint32_t kSizeMask = (1u << kSizeBits) - 1;
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr int kShift = 23 - kMantissaBits;
  static constexpr uint32_t kRebias = (127u - kBias) << 23;
  static constexpr float kSmallestNormal = 2.0f / (1 << kBias);
  static constexpr float kSmallest = kSmallestNormal / (1 << kMantissaBits);

  uint8_t code;
};

using E4M3 = Minifloat<4, 3>;
using E5M2 = Minifloat<5, 2>;
using E2M1 = Minifloat<2, 1>;
// A power of two from 2^-127 to 2^127, or NaN.
enum class E8M0 : uint8_t {};
enum class Int4 : uint8_t {};
enum class UInt4 : uint8_t {};

template <int kExponentBits, int kMantissaBits>
PRIMLIB_INLINE Vec decode(Minifloat<kExponentBits, kMantissaBits> type, Bits codes) {
  using T = decltype(type);
  const Ints size = Ints(codes & T::kSizeMask);
  const Bits normal = (Bits(size) << T::kShift) + T::kRebias;
  Bits bits = size < (1 << kMantissaBits) ? Bits(to_floats(size) * T::kSmallest) : normal;
  if constexpr (std::is_same_v<T, E4M3>) bits = size == 0x7f ? Bits{} + 0x7fc00000u : bits;
  if constexpr (std::is_same_v<T, E5M2>) bits = size >= 0x7c ? bits | 0x7f800000u : bits;
  return Vec(bits | ((codes << (31 - T::kSizeBits)) & 0x80000000u));
}

// Rounds to nearest, ties to even. Past the range, E4M3 gives NaN, E5M2 infinity and E2M1 its
// largest value. E2M1 takes NaN as a zero of the other sign.
template <int kExponentBits, int kMantissaBits>
PRIMLIB_INLINE Bits encode(Minifloat<kExponentBits, kMantissaBits> type, Vec v) {
  using T = decltype(type);
  constexpr int kOverflow = std::is_same_v<T, E5M2> ? 0x7c : T::kSizeMask;
  const Bits size = Bits(abs(v));
  const Bits half = ((size >> T::kShift) & 1u) + ((1u << (T::kShift - 1)) - 1);
  const Ints normal = Ints((size - T::kRebias + half) >> T::kShift);
  // The sum's last place is the smallest value, so the addition rounds.
  const Vec shift = splat(T::kSmallest * 0x1p23f);
  Ints code = Vec(size) < T::kSmallestNormal ? Ints(Vec(size) + shift) - Ints(shift) : normal;
  code = code < kOverflow ? code : Ints{} + kOverflow;
  if constexpr (std::is_same_v<T, E5M2>) code = v != v ? Ints{} + 0x7e : code;
  if constexpr (std::is_same_v<T, E2M1>) code = v != v ? Ints{} + 8 : code;
  return Bits(code) ^ (Bits(v) >> 31 << T::kSizeBits);
}

PRIMLIB_INLINE Vec decode(E8M0, Bits codes) {
  const Bits bits = (codes & 0xffu) << 23;
  return Vec(((bits == 0u) | (bits == 0x7f800000u)) ? bits | 0x400000u : bits);
}

// Rounds to nearest, ties up. All that is not a positive number gives NaN.
PRIMLIB_INLINE Bits encode(E8M0, Vec v) {
  const Ints bits = Ints(v);
  const Bits code = bits < 0x600000 ? Bits{} : (Bits(v) + 0x400000u) >> 23;
  return ((bits > 0) & (bits < 0x7f800000)) ? code : Bits{} + 0xffu;
}

PRIMLIB_INLINE Vec decode(Int4, Bits codes) { return to_floats(Ints(codes << 28) >> 28); }
PRIMLIB_INLINE Vec decode(UInt4, Bits codes) { return to_floats(Ints(codes & 15u)); }

PRIMLIB_INLINE Bits encode(Int4, Vec v) { return Bits(to_integers<int8_t>(clamp(v, -8, 7))) & 15u; }
PRIMLIB_INLINE Bits encode(UInt4, Vec v) { return Bits(to_integers<int8_t>(clamp(v, 0, 15))); }

template <class T>
concept Narrow = requires { decode(T{}, Bits{}); };

template <Narrow T>
PRIMLIB_INLINE Vec load(const T* from) {
  return decode(T{}, Bits(widen(reinterpret_cast<const uint8_t*>(from))));
}

template <Narrow T>
PRIMLIB_INLINE void store(T* to, Vec v) {
  narrow(reinterpret_cast<uint8_t*>(to), Ints(encode(T{}, v)));
}

}  // namespace primlib
