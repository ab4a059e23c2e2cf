// Bit-exact moves of a two-dimensional tile between any strides, which count elements.
#pragma once

#include <cstdint>

namespace primlib {

// to[r * to_row + c * to_column] = c < columns ? from[r * from_row + c * from_column] : 0,
// for r < rows and c < width. The two are the same tile or do not overlap. Reads may stray into the
// gaps between the tile's elements, but never beyond its first and last; writes do not stray at
// all.
struct Move {
  int64_t rows, columns, width;
  int64_t from_row, from_column;
  int64_t to_row, to_column;
};

using MoveFunction = void (*)(const Move& move, const void* from, void* to);

// The best loop for this move of elements of 1, 2, 4 or 8 bytes. It is vectorised when `to_column`
// is 1, and so is `from_column` (a copy) or `from_row` (a transpose).
MoveFunction choose_move(const Move& move, int64_t element_bytes);

}  // namespace primlib
