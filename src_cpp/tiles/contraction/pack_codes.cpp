// From plain layouts of compressed weights to their panels. What pads a panel is arbitrary.
#include <algorithm>

#include "simd/integers.h"
#include "tiles/contraction/compressed.h"

namespace primlib {
namespace {

// A block of codes, in which `stride` bytes lie between the contiguous lines.
struct Codes {
  const uint8_t* data;
  int64_t stride, depth, columns;
  int64_t panel_bytes;
};

// A vector of bytes, or the `left` of them that a line still has.
PRIMLIB_INLINE Bits read_bytes(const uint8_t* from, int64_t left) {
  return left >= int64_t{sizeof(Bits)} ? load_as<Bits>(from) : load_first_bytes<Bits>(from, left);
}

// A slab's rows are read side by side, as streams that the hardware can follow.
void pack_rows_of_bytes(const Codes codes, uint8_t* to) {
  for (int64_t first = 0; first < codes.depth; first += kSlabRows) {
    const int64_t last = std::min(codes.depth, first + kSlabRows);
    for (int64_t column = 0; column < codes.columns; column += kPanel) {
      uint8_t* panel = to + column / kPanel * codes.panel_bytes;
      const int64_t left = codes.columns - column;
      for (int64_t row = first; row < last; ++row) {
        const uint8_t* from = codes.data + row * codes.stride + column;
        left >= kPanel ? std::memcpy(panel + row * kPanel, from, kPanel)
                       : std::memcpy(panel + row * kPanel, from, left);
      }
    }
  }
}

// The lanes of a and b in turn, from their first halves or their second.
template <int kHalf>
PRIMLIB_INLINE Vec zip(Bits a, Bits b) {
  return shuffle(Vec(a), Vec(b),
                 [](int lane) { return kHalf * kLanes / 2 + lane / 2 + lane % 2 * kLanes; });
}

// A byte holds two columns. Those of a slab's even rows fill one word, those of its odd rows
// another, and the two words then exchange nibbles.
void pack_rows_of_nibbles(const Codes codes, uint8_t* to) {
  constexpr uint32_t kLow = 0x0f0f0f0f;
  for (int64_t first = 0; first < codes.depth; first += kSlabRows) {
    const uint8_t* rows[kSlabRows];
    for (int k = 0; k < kSlabRows; ++k) {
      rows[k] = codes.data + std::min(first + k, codes.depth - 1) * codes.stride;
    }
    for (uint64_t column = 0; column < uint64_t(codes.columns); column += 2 * kLanes) {
      const int64_t left = divide_up(codes.columns - column, 2);
      Bits words[2] = {};
      unrolled<kSlabRows>([&](int k) {
        const uint8_t* from = rows[k] + column / 2;
        Bits last;
        if (left < kLanes) {
          last = read_bytes(from, left);
          from = reinterpret_cast<const uint8_t*>(&last);
        }
        words[k % 2] |= Bits(widen(from)) << k / 2 * 8;
      });
      const Bits even = (words[0] & kLow) | (words[1] << 4 & ~kLow);
      const Bits odd = (words[0] >> 4 & kLow) | (words[1] & ~kLow);
      uint8_t* target =
          to + column / kPanel * codes.panel_bytes + first * kPanel / 2 + column % kPanel * 4;
      store_as(target, zip<0>(even, odd));
      store_as(target + sizeof(Vec), zip<1>(even, odd));
    }
  }
}

// From four bytes of a column in each lane, to four rows of a panel.
PRIMLIB_INLINE void store_four_rows(uint8_t* to, Vec words) {
  typedef uint8_t Line __attribute__((vector_size(sizeof(Vec))));
  // x86 moves bytes cheaply only within 16 of them, so whole lanes then move the rest of the way.
  const Vec quads = [&]<int... kByte>(std::integer_sequence<int, kByte...>) {
    return Vec(__builtin_shufflevector(Line(words), Line(words),
                                       (kByte / 16 * 16 + kByte % 4 * 4 + kByte % 16 / 4)...));
  }(std::make_integer_sequence<int, sizeof(Vec)>{});
  const Vec rows =
      shuffle(quads, quads, [](int lane) { return lane % (kLanes / 4) * 4 + lane / (kLanes / 4); });
  unrolled<4>([&](int k) {
    std::memcpy(to + k * kPanel, reinterpret_cast<const uint8_t*>(&rows) + k * kLanes, kLanes);
  });
}

// Transposes squares of 32-bit words, each of which holds kWordRows codes of one column.
template <int kWordRows>
void pack_columns(const Codes codes, uint8_t* to) {
  constexpr int kRowBytes = kPanel * sizeof(uint32_t);
  const int64_t bytes = divide_up(codes.depth * 4, kWordRows);
  for (int64_t column = 0; column < codes.columns; column += kLanes) {
    uint8_t* panel = to + column / kPanel * codes.panel_bytes;
    for (int64_t byte = 0; byte < bytes; byte += sizeof(Vec)) {
      Vec square[kLanes];
      unrolled<kLanes>([&](int j) {
        const int64_t line = std::min(column + j, codes.columns - 1);
        square[j] = Vec(read_bytes(codes.data + line * codes.stride + byte, bytes - byte));
      });
      transpose(square);
      unrolled<kLanes>([&](int i) {
        if (byte + 4 * i >= bytes) return;
        uint8_t* row = panel + (byte / 4 + i) * kRowBytes;
        if constexpr (kWordRows == kSlabRows) return store_as(row + column % kPanel * 4, square[i]);
        store_four_rows(row + column % kPanel, square[i]);
      });
    }
  }
}

}  // namespace

int64_t pack_codes(DataType type, const View& from, int64_t depth, int64_t columns, uint8_t* to) {
  const int64_t panel = divide_up(depth, kSlabRows) * kSlabRows * kPanel;
  const bool by_rows = from.column_stride == 1;
  const Codes codes{static_cast<const uint8_t*>(from.data),
                    code_bytes(type, by_rows ? from.row_stride : from.column_stride), depth,
                    columns, code_bytes(type, panel)};
  if (has_nibbles(type)) {
    by_rows ? pack_rows_of_nibbles(codes, to) : pack_columns<8>(codes, to);
  } else {
    by_rows ? pack_rows_of_bytes(codes, to) : pack_columns<4>(codes, to);
  }
  return panel;
}

}  // namespace primlib
