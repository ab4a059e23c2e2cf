// Copies of a block of any type and strides into the f32 layouts that the tiles read fastest.
#pragma once

#include <cstdint>

#include "tiles/convert.h"

namespace primlib {

// Element (i, j) is data[i * row_stride + j * column_stride].
struct Matrix {
  const void* data;
  DataType type;
  int64_t row_stride, column_stride;

  Matrix from(int64_t row, int64_t column) const {
    const void* corner = advance(data, type, row * row_stride + column * column_stride);
    return {corner, type, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, type, column_stride, row_stride}; }
};

// to[i * to_stride + j] = from(i, j)
void pack_rows(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t to_stride);

// to[(j / kPanel * rows + i) * kPanel + j % kPanel] = from(i, j), which is the contraction's packed
// B with b_panel_stride = rows * kPanel. The last panel's spare columns are left as they were.
void pack_panels(const Matrix& from, int64_t rows, int64_t columns, float* to);

}  // namespace primlib
