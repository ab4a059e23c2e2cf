// The contraction tile: a batch-reduce matrix product on operands that are in cache, or on their
// way there. The caller blocks, packs, shares out the work and applies the epilogue.
//
//   c[i * c_row_stride + j] (+)= sum over terms t and k < depth of A(t, i, k) * B(t, k, j)
//   A(t, i, k) = a[t.a + i * a_row_stride + k * a_depth_stride]
//   B(t, k, j) = b[t.b + k * b_depth_stride + j / kPanel * b_panel_stride + j % kPanel]
//
// A row-major B has b_panel_stride = kPanel, a packed one b_depth_stride = kPanel. Nothing outside
// these formulas is touched. An element's bits do not depend on its place or on rows and columns.
#pragma once

#include <cstdint>
#include <span>

#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

// The sums of a tile fill three quarters of the registers. primlib/cpu/blocking.py mirrors these.
constexpr int kTileRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanel = kPanelVectors * kLanes;

// At most this many products are summed in a register before they are added to c. The error is
// within 1e-5 of the sum of magnitudes as long as c takes no more than 32 such additions.
constexpr int64_t kLongestChain = 128;

// Offsets of one pair of matrices, in elements.
struct Term {
  int64_t a, b;
};
inline constexpr Term kOneTerm[] = {{0, 0}};

struct Contraction {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride = 1;
  const void* b;
  DataType b_type = DataType::f32;  // Or bf16 or f16, which are widened in registers.
  int64_t b_depth_stride = kPanel, b_panel_stride = kPanel;
  float* c;
  int64_t c_row_stride;
  bool accumulate = false;  // Otherwise c is overwritten, with zeros if there is nothing to sum.
  std::span<const Term> terms = kOneTerm;
  Upcoming upcoming = {};
};

// Goes through B once for every kTileRows rows, so B should fit in the second-level cache.
void contract(const Contraction& job);

}  // namespace primlib
