// The loops that carry out a `Move` of elements of type T. move.cpp sees to what each one needs.
#pragma once

#include <array>
#include <cstdlib>

#include "simd/half_squares.h"
#include "simd/partial.h"
#include "simd/transpose.h"
#include "tiles/move.h"

namespace primlib {

// Rows finished in all layers before the next: few enough that half-written lines stay in L1.
constexpr int64_t kBandRows = 32;

// Calls `visit(from, to)` with the start of each row.
template <class T, class Visit>
PRIMLIB_INLINE void for_each_row(const Move move, const void* source, void* target, Visit visit) {
  for (int64_t top = 0; top < move.rows.size; top += kBandRows) {
    for (int64_t layer = 0; layer < move.layers.size; ++layer) {
      const T* from = static_cast<const T*>(source) + move.from_offset;
      T* to = static_cast<T*>(target) + move.to_offset;
      from += layer * move.layers.from + top * move.rows.from;
      to += layer * move.layers.to + top * move.rows.to;
#pragma GCC unroll 2
      for (int64_t left = std::min(kBandRows, move.rows.size - top); left > 0; --left) {
        visit(from, as_one_base(to));
        from += move.rows.from;
        to += move.rows.to;
      }
    }
  }
}

// Takes any move.
template <class T>
void move_elements(const Move& move, const void* source, void* target) {
  const Move::Axis columns = move.columns;
  for_each_row<T>(move, source, target, [=, width = move.width](const T* from, T* to) {
    for (int64_t i = 0; i < columns.size; ++i) {
      store_as(as_one_base(to + i * columns.to), load_as<T>(from + i * columns.from));
    }
    for (int64_t i = columns.size; i < width; ++i) store_as(as_one_base(to + i * columns.to), T{});
  });
}

template <class T>
void copy_long_rows(const Move& move, const void* source, void* target) {
  const int64_t bytes = move.width * sizeof(T);
  for_each_row<T>(move, source, target,
                  [=](const T* from, T* to) { std::memmove(to, from, bytes); });
}

// Bytes of all ones, then as many of zero.
inline constexpr auto kByteMasks = [] {
  std::array<char, 2 * kWidestMove> masks{};
  std::fill_n(masks.begin(), kWidestMove, ~0);
  return masks;
}();

// `padded` reads each row at its full width, and masks off what lies past the columns.
// `repeated` fills it with one value of a broadcast source.
enum class Fill { zeros, copied, padded, repeated };

// Writes contiguous rows in chunks of kCount elements, of which the last may overlap the one
// before.
template <class T, int kCount, Fill kFill>
void fill_rows(const Move& move, const void* source, void* target) {
  using Chunk = typename VectorOf<T, kCount>::type;
  const int64_t last = move.width - kCount, columns = move.columns.size;
  const auto fill = [=](const T* from, T* to, int64_t column) {
    Chunk chunk{};
    if constexpr (kFill == Fill::repeated) chunk += load_as<T>(from);
    if constexpr (kFill == Fill::copied || kFill == Fill::padded)
      chunk = load_as<Chunk>(from + column);
    if constexpr (kFill == Fill::padded) {
      const int64_t kept = std::clamp<int64_t>(columns - column, 0, kCount);
      chunk &= load_as<Chunk>(&kByteMasks[kWidestMove - kept * sizeof(T)]);
    }
    store_as(to + column, chunk);
  };
  const auto rows = [&](auto visit) { for_each_row<T>(move, source, target, visit); };
  if (last == 0) {
    rows([=](const T* from, T* to) { fill(from, to, 0); });
  } else if (last <= kCount) {
    rows([=](const T* from, T* to) {
      fill(from, to, 0);
      fill(from, to, last);
    });
  } else {
    rows([=](const T* from, T* to) {
      for (int64_t column = 0; column < last; column += kCount) fill(from, to, column);
      fill(from, to, last);
    });
  }
}

// Transposes between kWays planes and their values side by side, such as an image's colours: the
// planes are the columns if `kJoins`, else the rows. Compilers vectorise such loops well.
template <class T, int kWays, bool kJoins>
void weave(const Move& given, const void* source, void* target) {
  const Move move = given;
  const int64_t length = kJoins ? move.rows.size : move.columns.size;
  const int64_t plane = kJoins ? move.columns.from : move.rows.to;
  for (int64_t layer = 0; layer < move.layers.size; ++layer) {
    const T* from = static_cast<const T*>(source) + move.from_offset + layer * move.layers.from;
    T* to = static_cast<T*>(target) + move.to_offset + layer * move.layers.to;
    for (int64_t i = 0; i < length; ++i) {
      for (int way = 0; way < kWays; ++way) {
        const int64_t woven = i * kWays + way, planar = way * plane + i;
        to[kJoins ? woven : planar] = from[kJoins ? planar : woven];
      }
    }
  }
}

// What a transpose's blocks may lack, and must therefore test for.
enum class Lacks { nothing, rows, rows_or_columns };

// Strips of kColumns, each through all layers from top to bottom. The width is a multiple of that.
// The rows are a multiple of a quad, or else fewer, and then a whole quad is read all the same.
template <class T, int kColumns, Lacks kLacks>
void transpose_strips(const Move& given, const void* source, void* target) {
  constexpr int kBlock = std::min<int>(kColumns, kWidestMove / sizeof(T));
  const Move move = given;  // In registers, where the stores cannot alias it.
  const int64_t stride = move.columns.from, pitch = move.rows.to;
  const int64_t rows = kLacks == Lacks::nothing ? kQuad<T> : move.rows.size;
  for (int64_t first = 0; first < move.width; first += kColumns) {
    const int64_t columns = kLacks == Lacks::rows_or_columns ? move.columns.size - first : kColumns;
    for (int64_t layer = 0; layer < move.layers.size; ++layer) {
      const T* from = static_cast<const T*>(source) + move.from_offset;
      T* to = static_cast<T*>(target) + move.to_offset;
      from += layer * move.layers.from + first * stride;
      to += layer * move.layers.to + first;
      for (const T* end = from + move.rows.size; from < end; from += kQuad<T>) {
#pragma GCC unroll 4
        for (int i = 0; i < kColumns; i += kBlock) {
          transpose_block<T, kBlock>(as_one_base(from + i * stride), stride, as_one_base(to + i),
                                     pitch, rows, columns - i);
        }
        to += kQuad<T> * pitch;
      }
    }
  }
}

// The side of a square of 4-byte elements whose rows and columns are cache lines.
constexpr int kSquare = 16;

// kRows rows of a line each, which is written at one go: it does not matter if they alias.
template <int kRows>
PRIMLIB_INLINE void transpose_lines(const float* from, int64_t stride, float* to, int64_t pitch) {
  Vec lines[kRows * kSquare / kLanes];
  if constexpr (kLanes == kSquare) {
    unrolled<kRows>([&](int i) {
      lines[i] = kRows == kLanes ? load(from) : load_halves(from, from + kRows * stride);
      from = as_one_base(from + stride);
    });
    if constexpr (kRows == kLanes) {
      transpose(lines);
    } else {
      transpose_halves(lines);
    }
  } else {
    for (int column = 0; column < kSquare; column += kLanes) {
      for (int row = 0; row < kRows; row += kQuad<float>) {
        float* const corner = reinterpret_cast<float*>(lines) + row * kSquare + column;
        transpose_block<float, kLanes>(as_one_base(from + column * stride + row), stride, corner,
                                       kSquare, kQuad<float>, kLanes);
      }
    }
  }
  unrolled<kRows>([&](int row) {
    unrolled<kSquare / kLanes>(
        [&](int i) { store(to + i * kLanes, lines[row * kSquare / kLanes + i]); });
    to = as_one_base(to + pitch);
  });
}

// Bands of kRows, each from left to right. The last band, and the end of each, may overlap the one
// before. Down the rows, the core would fetch ahead into lines that another thread is writing.
template <int kRows>
[[gnu::flatten]] void transpose_bands(const Move& given, const void* source, void* target) {
  const Move move = given;
  // Writes in the order of their addresses are fastest, unless the rows lie close together anyway.
  const int64_t strip =
      std::abs(move.rows.to) <= 8 * kSquare && std::abs(move.columns.from) > 8 * kSquare
          ? kSquare
          : move.width;
  for (int64_t layer = 0; layer < move.layers.size; ++layer) {
    const float* from =
        static_cast<const float*>(source) + move.from_offset + layer * move.layers.from;
    float* to = static_cast<float*>(target) + move.to_offset + layer * move.layers.to;
    for (int64_t first = 0; first < move.width; first += strip) {
      for (int64_t top = 0; top < move.rows.size; top += kRows) {
        const int64_t row = std::min(top, move.rows.size - kRows);
        for (int64_t left = first; left < first + strip; left += kSquare) {
          const int64_t column = std::min(left, move.width - kSquare);
          transpose_lines<kRows>(from + column * move.columns.from + row, move.columns.from,
                                 to + row * move.rows.to + column, move.rows.to);
        }
      }
    }
  }
}

}  // namespace primlib
