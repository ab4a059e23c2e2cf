// Part of a vector of bytes, each in a lane of its own.
#pragma once

#include "simd/vec.h"

namespace primlib {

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
