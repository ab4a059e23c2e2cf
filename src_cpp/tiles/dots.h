// The contraction's twin for operands that are both contiguous along the depth, such as
// transposed weights: vectors run along the depth, so nothing needs packing.
//
//   c[i * c_row_stride + j] (+)= sum over k < depth of a[i * a_row_stride + k] * b[j * b_stride +
//   k]
//
// Nothing outside the formula is touched. An element's bits do not depend on its place or on rows
// and columns. Each lane sums a chain of depth / kLanes products: see kLongestChain.
#pragma once

#include <cstdint>

#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

constexpr int kDotRows = kRegisters == 16 ? 3 : 6;
constexpr int kDotColumns = 4;

struct Dots {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride;
  const void* b;
  DataType b_type = DataType::f32;  // Or bf16 or f16, which are widened in registers.
  int64_t b_stride;
  float* c;
  int64_t c_row_stride;
  bool accumulate = false;
  Upcoming upcoming = {};
};

// Goes through A once for every kDotColumns columns, so A should fit in the second-level cache.
void dot_products(const Dots& job);

}  // namespace primlib
