// Exact products of 8-bit integers, several to a 32-bit lane.
//
// The right factor is always s8. The left one is held as the `Level` that this instruction set
// multiplies, and a step of the depth is as many levels as fill a lane. AVX2's own product of bytes
// saturates, so it takes 16 bits. AVX-512 needs VNNI and NEON its dot product: on a CPU without
// them, primlib/cpu/products/integers.py gives the work to the next older library. Assembly keeps
// the compiler from using those extensions anywhere else.
#pragma once

#include <type_traits>

#include "simd/vec.h"

#if defined(__ARM_FEATURE_DOTPROD)
#define PRIMLIB_ALLOW_DOTS
#else
#define PRIMLIB_ALLOW_DOTS ".arch armv8.2-a+dotprod\n\t"
#endif

namespace primlib {

#if defined(PRIMLIB_AVX512)
using Level = uint8_t;
#elif defined(PRIMLIB_NEON)
using Level = int8_t;
#else
using Level = int16_t;
#endif

constexpr int kStepDepth = sizeof(int32_t) / sizeof(Level);

// The s8 weights of one column and one step.
enum class Bytes : std::conditional_t<kStepDepth == 4, uint32_t, uint16_t>{};

// The same, for levels that are signed where `Level` is not. Each weight counts as 128 more.
enum class RaisedBytes : uint32_t {};
constexpr bool kMayRaiseBytes = std::is_unsigned_v<Level>;

// The same as `load` gives them: with 16-bit levels, a copy in this form spares the tile a
// widening.
enum class WidenedBytes : uint32_t {};
using LoadedBytes = std::conditional_t<kStepDepth == 4, Bytes, WidenedBytes>;

// As in pairs.h, a Vec only carries the bits.
PRIMLIB_INLINE Vec load(const Bytes* from) {
#if defined(PRIMLIB_AVX512) || defined(PRIMLIB_NEON)
  return load_as<Vec>(from);
#elif defined(PRIMLIB_AVX2)
  return Vec(_mm256_cvtepi8_epi16(load_as<__m128i>(from)));
#else
  typedef int8_t Narrow __attribute__((vector_size(sizeof(Vec) / 2)));
  typedef int16_t Wide __attribute__((vector_size(sizeof(Vec))));
  return Vec(__builtin_convertvector(load_as<Narrow>(from), Wide));
#endif
}

PRIMLIB_INLINE Vec load(const WidenedBytes* from) { return load_as<Vec>(from); }
PRIMLIB_INLINE Vec load(const RaisedBytes* from) { return Vec(load_as<Bits>(from) ^ 0x80808080u); }

// Adds to each lane of `sums` the products of its levels and its weights, and wraps around.
template <class T>
PRIMLIB_INLINE Vec add_dots(Vec levels, Vec weights, Vec sums) {
#if defined(PRIMLIB_AVX512)
  if constexpr (std::is_same_v<T, RaisedBytes>) std::swap(levels, weights);
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(levels), "v"(weights));
#elif defined(PRIMLIB_AVX2)
  Vec dots;  // In one piece, or GCC starts more products than there are registers.
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sums), "=&x"(dots)
      : "x"(levels), "x"(weights));
#elif defined(PRIMLIB_NEON)
  asm(PRIMLIB_ALLOW_DOTS "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(levels), "w"(weights));
#else
  typedef int16_t Words __attribute__((vector_size(sizeof(Vec))));
  const Ints products = Ints(Words(levels) * Words(weights));  // Each fits in 16 bits.
  sums = Vec(Bits(sums) + Bits((Ints(Bits(products) << 16) >> 16) + (products >> 16)));
#endif
  return sums;
}

// Values whose total is that of all the unsigned bytes.
PRIMLIB_INLINE Bits sums_of_bytes(Bits bytes) {
#if defined(PRIMLIB_AVX512)
  return Bits(_mm512_sad_epu8(__m512i(bytes), __m512i{}));
#elif defined(PRIMLIB_AVX2)
  return Bits(_mm256_sad_epu8(__m256i(bytes), __m256i{}));
#else
  const Bits pairs = (bytes & 0x00ff00ffu) + (bytes >> 8 & 0x00ff00ffu);
  return (pairs & 0xffffu) + (pairs >> 16);
#endif
}

// Fewer bytes than fill a vector V, and then zeros.
template <class V>
PRIMLIB_INLINE V load_first_bytes(const void* from, int count) {
#if defined(PRIMLIB_AVX512)
  return V(_mm512_maskz_loadu_epi8((uint64_t{1} << count) - 1, from));
#else
  V bytes{};
  std::memcpy(&bytes, from, count);
  return bytes;
#endif
}

// a * b, rounded before anything is added to it, as it is where there is no fused multiply-add.
PRIMLIB_INLINE Vec rounded_product(Vec a, Vec b) {
  Vec product = in_register(a * b);
#if defined(PRIMLIB_NEON)
  asm("" : "+w"(product));
#endif
  return product;
}

// `widen` for the first `count` values, and zeros after them.
PRIMLIB_INLINE Ints widen_first(const uint8_t* from, int count) {
  uint8_t values[kLanes] = {};
#if defined(PRIMLIB_AVX512)
  read_first(values, from, count);
#else
  std::memcpy(values, from, count);
#endif
  return widen(values);
}

}  // namespace primlib
