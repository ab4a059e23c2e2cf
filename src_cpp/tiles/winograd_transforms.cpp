#include "tiles/winograd_transforms.h"

#include <algorithm>

namespace primlib::winograd {
namespace {

// Keeps the compiler from holding dozens of addresses, which it would have to spill.
template <class T>
PRIMLIB_INLINE void step(T*& pointer, int64_t stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

template <size_t kCount>
PRIMLIB_INLINE Line<kCount> load_line(const float*& from, int64_t stride) {
  Line<kCount> line;
#pragma GCC unroll 6
  for (Vec& value : line) {
    value = load(from);
    step(from, stride);
  }
  return line;
}

template <size_t kCount>
PRIMLIB_INLINE void store_line(float*& to, int64_t stride, const Line<kCount>& line) {
#pragma GCC unroll 6
  for (const Vec& value : line) {
    store(to, value);
    step(to, stride);
  }
}

template <size_t kRows, size_t kColumns>
PRIMLIB_INLINE Line<kRows> column_of(const Line<kColumns> (&rows)[kRows], int column) {
  Line<kRows> line;
#pragma GCC unroll 6
  for (size_t row = 0; row < kRows; ++row) line[row] = rows[row][column];
  return line;
}

// Column x of a patch, which starts at `top`; moves that on to the next.
template <size_t kCount, bool kIsWhole>
PRIMLIB_INLINE Line<kCount> load_column(const Patch& patch, int x, const float*& top) {
  const float* from = top;
  step(top, patch.pixel_stride);
  if (kIsWhole) return load_line<kCount>(from, patch.row_stride);
  Line<kCount> line = {};
  if (!(patch.columns >> x & 1)) return line;
  unrolled<kCount>([&](int y) {
    if (patch.rows >> y & 1) line[y] = load(from + y * patch.row_stride);
  });
  return line;
}

template <size_t kCount, bool kIsWhole>
PRIMLIB_INLINE void evaluate_square(Patch square, int64_t channels, Spectrum to) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    const float* top = square.data + c;
    Line<kPoints> columns[kCount];
#pragma GCC unroll 4
    for (size_t x = 0; x < kCount; ++x)
      columns[x] = evaluate(load_column<kCount, kIsWhole>(square, x, top));
    float* next = to.at(c);
#pragma GCC unroll 6
    for (int y = 0; y < kPoints; ++y) {
      store_line(next, to.position_stride, evaluate(column_of(columns, y)));
    }
  }
}

// The results' columns, each still a line of six points.
template <size_t kCount>
PRIMLIB_INLINE void interpolate_rows(const float* from, int64_t stride,
                                     Line<kCount> (&rows)[kPoints]) {
#pragma GCC unroll 6
  for (auto& row : rows) row = interpolate<kCount>(load_line<kPoints>(from, stride));
}

template <bool kIsWhole>
PRIMLIB_INLINE void spread_square(Patch patch, int64_t channels, Spectrum to, Peaks& peaks) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    const float* top = patch.data + c;
    Line<kPoints> columns[kPoints];
    Vec whole = peaks.whole;
#pragma GCC unroll 6
    for (int x = 0; x < kPoints; ++x) {
      const Line<kPoints> d = load_column<kPoints, kIsWhole>(patch, x, top);
      const Vec edges = max_magnitude(max_magnitude(d[0], d[1]), max_magnitude(d[4], d[5]));
      whole = max(whole, max_magnitude(edges, max_magnitude(d[2], d[3])));
      if (x == 2 || x == 3) {
        peaks.central[0][x - 2] = max_magnitude(peaks.central[0][x - 2], d[2]);
        peaks.central[1][x - 2] = max_magnitude(peaks.central[1][x - 2], d[3]);
      }
      columns[x] = spread(d);
    }
    peaks.whole = whole;
    float* next = to.at(c);
#pragma GCC unroll 6
    for (int y = 0; y < kPoints; ++y) {
      store_line(next, to.position_stride, spread(column_of(columns, y)));
    }
  }
}

}  // namespace

void spread_patch(const Patch& patch, int64_t channels, const Spectrum& to, Peaks& peaks) {
  if (patch.is_whole(kPoints)) return spread_square<true>(patch, channels, to, peaks);
  spread_square<false>(patch, channels, to, peaks);
}

void evaluate_tile(const Patch& tile, int64_t channels, const Spectrum& to) {
  if (tile.is_whole(kTile)) return evaluate_square<kTile, true>(tile, channels, to);
  evaluate_square<kTile, false>(tile, channels, to);
}

void evaluate_filters(const FilterRows& filters, int64_t count, int64_t channels,
                      const Spectrum& spectrum) {
  Patch taps{filters.first, bits_of(filters.taps.rows), bits_of(filters.taps.columns)};
  const int64_t stride = filters.stride;
  for (Spectrum to = spectrum; count > 0; --count, taps.data += stride, to.data += kChunk) {
    taps.is_whole(kTaps) ? evaluate_square<kTaps, true>(taps, channels, to)
                         : evaluate_square<kTaps, false>(taps, channels, to);
  }
}

bool interpolate_tile(const Spectrum& spectrum, int64_t channels, int rows, int columns,
                      Finish finish, const Square& pixels) {
  const Spectrum from = spectrum;
  const Square to = pixels;
  const Vec lowest = splat(finish.rectifies ? 0 : -kInfinity);
  // A sum that overflows raises a false alarm, which costs only time.
  Vec total = {};
  for (int64_t c = 0; c < channels; c += kLanes) {
    Line<kTile> halfway[kPoints];
    interpolate_rows(from.at(c), from.position_stride, halfway);
    const int lanes = std::min<int64_t>(kLanes, channels - c);
    const Vec bias = finish.bias ? load_first(finish.bias + c, lanes) : Vec{};
    Vec sum = {};
#pragma GCC unroll 4
    for (int x = 0; x < kTile; ++x) {
      Line<kTile> y = interpolate<kTile>(column_of(halfway, x));
      const Vec upper = y[0] + y[1] + y[2];
      if (x < kTile - 1 || columns == kTile) sum += rows == kTile ? upper + y[3] : upper;
#pragma GCC unroll 4
      for (Vec& value : y) value = max(lowest, value + bias);
      float* next = to.at(0, x) + c;
      store_line(next, to.row_stride, y);
    }
    total += first_lanes(lanes) ? sum : Vec{};
  }
  return is_finite(total);
}

uint64_t interpolate_filters(const Spectrum& spectrum, int64_t count, int64_t channels,
                             const float* earlier, const FilterRows& filters) {
  Spectrum from = spectrum;
  auto [to, stride, _] = filters;
  uint64_t not_finite = 0;
  for (int64_t row = 0; row < count; ++row, from.data += kChunk, to.data += stride) {
    Vec total = {};
    for (int64_t c = 0; c < channels; c += kLanes) {
      Line<kTaps> halfway[kPoints];
      interpolate_rows(from.at(c), from.position_stride, halfway);
      Vec sum = {};
#pragma GCC unroll 3
      for (int x = 0; x < kTaps; ++x) {
        Line<kTaps> taps = interpolate<kTaps>(column_of(halfway, x));
        if (earlier) {
          const float* column = earlier + row * kFilterRow + x * kChunk + c;
          unrolled<kTaps>([&](int y) { taps[y] += load(column + y * kTaps * kChunk); });
        }
        sum += taps[0] + taps[1] + taps[2];
        float* next = to.at(0, x) + c;
        store_line(next, to.row_stride, taps);
      }
      total += first_lanes(channels - c) ? sum : Vec{};
    }
    not_finite |= uint64_t{!is_finite(total)} << row;
  }
  return not_finite;
}

}  // namespace primlib::winograd
