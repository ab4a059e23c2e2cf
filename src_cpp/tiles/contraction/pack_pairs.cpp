#include "tiles/contraction/pack_pairs.h"

#include <algorithm>

namespace primlib {
namespace {

// Rows of a row-major b that are read side by side.
constexpr int64_t kStreams = 8;

// Lines of bf16 values that run along the depth, or across it. Beyond their ends are zeros.
struct Lines {
  const BFloat16* data;
  int64_t stride, count, length;

  // A pair in each lane: the values of one line from `first` on.
  PRIMLIB_INLINE Vec along(int64_t line, int64_t first) const {
    const BFloat16* from = data + line * stride + first;
    const int64_t left = length - first;
    if (left >= 2 * kLanes) return load_as<Vec>(from);
    const Vec whole = load_first(reinterpret_cast<const float*>(from), left / 2);
    const Bits last = Bits{} + (left % 2 ? load_as<uint16_t>(from + left - 1) : 0u);
    return Vec(lane_indices() == int(left / 2) ? last : Bits(whole));
  }

  // The same from two lines, each of which gives half of every pair.
  PRIMLIB_INLINE Vec across(int64_t line, int64_t first) const {
    const BFloat16* even = data + line * stride + first;
    const int64_t left = length - first;
    const auto read = [left](const BFloat16* from) __attribute__((always_inline)) {
      return Bits(left >= kLanes ? load(from) : load_first(from, left));
    };
    return Vec(read(even) >> 16 | (line + 1 < count ? read(even + stride) : Bits{}));
  }
};

// Stores the first `rows` rows of the transpose of the vectors `read(i)`, for each i below `count`.
template <class Read>
PRIMLIB_INLINE void store_transposed(int64_t count, Read read, int64_t rows, float* to,
                                     int64_t to_stride) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = i < count ? read(i) : Vec{};
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i < rows) store(to + i * to_stride, square[i]);
  }
}

void pack_columns(const Lines columns, float* to) {
  const int64_t pairs = divide_up(columns.length, 2);
  for (int64_t j = 0; j < columns.count; j += kLanes) {
    float* panel = to + j / kPanel * pairs * kPanel + j % kPanel;
    for (int64_t pair = 0; pair < pairs; pair += kLanes) {
      const auto read = [&](int i) { return columns.along(j + i, 2 * pair); };
      store_transposed(columns.count - j, read, pairs - pair, panel + pair * kPanel, kPanel);
    }
  }
}

void pack_rows(const Lines rows, int64_t panel_stride, float* to) {
  const int64_t pairs = divide_up(rows.count, 2);
  const int64_t band = panel_stride == kPanel ? kStreams : rows.count;
  for (int64_t first = 0; first < rows.count; first += band) {
    for (int64_t j = 0; j < rows.length; j += kPanel) {
      const Lines panel{rows.data + j / kPanel * panel_stride, rows.stride, rows.count,
                        std::min<int64_t>(kPanel, rows.length - j)};
      for (int64_t k = first; k < std::min(rows.count, first + band); k += 2) {
        float* target = to + j * pairs + k / 2 * kPanel;
        for (int64_t i = 0; i < panel.length; i += kLanes) store(target + i, panel.across(k, i));
      }
    }
  }
}

}  // namespace

void pack_left_pairs(const View& a, int64_t rows, int64_t depth, float* to, int64_t to_stride) {
  const auto* data = static_cast<const BFloat16*>(a.data);
  if (a.column_stride == 1) {
    const Lines lines{data, a.row_stride, rows, depth};
    for (int64_t row = 0; row < rows; ++row, to += to_stride) {
      for (int64_t k = 0; k < depth; k += 2 * kLanes) store(to + k / 2, lines.along(row, k));
    }
    return;
  }
  const Lines lines{data, a.column_stride, depth, rows};
  for (int64_t k = 0; k < depth; k += 2 * kLanes) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      const auto read = [&](int i) { return lines.across(k + 2 * i, row); };
      store_transposed(divide_up(depth - k, 2), read, rows - row, to + row * to_stride + k / 2,
                       to_stride);
    }
  }
}

void pack_right_pairs(const Weights& b, int64_t depth, int64_t columns, float* to) {
  const auto* data = static_cast<const BFloat16*>(b.view.data);
  if (b.view.column_stride != 1) {
    return pack_columns({data, b.view.column_stride, columns, depth}, to);
  }
  pack_rows({data, b.view.row_stride, depth, columns}, b.panel_stride ? b.panel_stride : kPanel,
            to);
}

}  // namespace primlib
