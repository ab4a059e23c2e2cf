// Vectors of which only some lanes count.
#pragma once

#include "simd/vec.h"

namespace primlib {

// Whether loads and stores of some lanes cost about as much as whole ones.
#if defined(PRIMLIB_AVX512)
constexpr bool kHasMasks = true;
#else
constexpr bool kHasMasks = false;
#endif

PRIMLIB_INLINE bool has_nan(Vec v) {
#if defined(PRIMLIB_AVX512)
  return _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q);
#elif defined(PRIMLIB_AVX2)
  return _mm256_movemask_ps(Vec(v != v));
#else
  return sum_of_lanes(to_floats(v != v)) != 0;
#endif
}

// Stores the first `count` of kLanes values of 8 or 16 bits, which lie in registers.
template <class T>
PRIMLIB_INLINE void store_some(T* to, const T (&values)[kLanes], int count) {
#if defined(PRIMLIB_AVX512)
  write_first(to, values, count);
#else
  if (count == kLanes) return void(std::memcpy(to, values, sizeof(values)));
  uint64_t words[2] = {};
  std::memcpy(words, values, sizeof(values));
  char* place = reinterpret_cast<char*>(to);
  uint64_t rest = words[0];
  unrolled<4>([&](int level) {
    const size_t bytes = 8 >> level;
    if (bytes >= sizeof(values) || !(count * sizeof(T) & bytes)) return;
    std::memcpy(place, &rest, bytes);
    place += bytes, rest = bytes == 8 ? words[1] : rest >> 8 * bytes;
  });
#endif
}

// Keeps the compiler from deriving a pointer of its own for each load that is relative to this one.
template <class T>
PRIMLIB_INLINE T* as_one_base(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

}  // namespace primlib
