#include "tiles/move.h"

#include <array>

#include "simd/transpose.h"

namespace primlib {
namespace {

// From here on the C library's copy is as fast as any, and its call costs next to nothing.
constexpr int64_t kLongRowBytes = 1024;

// Bytes of all ones, then as many of zero.
constexpr auto kMasks = [] {
  std::array<char, 2 * kWidestMove> masks{};
  std::fill_n(masks.begin(), kWidestMove, ~0);
  return masks;
}();

template <class T>
void move_elements(const Move& move, const T* from, T* to) {
  const auto [rows, columns, width, from_row, from_column, to_row, to_column] = move;
  for (int64_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
    for (int64_t column = 0; column < columns; ++column) {
      store_as(to + column * to_column, load_as<T>(from + column * from_column));
    }
    for (int64_t column = columns; column < width; ++column) store_as(to + column * to_column, T{});
  }
}

// Covers the first `bytes` of each row with calls of `write(row, offset, Chunk{})`, in the widest
// chunks that fit. The last may overlap the one before.
template <int kBytes = kWidestMove, class Write>
PRIMLIB_INLINE void cover_rows(int64_t rows, int64_t bytes, Write write) {
  if constexpr (kBytes > 1) {
    if (bytes < kBytes) return cover_rows<kBytes / 2>(rows, bytes, write);
  }
  constexpr typename VectorOf<char, kBytes>::type chunk{};
  const int64_t last = bytes - kBytes;
  if (last == 0) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row) write(row, 0, chunk);
  } else if (last <= kBytes) {
#pragma GCC unroll 2
    for (int64_t row = 0; row < rows; ++row) write(row, 0, chunk), write(row, last, chunk);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t offset = 0; offset < last; offset += kBytes) write(row, offset, chunk);
      write(row, last, chunk);
    }
  }
}

void zero_rows(char* to, int64_t pitch, int64_t rows, int64_t bytes) {
  cover_rows(rows, bytes, [=](int64_t row, int64_t offset, auto zeros) {
    store_as(to + row * pitch + offset, zeros);
  });
}

void copy_rows(const char* from, int64_t from_pitch, char* to, int64_t pitch, int64_t rows,
               int64_t bytes) {
  if (bytes >= kLongRowBytes) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memmove(to + row * pitch, from + row * from_pitch, bytes);
    }
    return;
  }
  cover_rows(rows, bytes, [=]<class Chunk>(int64_t row, int64_t offset, Chunk) {
    store_as(to + row * pitch + offset, load_as<Chunk>(from + row * from_pitch + offset));
  });
}

// Reads all `bytes` of each row, and keeps only the first `kept`.
void copy_masked_rows(const char* from, int64_t from_pitch, char* to, int64_t pitch, int64_t rows,
                      int64_t bytes, int64_t kept) {
  cover_rows(rows, bytes, [=]<class Chunk>(int64_t row, int64_t offset, Chunk) {
    const char* mask =
        kMasks.data() + kWidestMove - std::clamp<int64_t>(kept - offset, 0, kWidestMove);
    store_as(to + row * pitch + offset,
             load_as<Chunk>(from + row * from_pitch + offset) & load_as<Chunk>(mask));
  });
}

// Of `count` lines `stride` apart, how many may be read `surplus` elements too far without passing
// the end of the last.
int64_t safe_to_overread(int64_t count, int64_t stride, int64_t surplus) {
  return stride > 0 ? std::max<int64_t>(count - (surplus + stride - 1) / stride, 0) : 0;
}

template <class T>
void copy(const Move& move, const T* from, T* to) {
  constexpr int64_t kSize = sizeof(T);
  const auto* source = reinterpret_cast<const char*>(from);
  auto* target = reinterpret_cast<char*>(to);
  const int64_t from_pitch = move.from_row * kSize, pitch = move.to_row * kSize;
  const int64_t kept = move.columns * kSize, bytes = move.width * kSize;
  if (kept == bytes) return copy_rows(source, from_pitch, target, pitch, move.rows, bytes);
  if (kept == 0) return zero_rows(target, pitch, move.rows, bytes);
  const int64_t safe = safe_to_overread(move.rows, move.from_row, move.width - move.columns);
  copy_masked_rows(source, from_pitch, target, pitch, safe, bytes, kept);
  source += safe * from_pitch;
  target += safe * pitch;
  copy_rows(source, from_pitch, target, pitch, move.rows - safe, kept);
  zero_rows(target + kept, pitch, move.rows - safe, bytes - kept);
}

// Strips of the most columns that fit, each from top to bottom. The last strip, and a strip's last
// block, may overlap the one before. Reads whole quads even where there are fewer rows.
template <class T, int kColumns = kWidestMove / sizeof(T)>
void transpose_strips(const Move& move, const T* from, T* to) {
  if (move.width < kColumns) {
    if constexpr (kColumns > 4) return transpose_strips<T, kColumns / 2>(move, from, to);
    return move_elements(move, from, to);
  }
  const int64_t rows = move.rows, stride = move.from_column, pitch = move.to_row;
  const int64_t columns = move.columns, width = move.width;
  for (int64_t next = 0; next < width; next += kColumns) {
    const int64_t first = std::min(next, width - kColumns);
    const auto block = [&](int64_t row, int64_t height,
                           int64_t valid) __attribute__((always_inline)) {
      transpose_block<T, kColumns>(from + first * stride + row, stride, to + row * pitch + first,
                                   pitch, height, valid);
    };
    const auto strip = [&](int64_t valid) __attribute__((always_inline)) {
      const int64_t last = rows - kQuad<T>;
      if (last < 0) return block(0, rows, valid);
      for (int64_t row = 0; row < rows; row += kQuad<T>)
        block(std::min(row, last), kQuad<T>, valid);
    };
    first + kColumns <= columns ? strip(kColumns) : strip(columns - first);
  }
}

template <class T>
void transpose(const Move& move, const T* from, T* to) {
  Move body = move, rest = move;
  if (move.rows < kQuad<T>) {
    body.columns = body.width =
        safe_to_overread(move.columns, move.from_column, kQuad<T> - move.rows);
    rest.columns -= body.columns;
    rest.width -= body.columns;
    transpose_strips(body, from, to);
    move_elements(rest, from + body.columns * move.from_column, to + body.columns);
  } else if (move.width < 4 && move.to_row == move.width && move.rows > kQuad<T>) {
    // Narrow rows that lie end to end, as an image's colours do, are written four columns wide:
    // each row overwrites the surplus of the one before.
    body.width = 4;
    body.rows -= 1;
    rest.rows = 1;
    transpose_strips(body, from, to);
    move_elements(rest, from + body.rows, to + body.rows * move.to_row);
  } else {
    transpose_strips(move, from, to);
  }
}

template <class T, void kLoop(const Move&, const T*, T*)>
void untyped(const Move& move, const void* from, void* to) {
  kLoop(move, static_cast<const T*>(from), static_cast<T*>(to));
}

template <class T>
MoveFunction choose(const Move& move) {
  if (move.to_column == 1 && (move.from_column == 1 || move.columns == 0))
    return untyped<T, copy<T>>;
  if (move.to_column == 1 && move.from_row == 1 && move.width > 1) return untyped<T, transpose<T>>;
  return untyped<T, move_elements<T>>;
}

}  // namespace

MoveFunction choose_move(const Move& move, int64_t element_bytes) {
  switch (element_bytes) {
    case 1:
      return choose<uint8_t>(move);
    case 2:
      return choose<uint16_t>(move);
    case 4:
      return choose<uint32_t>(move);
    default:
      return choose<uint64_t>(move);
  }
}

}  // namespace primlib
