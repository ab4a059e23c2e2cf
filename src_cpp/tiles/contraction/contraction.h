// The contraction: one block of a matrix product, on operands that are in cache or on their way
// there. The caller blocks, packs, shares out the work and applies the epilogue.
//
//   c[i * c_row_stride + j] (+)= sum over k < depth of a(i, k) * b(k, j)
//
// Nothing outside the formula is touched. An element's bits do not depend on its place in the
// block, or on the block's rows and columns.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "simd/pairs.h"
#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

// The sums of a tile fill three quarters of the registers. primlib/cpu/products/tiles.py mirrors
// these.
constexpr int kTileRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanel = kPanelVectors * kLanes;

// At most this many products are summed in one lane before they are added to c. The error is within
// 1e-5 of the sum of magnitudes as long as c takes no more than 32 such additions.
constexpr int64_t kLongestChain = 128;

// The steps of the depth in such a chain, for weights of type T.
template <class T>
constexpr int64_t kChainSteps = std::is_same_v<T, Pair> ? kLongestChain / 2 : kLongestChain;

struct Scaling;

// The right factor, in f32, or in bf16 or f16, which are widened in registers.
struct Weights {
  View view;
  DataType type = DataType::f32;
  // Unless it is 0, column j lies j / kPanel * panel_stride + j % kPanel from the start of its row.
  int64_t panel_stride = 0;
  bool in_pairs = false;             // Each f32, here and in the left factor, stands for a `Pair`.
  const Scaling* scaling = nullptr;  // For the codes of tiles/contraction/compressed.h.
};

struct Contraction {
  int64_t rows, columns, depth;
  View a;  // f32
  Weights b;
  float* c;
  int64_t c_row_stride;
  bool accumulate = false;  // Otherwise c is overwritten, with zeros if there is nothing to sum.
  Upcoming upcoming = {};   // What the main tile fetches meanwhile.
  bool prefetches = false;  // Whether the tiles of dots and of spans fetch far ahead.

  // The rest is for the main tile alone. A table says where each row starts, in place of a stride.
  const int64_t* a_rows = nullptr;
  const int64_t* c_rows = nullptr;
  // Applied in registers to the finished sums: bias[j] is added, and negative results become zero.
  const float* bias = nullptr;
  bool rectifies = false;
};

// How far one product of a batch lies from the job's a and b, in elements.
struct Term {
  int64_t a, b;
};

// The main tile, which keeps c in registers and sums the products of all `terms`. Needs contiguous
// columns in b, best in panels. It goes through b once for every kTileRows rows, so b should fit in
// the second-level cache. Terms of depth 1 on f32 cost no more than the steps of one long product.
void contract_batch(const Contraction& job, std::span<const Term> terms);
void contract(const Contraction& job);

// The same bits for 7 or 8 rows and whole vectors of f32 panels, in one strip half a panel wide. b
// then comes from the last cache at an even pace, and not in the first of two strips (+12 %, Zen
// 5).
constexpr bool suits_one_strip(int64_t rows) {
  return kPanelVectors == 4 && (rows == 7 || rows == 8);
}
void contract_in_one_strip(const Contraction& job);

// The two others serve few rows, for which packing b would cost as much as multiplying.

// For a and b that are both contiguous along the depth, as with transposed weights. It goes through
// a once for every four columns, so a should fit in the second-level cache.
void contract_by_dots(const Contraction& job);

// For a row-major b, which it reads once, in long streams. c should fit in the second-level cache.
// Its chains are a quarter as long and four times as many, which keeps the same error bound.
void contract_by_rows(const Contraction& job);

// Calls `function(T{})` with the storage type T of `weights`.
template <class Function>
PRIMLIB_INLINE void with_type(const Weights& weights, Function function) {
  if constexpr (kMayMultiplyPairs) {
    if (weights.in_pairs) return function(Pair{});
  }
  with_float_type(weights.type, function);
}

}  // namespace primlib
