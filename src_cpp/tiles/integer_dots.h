// Rows that are quantised on the fly, times s8 weights, with exact sums in s32.
//
//   c(i, p, j) = step(i) * scale(p, j) * sum over k of level(i, k) * B(p, k, j)
//   B(p, k, j) = b[p * b_stride + k / 4 * 4 * kPanel + j * 4 + k % 4]
#pragma once

#include <cstdint>

#include "tiles/gate_panels.h"

namespace primlib {

// Rows in room that the caller provides, `floats(depth)` for each.
class QuantisedRows {
 public:
  static int64_t floats(int64_t depth) { return (1 + divide_up(depth, 4 * kLanes)) * kLanes; }

  QuantisedRows(float* room, int64_t depth) : room_(room), depth_(depth), stride_(floats(depth)) {}

  // The levels are from * 127 / max|from|, with ties away from zero.
  void set(int64_t row, const float* from) const;

  // The distance between two levels, which is not finite if some value is not.
  float step(int64_t row) const { return room_[row * stride_]; }
  uint32_t sum_of_levels(int64_t row) const { return load_as<uint32_t>(room_ + row * stride_ + 1); }
  int32_t four_levels(int64_t row, int64_t four) const {
    return load_as<int32_t>(room_ + row * stride_ + kLanes + four);
  }

 private:
  float* room_;
  int64_t depth_, stride_;
};

// Several rows take one panel at a time.
struct IntegerDots {
  int64_t rows;
  QuantisedRows a;
  GatePanels panels;
  int64_t c_row_stride;
  const float* scales;
  int64_t scales_stride;  // From one panel to the next.
  bool scales_vary;       // Otherwise a panel's first serves all its columns.
};

void integer_dots(const IntegerDots& job);

}  // namespace primlib
