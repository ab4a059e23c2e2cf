// Rows that are quantised on the fly, times s8 weights, with exact sums in s32.
//
//   c[i * c_row_stride + j] = step[i] * scale[j] * sum over k of a[i * a_row_stride + k] * B(k, j)
//   B(k, j) = b[j / kPanel * b_panel_stride + k / 4 * 4 * kPanel + j % kPanel * 4 + k % 4]
#pragma once

#include <cstdint>

#include "tiles/contraction.h"

namespace primlib {

// Stores from * 127 / max|from|, with ties away from zero, and then zeros to fill the last vector.
// Returns the step between two levels, which is not finite if some value is not.
float quantise_row(const float* from, int64_t count, int8_t* to);

// Writes c in whole vectors, and reads B in whole panels and fours.
struct IntegerDots {
  int64_t rows, columns, depth;
  const int8_t* a;
  int64_t a_row_stride;
  const float* steps;
  const int8_t* b;
  int64_t b_panel_stride;
  const float* scales;  // None for 1.
  bool scales_vary;     // Otherwise the first serves all columns.
  float* c;
  int64_t c_row_stride;
};

void integer_dots(const IntegerDots& job);

}  // namespace primlib
