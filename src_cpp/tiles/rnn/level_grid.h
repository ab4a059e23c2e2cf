// The values that static quantisation allows: scale * (level - zero point), for the levels of u8 or
// s8. All rows here have room for whole vectors.
#pragma once

#include "simd/vec.h"

namespace primlib {

class LevelGrid {
 public:
  LevelGrid(float scale, float zero_point, bool is_signed)
      : scale_(scale), inverse_(1 / scale), zero_point_(zero_point), lowest_(-128 * is_signed) {}

  float scale() const { return scale_; }
  float zero_point() const { return zero_point_; }
  float lowest() const { return lowest_; }

  // Ties go to an even distance from the zero point, and NaN to level 0.
  PRIMLIB_INLINE Vec level(Vec value) const {
    const Vec whole = round(value * inverse_) + zero_point_;
    return clamp(Vec(Ints(whole) & (whole == whole)), lowest_, lowest_ + 255);
  }
  PRIMLIB_INLINE Vec value(Vec level) const { return (level - zero_point_) * scale_; }

  void to_levels(const float* from, float* to, int64_t count) const {
    for (int64_t j = 0; j < count; j += kLanes) store(to + j, level(load(from + j)));
  }
  void to_values(float* row, int64_t count) const {
    for (int64_t j = 0; j < count; j += kLanes) store(row + j, value(load(row + j)));
  }
  void snap(float* row, int64_t count) const {
    for (int64_t j = 0; j < count; j += kLanes) store(row + j, value(level(load(row + j))));
  }

 private:
  float scale_, inverse_, zero_point_, lowest_;
};

}  // namespace primlib
