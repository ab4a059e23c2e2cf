// Dropout's counter-based generator, as primlib/core/dropout.py defines it.
#pragma once

#include "simd/vec.h"

namespace primlib {

// The draws of one row.
class Draws {
 public:
  PRIMLIB_INLINE Draws(uint32_t seed, uint32_t stream, uint32_t row, uint32_t least_kept)
      : counters_(mix(mix(mix(seed) + stream) + row) + Bits(lane_indices()) * kStep),
        least_kept_(least_kept) {}

  // All ones for each value that is kept, of the kLanes from `column` on.
  PRIMLIB_INLINE Ints keeps(uint32_t column) const {
    return Ints(mix(counters_ + column * kStep) >> 8) >= least_kept_;
  }

 private:
  static constexpr uint32_t kStep = 0x9e3779b9u;

  // MurmurHash3's finaliser.
  template <class T>
  static PRIMLIB_INLINE T mix(T bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
  }

  Bits counters_;
  int32_t least_kept_;
};

}  // namespace primlib
