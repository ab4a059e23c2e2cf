// Winograd's transforms in two dimensions, on squares of pixels whose channels are contiguous.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/thread_pool.h"
#include "simd/across.h"
#include "tiles/winograd/winograd_points.h"

namespace primlib::winograd {

constexpr int kPositions = kPoints * kPoints;

// Channels that go through a transform, or through one chain of sums, together. The transforms
// amplify the rounding of a chain, so it is half as long as the contraction's own.
constexpr int64_t kChunk = 64;

// Channels that fill a cache line. Filters are read and written a strip of columns at a time.
constexpr int64_t kStrip = 16;

// A copy of such a strip lies as [row][tap][kStrip].
constexpr int64_t kFilterRow = kTaps * kTaps * kStrip;

// How far the largest magnitude in a tile may exceed that in a window which is computed from it.
// Constant filters on steps of 5 and 8, equal in all channels, gave errors of 0.7 and 1.2 times the
// bound. In ResNets, under 1 % of the tiles have more than 6.
constexpr float kContrast = 6;

// Channel c of pixel (y, x) is data[y * row_stride + x * pixel_stride + c].
struct Square {
  float* data;
  int64_t row_stride, pixel_stride;

  PRIMLIB_INLINE int64_t offset(int64_t y, int64_t x) const {
    return y * row_stride + x * pixel_stride;
  }
  PRIMLIB_INLINE float* at(int64_t y, int64_t x) const { return data + offset(y, x); }
  Square from(int64_t x) const { return {at(0, x), row_stride, pixel_stride}; }
};

// A square of which some pixels may be missing: those count as zeros, and are never touched.
struct Patch : Square {
  unsigned rows, columns;  // A bit for each that is there.

  PRIMLIB_INLINE bool has(int y, int x) const { return rows >> y & columns >> x & 1; }
  bool is_whole(int size) const { return (rows & columns) + 1 == 1u << size; }
};

// Bit i is set if i is in the range.
inline unsigned bits_of(Range range) { return (1u << range.end) - (1u << range.begin); }

// The taps of a 3 x 3 filter that exist. The others count as zeros, and are never touched.
struct Taps {
  Range rows{0, kTaps}, columns{0, kTaps};

  bool is_whole() const { return rows.size() == kTaps && columns.size() == kTaps; }

  bool meet_samples() const { return rows.size() > 1 && columns.size() > 1; }

  // The first tap alone has to do with the point 0, and the last alone with that at infinity.
  bool need(int y, int x) const {
    const auto needs = [](Range taps, int point) {
      return (point > 0 || taps.begin == 0) && (point < kPoints - 1 || taps.end == kTaps);
    };
    return needs(rows, y) && needs(columns, x);
  }

  template <class Function>
  PRIMLIB_INLINE void for_each(Function function) const {
    for (int y = rows.begin; y < rows.end; ++y) {
      for (int x = columns.begin; x < columns.end; ++x) function(y, x);
    }
  }
};

// Rows of 3 x 3 filters, whose kStrip channels are columns of a matrix.
struct FilterRows {
  Square first;
  int64_t stride;
  Taps taps = {};
};

inline FilterRows filter_copy(float* data) { return {{data, kTaps * kStrip, kStrip}, kFilterRow}; }

// The 36 positions of one strip, and a spare line that spreads the rows over all sets of a cache.
constexpr int64_t kSpectrum = (kPositions + 1) * kStrip;

// A matrix of spectra, as [strip of channels][row][position][kStrip]. Each transform thus reads or
// writes one run of memory, and the rows of a product lie a constant apart.
struct Spectra {
  float* data;
  int64_t strip_stride;

  PRIMLIB_INLINE float* at(int64_t row, uint64_t channel, int position = 0) const {
    return data + channel / kStrip * strip_stride + row * kSpectrum + position * kStrip +
           channel % kStrip;
  }
  // `channel` starts a strip.
  PRIMLIB_INLINE Spectra from(int64_t row, int64_t channel, int position = 0) const {
    return {at(row, channel, position), strip_stride};
  }
};

// A vector of which only `lanes`, if that is fewer than all, may be read.
PRIMLIB_INLINE Vec load_lanes(const float* from, int64_t lanes) {
  if (kLanes < kStrip && lanes >= kLanes) return load(from);  // Their masks are not free.
  return load_first(from, std::min<int64_t>(lanes, kLanes));
}

// The largest magnitudes in each lane: of a whole patch, and of the pixels in its rows and columns
// 1 and 3. The first of those is in the windows of results 0 and 1, and the second in the others,
// as long as the filter has its first two taps.
struct Peaks {
  Vec whole = {};
  Vec samples[2][2] = {};
};

// From a patch of 6 x 6 source pixels. Raises `peaks`, the samples only in the first `sampled`
// channels.
void spread_patch(const Patch& patch, int64_t channels, int64_t sampled, Spectra to, Peaks& peaks);

// From a tile of 4 x 4 gradients.
void evaluate_tile(const Patch& tile, int64_t channels, Spectra to);

// From `count` rows of filters to a strip of spectra.
void evaluate_filters(const FilterRows& filters, int64_t count, float* to);

// What is done to results while they are in registers, as in the contraction.
struct Finish {
  const float* bias;
  bool rectifies;
};

// To a tile of 4 x 4 results, which do not depend on the points that only missing ones need.
// Returns a bit for each strip that is not finite.
unsigned interpolate_tile(Spectra from, int64_t channels, Finish finish, const Patch& to);

// From a strip of spectra to `count` rows of filters, with zeros after their `channels`. Adds a
// copy of `earlier` ones if given. Returns a bit for each row that is not finite.
uint64_t interpolate_filters(const float* from, int64_t count, int64_t channels,
                             const float* earlier, const FilterRows& to);

// The end of that for one vector of a row, whose rows of positions are `halfway`. The taps lie
// from `to` on, with the strides of `layout`. Returns their sum.
PRIMLIB_INLINE Vec finish_filter(const Line<kTaps> (&halfway)[kPoints], const float* earlier,
                                 int lanes, float* to, const Square& layout) {
  Vec sum = {};
#pragma GCC unroll 3
  for (int x = 0; x < kTaps; ++x) {
    Line<kTaps> taps = interpolate<kTaps>(column_of(halfway, x));
#pragma GCC unroll 3
    for (int y = 0; y < kTaps; ++y) {
      if (earlier) taps[y] += load(earlier + (y * kTaps + x) * kStrip);
      taps[y] = first_lanes(lanes) ? taps[y] : Vec{};
      store(to + layout.offset(y, x), taps[y]);
    }
    sum += taps[0] + taps[1] + taps[2];
  }
  return sum;
}

// Applied to a sum of results. One that overflows raises a false alarm, which costs only time.
PRIMLIB_INLINE bool is_finite(Vec v, int lanes = kLanes) {
  return !any_lane(first_lanes(lanes) & (v - v != 0));
}

}  // namespace primlib::winograd
