// Winograd's transforms in two dimensions, on squares of pixels whose channels are contiguous.
// Counts of channels are rounded up to whole vectors.
#pragma once

#include <cstdint>

#include "base/thread_pool.h"
#include "tiles/winograd_points.h"

namespace primlib::winograd {

constexpr int kPositions = kPoints * kPoints;

// Channels that go through a transform, or through one chain of sums, together. The transforms
// amplify the rounding of a chain, so it is half as long as the contraction's own.
constexpr int64_t kChunk = 64;

// A copy of filters lies as [row][tap][kChunk].
constexpr int64_t kFilterRow = kTaps * kTaps * kChunk;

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

// A square of which some pixels may be padding: those count as zeros, and are never read.
struct Patch : Square {
  unsigned rows, columns;  // A bit for each that is not padding.

  PRIMLIB_INLINE bool has(int y, int x) const { return rows >> y & columns >> x & 1; }
  bool is_whole(int size) const { return (rows & columns) + 1 == 1u << size; }
};

// Bit i is set if i is in the range.
inline unsigned bits_of(Range range) { return (1u << range.end) - (1u << range.begin); }

// The taps of a 3 x 3 filter that exist. The others count as zeros, and are never touched.
struct Taps {
  Range rows{0, kTaps}, columns{0, kTaps};

  bool is_whole() const { return rows.size() == kTaps && columns.size() == kTaps; }

  // The first tap alone has to do with the point 0, and the last alone with that at infinity.
  bool need(int position) const {
    const auto needs = [](Range taps, int point) {
      return (point > 0 || taps.begin == 0) && (point < kPoints - 1 || taps.end == kTaps);
    };
    return needs(rows, position / kPoints) && needs(columns, position % kPoints);
  }

  template <class Function>
  PRIMLIB_INLINE void for_each(Function function) const {
    for (int y = rows.begin; y < rows.end; ++y) {
      for (int x = columns.begin; x < columns.end; ++x) function(y, x);
    }
  }
};

// Rows of 3 x 3 filters, whose channels are the columns of a matrix.
struct FilterRows {
  Square first;
  int64_t stride;
  Taps taps = {};
};

inline FilterRows filter_copy(float* data) { return {{data, kTaps * kChunk, kChunk}, kFilterRow}; }

// Channels that fill a cache line.
constexpr int64_t kStrip = 16;

// Channel c at position p of the 36 is at(c)[p * position_stride].
struct Spectrum {
  float* data;
  int64_t position_stride;
  int64_t strip_stride = kStrip;

  PRIMLIB_INLINE float* at(uint64_t c) const {
    return data + c / kStrip * strip_stride + c % kStrip;
  }
};

// The position stride for matrices of `rows` x kChunk. A spare line puts each in other cache sets.
constexpr int64_t matrix_stride(int64_t rows) { return rows * kChunk + 16; }

// The largest magnitudes in each lane: of a whole patch, and of its four central pixels. Every
// window of 3 x 3 holds one of those.
struct Peaks {
  Vec whole = {};
  Vec central[2][2] = {};
};

// From a patch of 6 x 6 source pixels. Raises `peaks`.
void spread_patch(const Patch& patch, int64_t channels, const Spectrum& to, Peaks& peaks);

// From a tile of 4 x 4 gradients.
void evaluate_tile(const Patch& tile, int64_t channels, const Spectrum& to);

// From `count` rows of filters, to spectra kChunk apart.
void evaluate_filters(const FilterRows& filters, int64_t count, int64_t channels,
                      const Spectrum& to);

// What is done to results while they are in registers, as in the contraction.
struct Finish {
  const float* bias;
  bool rectifies;
};

// To a tile of 4 x 4 results. Returns whether the first `rows` x `columns` are finite in exactly
// `channels`; where either is below 4, what its point at infinity holds does not matter to them.
bool interpolate_tile(const Spectrum& from, int64_t channels, int rows, int columns, Finish finish,
                      const Square& to);

// From spectra kChunk apart to `count` rows of filters, adding a copy of `earlier` ones if given.
// Returns a bit for each row that is not finite.
uint64_t interpolate_filters(const Spectrum& from, int64_t count, int64_t channels,
                             const float* earlier, const FilterRows& to);

PRIMLIB_INLINE bool is_finite(Vec v) { return sum_of_lanes(v - v) == 0; }

}  // namespace primlib::winograd
