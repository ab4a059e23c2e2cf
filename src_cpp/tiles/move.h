// Bit-exact moves of a stack of tiles between any strides.
#pragma once

#include <cstdint>
#include <vector>

#include "base/plan.h"

namespace primlib {

// For each layer, row and column c < width: to(...) = c < columns.size ? from(...) : 0.
// Strides and offsets count elements.
struct Move {
  struct Axis {
    int64_t size, from, to;
  };

  Axis layers, rows, columns;
  int64_t width;
  int64_t from_offset = 0, to_offset = 0;
};

// From a `Pass` of primlib/cpu/passes.py.
Move move_of(const Plan& pass);

// Cuts a move, once, into pieces that each suit one tight loop. They are vectorised where `to` is
// contiguous along the columns, and `from` along the columns (a copy) or the rows (a transpose).
class Mover {
 public:
  using Loop = void (*)(const Move&, const void* from, void* to);
  struct Piece {
    Loop loop;
    Move move;
  };

  // Elements have 1, 2, 4 or 8 bytes.
  Mover(const Move& move, int64_t element_bytes);

  // The two are the same elements or do not overlap. Reads may stray into the gaps between the
  // elements, but never beyond the first and the last; writes do not stray at all.
  void run(const void* from, void* to) const {
    for (const Piece& piece : pieces_) piece.loop(piece.move, from, to);
  }

 private:
  std::vector<Piece> pieces_;
};

}  // namespace primlib
