// Rows that are quantised on the fly, times s8 weights, with exact sums in s32.
//
//   c(i, p, j) = step(i) * scale(p, j) * sum over k of (level(i, k) + offset) * B(p, k, j)
//   B(p, k, j) = b[p * b_stride + (k / kStepDepth * kPanel + j) * kStepDepth + k % kStepDepth]
#pragma once

#include <cstdint>

#include "simd/integers.h"
#include "tiles/rnn/gate_panels.h"
#include "tiles/rnn/level_grid.h"

namespace primlib {

// Rows in room that the caller provides, `floats(depth)` for each.
class QuantisedRows {
 public:
  static int64_t floats(int64_t depth) {
    return (1 + divide_up(depth, kStepDepth * kLanes)) * kLanes;
  }

  // What the levels of `grid` lack here of their distance from its zero point.
  static int32_t offset(const LevelGrid& grid);

  QuantisedRows(float* room, int64_t depth) : room_(room), depth_(depth), stride_(floats(depth)) {}

  // The levels are from * 127 / max|from|, with ties away from zero.
  void set(int64_t row, const float* from) const;
  void set(int64_t row, const float* from, const LevelGrid& grid) const;
  void set_ones(int64_t row) const;

  // The distance between two levels, which is not finite if some value is not.
  float step(int64_t row) const { return room_[row * stride_]; }
  uint32_t sum_of_levels(int64_t row) const { return load_as<uint32_t>(room_ + row * stride_ + 1); }
  const float* levels(int64_t row) const { return room_ + row * stride_ + kLanes; }

 private:
  template <class Levels>
  void fill(int64_t row, float step, const Levels& levels_at) const;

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
  int32_t offset = 0;
  float* column_sums = nullptr;  // Of B, as s32, laid out as a row of c. Needed with an offset.
  bool finds_sums = false;       // Whether to write those on the way. Row -1 of a must be ones.
};

void integer_dots(const IntegerDots& job);

}  // namespace primlib
