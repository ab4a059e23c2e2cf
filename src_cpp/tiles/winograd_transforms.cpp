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

// Column x of a square of pixels.
template <size_t kCount>
PRIMLIB_INLINE Line<kCount> load_column(const Square& square, const float*& top) {
  const float* from = top;
  step(top, square.pixel_stride);
  return load_line<kCount>(from, square.row_stride);
}

template <int kRow>
void evaluate_filter_row(Square first, int64_t stride, int64_t count, int64_t channels,
                         Spectrum to) {
  for (; count > 0; --count, first.data += stride, to.data += kChunk) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      const float* top = first.data + c;
      Line<kTaps> row;
#pragma GCC unroll 3
      for (Vec& value : row) value = evaluate(load_column<kTaps>(first, top))[kRow];
      float* next = to.data + c;
      store_line(next, to.position_stride, evaluate(row));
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

}  // namespace

void spread_patch(const Square& pixels, int64_t channels, const Spectrum& spectrum, Peaks& peaks) {
  const Square patch = pixels;
  const Spectrum to = spectrum;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const float* top = patch.data + c;
    Line<kPoints> columns[kPoints];
    Vec whole = peaks.whole;
#pragma GCC unroll 6
    for (int x = 0; x < kPoints; ++x) {
      const Line<kPoints> d = load_column<kPoints>(patch, top);
      const Vec edges = max_magnitude(max_magnitude(d[0], d[1]), max_magnitude(d[4], d[5]));
      whole = max(whole, max_magnitude(edges, max_magnitude(d[2], d[3])));
      if (x == 2 || x == 3) {
        peaks.central[0][x - 2] = max_magnitude(peaks.central[0][x - 2], d[2]);
        peaks.central[1][x - 2] = max_magnitude(peaks.central[1][x - 2], d[3]);
      }
      columns[x] = spread(d);
    }
    peaks.whole = whole;
    float* next = to.data + c;
#pragma GCC unroll 6
    for (int y = 0; y < kPoints; ++y) {
      store_line(next, to.position_stride, spread(column_of(columns, y)));
    }
  }
}

void evaluate_tile(const Square& pixels, int64_t channels, const Spectrum& spectrum) {
  const Square tile = pixels;
  const Spectrum to = spectrum;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const float* top = tile.data + c;
    Line<kPoints> columns[kTile];
#pragma GCC unroll 4
    for (auto& column : columns) column = evaluate(load_column<kTile>(tile, top));
    float* next = to.data + c;
#pragma GCC unroll 6
    for (int y = 0; y < kPoints; ++y) {
      store_line(next, to.position_stride, evaluate(column_of(columns, y)));
    }
  }
}

void evaluate_filters(int row, const Square& first, int64_t stride, int64_t count, int64_t channels,
                      const Spectrum& to) {
  static constexpr std::array kRows = {evaluate_filter_row<0>, evaluate_filter_row<1>,
                                       evaluate_filter_row<2>, evaluate_filter_row<3>,
                                       evaluate_filter_row<4>, evaluate_filter_row<5>};
  kRows[row](first, stride, count, channels, to);
}

bool interpolate_tile(const Spectrum& spectrum, int64_t channels, int rows, int columns,
                      const Square& pixels) {
  const Spectrum from = spectrum;
  const Square to = pixels;
  // A sum that overflows raises a false alarm, which costs only time.
  Vec total = {};
  for (int64_t c = 0; c < channels; c += kLanes) {
    Line<kTile> halfway[kPoints];
    interpolate_rows(from.data + c, from.position_stride, halfway);
    Vec sum = {};
#pragma GCC unroll 4
    for (int x = 0; x < kTile; ++x) {
      const Line<kTile> y = interpolate<kTile>(column_of(halfway, x));
      float* next = to.at(0, x) + c;
      store_line(next, to.row_stride, y);
      const Vec upper = y[0] + y[1] + y[2];
      if (x < kTile - 1 || columns == kTile) sum += rows == kTile ? upper + y[3] : upper;
    }
    total += first_lanes(channels - c) ? sum : Vec{};
  }
  return is_finite(total);
}

void interpolate_filters(const Spectrum& spectrum, int64_t count, int64_t channels, bool accumulate,
                         float* to) {
  Spectrum from = spectrum;
  for (; count > 0; --count, from.data += kChunk, to += kTaps * kTaps * kChunk) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Line<kTaps> halfway[kPoints];
      interpolate_rows(from.data + c, from.position_stride, halfway);
#pragma GCC unroll 3
      for (int x = 0; x < kTaps; ++x) {
        const Line<kTaps> taps = interpolate<kTaps>(column_of(halfway, x));
#pragma GCC unroll 3
        for (int y = 0; y < kTaps; ++y) {
          float* tap = to + (y * kTaps + x) * kChunk + c;
          store(tap, accumulate ? load(tap) + taps[y] : taps[y]);
        }
      }
    }
  }
}

}  // namespace primlib::winograd
