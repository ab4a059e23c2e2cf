#include "tiles/move.h"

#include <limits>
#include <numeric>

#include "tiles/move_loops.h"
#include "tiles/prefetch.h"

namespace primlib {
namespace {

using Pieces = std::vector<Mover::Piece>;

// From here on the C library's copy is as fast as any, and its call costs next to nothing.
constexpr int64_t kLongRowBytes = 1024;
// Addresses this far apart compete for the few lines of one set in L1.
constexpr int64_t kAliasingBytes = 4096;
// The lines that a set can be trusted to hold.
constexpr int64_t kLinesPerSet = 8;
constexpr int64_t kAll = std::numeric_limits<int64_t>::max();

// How many of L1's sets the lines at this stride fall into.
template <class T>
int64_t sets_at(int64_t stride) {
  return kAliasingBytes / std::gcd<int64_t>(stride * sizeof(T), kAliasingBytes);
}

[[gnu::noinline]] void add(Pieces& pieces, Mover::Loop loop, const Move& move) {
  if (move.layers.size * move.rows.size * move.width > 0) pieces.push_back({loop, move});
}

// Along the columns, `first` and `count` include the padding.
[[gnu::noinline]] Move slice(Move move, Move::Axis Move::* axis, int64_t first, int64_t count) {
  Move::Axis& along = move.*axis;
  along.size = std::clamp<int64_t>(along.size - first, 0, count);
  move.from_offset += first * along.from;
  move.to_offset += first * along.to;
  if (axis == &Move::columns) move.width = std::min(count, move.width - first);
  return move;
}

// Removes from `move`, and returns, the first `count` along `axis`.
[[gnu::noinline]] Move take(Move& move, Move::Axis Move::* axis, int64_t count) {
  return slice(std::exchange(move, slice(move, axis, count, kAll)), axis, 0, count);
}

// As many along `axis` as can be read `surplus` elements too far without passing the last.
Move take_safe_to_overread(Move& move, Move::Axis Move::* axis, int64_t surplus) {
  const Move::Axis along = move.*axis;
  const int64_t unsafe = along.from > 0 ? (surplus + along.from - 1) / along.from : along.size;
  return take(move, axis, std::max<int64_t>(along.size - unsafe, 0));
}

template <class T, Fill kFill, int kCount = kWidestMove / sizeof(T)>
void add_rows(Pieces& pieces, const Move& move) {
  if constexpr (kCount > 1) {
    if (move.width < kCount) return add_rows<T, kFill, kCount / 2>(pieces, move);
  }
  add(pieces, fill_rows<T, kCount, kFill>, move);
}

template <class T>
void add_copy(Pieces& pieces, Move move) {
  if (const int64_t padding = move.width - move.columns.size; padding > 0) {
    add_rows<T, Fill::padded>(pieces, take_safe_to_overread(move, &Move::rows, padding));
    add(pieces, move_elements<T>, move);
  } else if (move.width * int64_t{sizeof(T)} >= kLongRowBytes) {
    add(pieces, copy_long_rows<T>, move);
  } else {
    add_rows<T, Fill::copied>(pieces, move);
  }
}

template <class T, int kColumns>
void add_strips(Pieces& pieces, const Move& move) {
  auto loop = transpose_strips<T, kColumns, Lacks::nothing>;
  if (move.rows.size < kQuad<T>) loop = transpose_strips<T, kColumns, Lacks::rows>;
  if (move.columns.size < move.width) loop = transpose_strips<T, kColumns, Lacks::rows_or_columns>;
  // The last quad of rows may overlap the one before.
  const int64_t rows = move.rows.size, rest = rows > kQuad<T> ? rows % kQuad<T> : 0;
  add(pieces, loop, slice(move, &Move::rows, 0, rows - rest));
  if (rest) add(pieces, loop, slice(move, &Move::rows, rows - kQuad<T>, kAll));
}

// Covers the columns from `first` on with ever narrower strips; the last may overlap the one
// before. The widest write whole cache lines, but read twice as many at a time.
template <class T, int kColumns = kLineBytes / sizeof(T)>
void add_columns(Pieces& pieces, const Move& move, int64_t first = 0) {
  const bool too_wide =
      kColumns * sizeof(T) > 32 && kColumns > kLinesPerSet * sets_at<T>(move.columns.from);
  const int64_t count = too_wide ? 0 : (move.width - first) / kColumns * kColumns;
  add_strips<T, kColumns>(pieces, slice(move, &Move::columns, first, count));
  if (first + count == move.width) return;
  if constexpr (kColumns > 4) {
    add_columns<T, kColumns / 2>(pieces, move, first + count);
  } else if (move.width > kColumns) {
    add_strips<T, kColumns>(pieces, slice(move, &Move::columns, move.width - kColumns, kAll));
  } else {
    add(pieces, move_elements<T>, move);
  }
}

template <class T, int kWays = 2>
bool add_weave(Pieces& pieces, const Move& move) {
  if (move.columns.size == kWays && move.width == kWays && move.rows.to == kWays) {
    add(pieces, weave<T, kWays, true>, move);
  } else if (move.rows.size == kWays && move.columns.from == kWays &&
             move.width == move.columns.size) {
    add(pieces, weave<T, kWays, false>, move);
  } else if constexpr (kWays < 3) {
    return add_weave<T, kWays + 1>(pieces, move);
  } else {
    return false;
  }
  return true;
}

// Takes the columns that suit bands out of a transpose of 4-byte elements.
void add_bands(Pieces& pieces, Move& move) {
  constexpr int64_t kHalf = kSquare / 2;
  // In narrow rows, a last line that overlaps would be too much of the work.
  const bool takes_all = move.columns.size == move.width && move.width >= 4 * kSquare;
  if (move.rows.size < kHalf || move.columns.size < kSquare) return;
  const Move part =
      take(move, &Move::columns, takes_all ? move.width : move.columns.size & -kSquare);
  const int64_t rows = part.rows.size, rest = rows % kSquare;
  if (rows < kSquare) return add(pieces, transpose_bands<kHalf>, part);
  const bool ends_in_half = rest > 0 && rest <= kHalf;
  add(pieces, transpose_bands<kSquare>, slice(part, &Move::rows, 0, rows - ends_in_half * rest));
  if (ends_in_half)
    add(pieces, transpose_bands<kHalf>, slice(part, &Move::rows, rows - kHalf, kAll));
}

template <class T>
void add_transpose(Pieces& pieces, Move move) {
  if (add_weave<T>(pieces, move)) return;
  if (sizeof(T) == sizeof(float)) add_bands(pieces, move);
  if (move.width == 0) return;
  if (const int64_t surplus = kQuad<T> - move.rows.size; surplus > 0) {
    add_columns<T>(pieces, take_safe_to_overread(move, &Move::layers, surplus));
    add_columns<T>(pieces, take_safe_to_overread(move, &Move::columns, surplus));
    add(pieces, move_elements<T>, move);
  } else {
    // Rows that alias go as many at a time as their sets hold; more, if columns alias too.
    const int64_t sets = sets_at<T>(move.rows.to);
    const int64_t band = std::max<int64_t>(
        {kLinesPerSet * sets, sets_at<T>(move.columns.from) == 1 ? 16 : 0, kQuad<T>});
    while (sets <= 8 && move.rows.size >= 2 * band) {
      add_columns<T>(pieces, take(move, &Move::rows, band));
    }
    add_columns<T>(pieces, move);
  }
}

template <class T>
void add_move(Pieces& pieces, const Move& move) {
  if (move.columns.to == 1) {
    if (move.columns.size == 0) return add_rows<T, Fill::zeros>(pieces, move);
    if (move.columns.from == 1) return add_copy<T>(pieces, move);
    if (move.columns.from == 0 && move.columns.size == move.width) {
      return add_rows<T, Fill::repeated>(pieces, move);
    }
    if (move.rows.from == 1 && move.width > 1) return add_transpose<T>(pieces, move);
  }
  add(pieces, move_elements<T>, move);
}

}  // namespace

Move move_of(const Plan& pass) {
  const auto axis = [&](const char* name) {
    const std::vector<int64_t> strides = pass[name]["strides"].integers();
    return Move::Axis{pass[name]["size"].integer(), strides.back(), strides.front()};
  };
  return {axis("layers"), axis("rows"), axis("columns"), pass["width"].integer()};
}

Mover::Mover(const Move& move, int64_t element_bytes) {
  if (element_bytes == 1) add_move<uint8_t>(pieces_, move);
  if (element_bytes == 2) add_move<uint16_t>(pieces_, move);
  if (element_bytes == 4) add_move<uint32_t>(pieces_, move);
  if (element_bytes == 8) add_move<uint64_t>(pieces_, move);
}

}  // namespace primlib
