// Transposes of half as many vectors as they have lanes.
#pragma once

#include "simd/vec.h"

namespace primlib {

// Half a vector from each place.
PRIMLIB_INLINE Vec load_halves(const float* low, const float* high) {
#if defined(PRIMLIB_AVX512)
  return _mm512_insertf32x8(_mm512_castps256_ps512(load_as<__m256>(low)), load_as<__m256>(high), 1);
#else
  float both[kLanes];
  std::memcpy(both, low, sizeof(both) / 2);
  std::memcpy(both + kLanes / 2, high, sizeof(both) / 2);
  return load(both);
#endif
}

// Transposes each of the two squares that lie side by side in 8 vectors of 16 lanes.
PRIMLIB_INLINE void transpose_halves(Vec* rows) {
#pragma GCC unroll 2
  for (Vec* block = rows; block < rows + 8; block += 4) {
    const Vec even01 = even_lanes(block[0], block[1]), odd01 = odd_lanes(block[0], block[1]);
    const Vec even23 = even_lanes(block[2], block[3]), odd23 = odd_lanes(block[2], block[3]);
    block[0] = even_lanes(even01, even23);
    block[1] = even_lanes(odd01, odd23);
    block[2] = odd_lanes(even01, even23);
    block[3] = odd_lanes(odd01, odd23);
  }
  unrolled<4>([&](int i) {
    const Vec upper = rows[i], lower = rows[i + 4];
    rows[i] = shuffle(upper, lower, [](int lane) { return lane & 4 ? lane - 4 + kLanes : lane; });
    rows[i + 4] =
        shuffle(upper, lower, [](int lane) { return lane & 4 ? lane + kLanes : lane + 4; });
  });
}

}  // namespace primlib
