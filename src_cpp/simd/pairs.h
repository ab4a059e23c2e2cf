// Two bf16 values in the place of one f32, for CPUs that multiply and add both at once.
#pragma once

#include <type_traits>

#include "simd/vec.h"

namespace primlib {

enum class Pair : uint32_t {};

#if defined(PRIMLIB_AVX512)
constexpr bool kMayMultiplyPairs = true;
#else
constexpr bool kMayMultiplyPairs = false;
#endif

PRIMLIB_INLINE Vec load(const Pair* from) { return load_as<Vec>(from); }
PRIMLIB_INLINE Vec load_first(const Pair* from, int count) {
  return load_first(reinterpret_cast<const float*>(from), count);
}

// `splat`, with no arithmetic on what may be a pair.
PRIMLIB_INLINE Vec splat_bits(const float* from) { return Vec(Bits{} + load_as<uint32_t>(from)); }

// `fma` on values loaded as T. Pairs add both their products, each with a rounding, and need a CPU
// that `multiplies_pairs`. Assembly keeps the compiler from using that extension anywhere else.
template <class T>
PRIMLIB_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
#if defined(PRIMLIB_AVX512)
  if constexpr (std::is_same_v<T, Pair>) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif
  return fma(a, b, sum);
}

}  // namespace primlib
