// Loads of some neighbouring lanes. They touch nothing else, so the vector may start outside
// memory.
#pragma once

#include "simd/vec.h"

namespace primlib {

class LaneRange {
 public:
  LaneRange() = default;

  // Either bound may lie outside the vector.
  PRIMLIB_INLINE LaneRange(int begin, int end) {
    const Ints holds = (lane_indices() >= begin) & (lane_indices() < end);
#if defined(PRIMLIB_AVX512)
    mask_ = _mm512_movepi32_mask(__m512i(holds));
#else
    mask_ = holds;
#endif
  }

  // The other lanes are zero.
  PRIMLIB_INLINE Vec load(const float* from) const {
#if defined(PRIMLIB_AVX512)
    return _mm512_maskz_loadu_ps(mask_, from);
#elif defined(PRIMLIB_AVX2)
    return _mm256_maskload_ps(from, __m256i(mask_));
#else
    if (mask_[0] && mask_[kLanes - 1]) return load_as<Vec>(from);
    Vec values{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (mask_[lane]) values[lane] = load_as<float>(from + lane);
    }
    return values;
#endif
  }

 private:
#if defined(PRIMLIB_AVX512)
  __mmask16 mask_;
#else
  Ints mask_;
#endif
};

}  // namespace primlib
