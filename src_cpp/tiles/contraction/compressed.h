// Compressed weights: codes of 8 or 4 bits, each of which stands for scale * (code - zero point).
//
// The tiles read codes in panels of kPanel columns. A row of a panel holds a byte for each column;
// with 4 bits, eight rows share a 32-bit word for each column, the first in the lowest bits.
#pragma once

#include <cstdint>

#include "base/plan.h"
#include "tiles/contraction/contraction.h"

namespace primlib {

constexpr int kSlabRows = 8;

inline bool has_nibbles(DataType type) { return type >= DataType::f4_e2m1; }

// The bytes of `count` codes, an even number.
inline int64_t code_bytes(DataType type, int64_t count) { return count >> has_nibbles(type); }

// A scale or a zero point for each group of `rows` x `columns` codes.
struct Grouped {
  void* data = nullptr;  // Null if there are none.
  DataType type = DataType::f32;
  int64_t row_stride = 0, column_stride = 0, rows = 1, columns = 1;
  int64_t count = 0;  // The groups along the depth.

  explicit Grouped(const Plan& plan);
};

struct Scaling {
  Grouped scales, zero_points;
  int64_t run;  // The rows from each multiple of this to the next share their groups.
  int64_t first_row = 0, first_column = 0;  // Where the block lies among the groups.

  explicit Scaling(const Plan& plan);
};

// Copies codes into panels of whole slabs that follow one another, and returns the codes from one
// to the next. One stride must be 1. With 4 bits they count codes, and the other one is even.
int64_t pack_codes(DataType type, const View& from, int64_t depth, int64_t columns, uint8_t* to);

// Writes the real values of panels of codes as `pack_panels` does, spare columns included.
void expand_codes(const Weights& b, int64_t depth, int64_t columns, float* to);

// primlib/cpu/products/compressed.py mirrors this.
constexpr int kMostRowsOnCodes = 48;

// The tile for few rows, which decodes b in registers. It needs an a that is contiguous along the
// depth, and a depth and runs of whole slabs. Each run is one chain, and a call adds to c once. The
// bits of a result depend on the number of rows.
//
// With `in_pairs`, a is bf16, the slabs come two at a time, and bf16 must hold each code less its
// zero point exactly.
void contract_codes(const Contraction& job);

}  // namespace primlib
