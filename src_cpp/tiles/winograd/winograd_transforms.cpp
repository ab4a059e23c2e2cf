#include "tiles/winograd/winograd_transforms.h"

namespace primlib::winograd {
namespace {

// Keeps the compiler from holding dozens of addresses, which it would have to spill.
template <class T>
PRIMLIB_INLINE void step(T*& pointer, int64_t stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

PRIMLIB_INLINE void store_positions(float* spectrum, int y, const Line<kPoints>& line) {
  unrolled<kPoints>([&](int x) { store(spectrum + (y * kPoints + x) * kStrip, line[x]); });
}

// Column x of a patch, which starts at `top`; moves that on to the next. A whole patch has all its
// pixels and lanes.
template <size_t kCount, bool kIsWhole>
PRIMLIB_INLINE Line<kCount> load_column(const Patch& patch, int x, const float*& top,
                                        int64_t lanes) {
  const float* from = top;
  step(top, patch.pixel_stride);
  Line<kCount> line = {};
  if (!kIsWhole && !(patch.columns >> x & 1)) return line;
#pragma GCC unroll 6
  for (size_t y = 0; y < kCount; ++y, step(from, patch.row_stride)) {
    if (kIsWhole) {
      line[y] = load(from);
    } else if (patch.rows >> y & 1) {
      line[y] = load_lanes(from, lanes);
    }
  }
  return line;
}

// Calls `function(first channel, std::bool_constant<is whole>)` for each vector of a patch.
template <class Function>
PRIMLIB_INLINE void for_each_vector(bool is_whole, int64_t channels, Function function) {
  int64_t c = 0;
  if (is_whole) {
    for (; c + kLanes <= channels; c += kLanes) function(c, std::true_type{});
  }
  for (; c < channels; c += kLanes) function(c, std::false_type{});
}

template <size_t kCount, bool kIsWhole>
PRIMLIB_INLINE void evaluate_vector(const Patch& square, const float* top, int64_t lanes,
                                    float* to) {
  Line<kPoints> columns[kCount];
#pragma GCC unroll 4
  for (size_t x = 0; x < kCount; ++x) {
    columns[x] = evaluate(load_column<kCount, kIsWhole>(square, x, top, lanes));
  }
#pragma GCC unroll 6
  for (int y = 0; y < kPoints; ++y) store_positions(to, y, evaluate(column_of(columns, y)));
}

template <bool kIsWhole>
PRIMLIB_INLINE void spread_vector(const Patch& patch, const float* top, int64_t lanes,
                                  Ints is_sampled, float* to, Peaks& peaks) {
  Line<kPoints> columns[kPoints];
  Vec whole = peaks.whole;
#pragma GCC unroll 6
  for (int x = 0; x < kPoints; ++x) {
    const Line<kPoints> d = load_column<kPoints, kIsWhole>(patch, x, top, lanes);
    const Vec edges = max_magnitude(max_magnitude(d[0], d[1]), max_magnitude(d[4], d[5]));
    whole = max(whole, max_magnitude(edges, max_magnitude(d[2], d[3])));
    if (x == 1 || x == 3) {
      Vec &upper = peaks.samples[0][x / 2], &lower = peaks.samples[1][x / 2];
      upper = is_sampled ? max_magnitude(upper, d[1]) : upper;
      lower = is_sampled ? max_magnitude(lower, d[3]) : lower;
    }
    columns[x] = spread(d);
  }
  peaks.whole = whole;
#pragma GCC unroll 6
  for (int y = 0; y < kPoints; ++y) store_positions(to, y, spread(column_of(columns, y)));
}

// The results' columns, each still a line of six points.
template <size_t kCount>
PRIMLIB_INLINE void interpolate_rows(const float* spectrum, Line<kCount> (&rows)[kPoints]) {
#pragma GCC unroll 6
  for (int y = 0; y < kPoints; ++y) {
    Line<kPoints> line;
    unrolled<kPoints>([&](int x) { line[x] = load(spectrum + (y * kPoints + x) * kStrip); });
    rows[y] = interpolate<kCount>(line);
  }
}

// Returns whether the results are finite.
template <bool kIsWhole>
PRIMLIB_INLINE bool interpolate_vector(const float* from, Vec bias, Vec lowest, const Patch& tile,
                                       float* top, int lanes) {
  Line<kTile> halfway[kPoints];
  interpolate_rows(from, halfway);
  Vec sums[2] = {};
#pragma GCC unroll 4
  for (int x = 0; x < kTile; ++x, step(top, tile.pixel_stride)) {
    if (!kIsWhole && !(tile.columns >> x & 1)) continue;
    const Line<kTile> results = interpolate<kTile>(column_of(halfway, x));
    float* to = top;
#pragma GCC unroll 4
    for (int y = 0; y < kTile; ++y, step(to, tile.row_stride)) {
      if (!kIsWhole && !(tile.rows >> y & 1)) continue;
      sums[y % 2] += results[y];
      const Vec value = max(lowest, results[y] + bias);
      kIsWhole ? store(to, value) : store_first(to, value, lanes);
    }
  }
  return is_finite(sums[0] + sums[1], kIsWhole ? kLanes : lanes);
}

}  // namespace

// These work on copies of their arguments, which no store can be thought to change.

void spread_patch(const Patch& given, int64_t channels, int64_t sampled, Spectra to, Peaks& peaks) {
  const Patch patch = given;
  for_each_vector(patch.is_whole(kPoints), channels,
                  [&](int64_t c, auto is_whole) __attribute__((always_inline)) {
                    spread_vector<is_whole>(patch, patch.data + c, channels - c,
                                            first_lanes(sampled - c), to.at(0, c), peaks);
                  });
}

void evaluate_tile(const Patch& given, int64_t channels, Spectra to) {
  const Patch tile = given;
  for_each_vector(
      tile.is_whole(kTile), channels, [&](int64_t c, auto is_whole) __attribute__((always_inline)) {
        evaluate_vector<kTile, is_whole>(tile, tile.data + c, channels - c, to.at(0, c));
      });
}

void evaluate_filters(const FilterRows& filters, int64_t count, float* to) {
  Patch taps{filters.first, bits_of(filters.taps.rows), bits_of(filters.taps.columns)};
  for (const int64_t stride = filters.stride; count > 0; --count) {
    for_each_vector(taps.is_whole(kTaps), kStrip,
                    [&](int64_t c, auto is_whole) __attribute__((always_inline)) {
                      evaluate_vector<kTaps, is_whole>(taps, taps.data + c, kLanes, to + c);
                    });
    taps.data += stride;
    to += kSpectrum;
  }
}

unsigned interpolate_tile(Spectra from, int64_t channels, Finish finish, const Patch& given) {
  const Patch tile = given;
  const Vec lowest = splat(finish.rectifies ? 0 : -kInfinity);
  unsigned not_finite = 0;
  for_each_vector(tile.is_whole(kTile), channels,
                  [&](int64_t c, auto is_whole) __attribute__((always_inline)) {
                    const int lanes = is_whole ? kLanes : std::min<int64_t>(kLanes, channels - c);
                    const Vec bias = finish.bias ? load_lanes(finish.bias + c, lanes) : Vec{};
                    if (!interpolate_vector<is_whole>(from.at(0, c), bias, lowest, tile,
                                                      tile.data + c, lanes)) {
                      not_finite |= 1u << c / kStrip;
                    }
                  });
  return not_finite;
}

uint64_t interpolate_filters(const float* from, int64_t count, int64_t channels,
                             const float* earlier, const FilterRows& filters) {
  auto [to, stride, _] = filters;
  uint64_t not_finite = 0;
  for (int64_t row = 0; row < count; ++row, from += kSpectrum, to.data += stride) {
    Vec sum = {};
    for (int64_t c = 0; c < kStrip; c += kLanes) {
      Line<kTaps> halfway[kPoints];
      interpolate_rows(from + c, halfway);
      const float* addend = earlier ? earlier + row * kFilterRow + c : nullptr;
      sum += finish_filter(halfway, addend, channels - c, to.data + c, to);
    }
    not_finite |= uint64_t{!is_finite(sum)} << row;
  }
  return not_finite;
}

}  // namespace primlib::winograd
