// Loads and stores of some values. They touch nothing past the last value of their lanes.
#pragma once

#include <algorithm>

#include "simd/vec.h"

namespace primlib {

// Whether loads and stores of some lanes cost about as much as whole ones.
#if defined(PRIMLIB_AVX512)
constexpr bool kHasMasks = true;
#else
constexpr bool kHasMasks = false;
#endif

// The second vector starts at the last value of the first.
PRIMLIB_INLINE Vec every_other(Vec first, Vec second) {
  return shuffle(first, second, [](int lane) { return 2 * lane + (lane >= kLanes / 2); });
}

template <class T>
PRIMLIB_INLINE Vec load_alternate(const T* from) {
  return every_other(load(from), load(from + kLanes - 1));
}

template <class T>
PRIMLIB_INLINE Vec load_alternate(const T* from, int lanes) {
  return every_other(load_first(from, std::min(2 * lanes - 1, kLanes)),
                     load_first(from + kLanes - 1, std::max(2 * lanes - kLanes, 0)));
}

PRIMLIB_INLINE void store_alternate(float* to, Vec v, int lanes) {
#if defined(PRIMLIB_AVX512)
  const uint32_t mask = 0x55555555u >> (32 - 2 * lanes);
  _mm512_mask_storeu_ps(to, mask, shuffle(v, v, [](int lane) { return lane / 2; }));
  _mm512_mask_storeu_ps(to + kLanes, mask >> 16,
                        shuffle(v, v, [](int lane) { return 8 + lane / 2; }));
#else
  for (int lane = 0; lane < lanes; ++lane) to[2 * lane] = v[lane];
#endif
}

// The low parts of the first `lanes` values.
template <class T>
PRIMLIB_INLINE void narrow_first(T* to, Ints v, int lanes) {
  T values[kLanes];
  narrow(values, v);
#if defined(PRIMLIB_AVX512)
  write_first(to, values, lanes);
#else
  std::memcpy(to, values, lanes * sizeof(T));
#endif
}

}  // namespace primlib
