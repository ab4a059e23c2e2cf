// Winograd's transforms in two dimensions, on squares of pixels whose channels are contiguous.
// Counts of channels are rounded up to whole vectors.
#pragma once

#include <cstdint>

#include "tiles/winograd_points.h"

namespace primlib::winograd {

constexpr int kPositions = kPoints * kPoints;

// Channels that go through a transform, or through one chain of sums, together. The transforms
// amplify the rounding of a chain, so it is half as long as the contraction's own.
constexpr int64_t kChunk = 64;

// How far the largest magnitude in a tile may exceed that in a window which is computed from it.
// At 32, data that is equal in all channels had errors of up to six times the bound.
constexpr float kContrast = 8;

// Channel c of pixel (y, x) is data[y * row_stride + x * pixel_stride + c].
struct Square {
  float* data;
  int64_t row_stride, pixel_stride;

  PRIMLIB_INLINE float* at(int64_t y, int64_t x) const {
    return data + y * row_stride + x * pixel_stride;
  }
};

// Channel c at position p of the 36 is data[p * position_stride + c].
struct Spectrum {
  float* data;
  int64_t position_stride;
};

// The position stride for matrices of `rows` x kChunk. A spare line puts each in other cache sets.
constexpr int64_t matrix_stride(int64_t rows) { return rows * kChunk + 16; }

// The largest magnitudes in each lane: of a whole patch, and of its four central pixels. Every
// window holds one of those.
struct Peaks {
  Vec whole = {};
  Vec central[2][2] = {};
};

// From a patch of 6 x 6 source pixels. Raises `peaks`.
void spread_patch(const Square& patch, int64_t channels, const Spectrum& to, Peaks& peaks);

// From a tile of 4 x 4 gradients.
void evaluate_tile(const Square& tile, int64_t channels, const Spectrum& to);

// One row of six positions, from `count` filters of 3 x 3 that lie `stride` apart. Their spectra
// lie kChunk apart.
void evaluate_filters(int row, const Square& first, int64_t stride, int64_t count, int64_t channels,
                      const Spectrum& to);

// To a tile of 4 x 4 results. Returns whether the first `rows` x `columns` are finite in exactly
// `channels`; where either is below 4, what its point at infinity holds does not matter to them.
bool interpolate_tile(const Spectrum& from, int64_t channels, int rows, int columns,
                      const Square& to);

// To `count` filters of 3 x 3, which lie as [filter][tap][kChunk], from spectra kChunk apart.
void interpolate_filters(const Spectrum& from, int64_t count, int64_t channels, bool accumulate,
                         float* to);

PRIMLIB_INLINE bool is_finite(Vec v) { return sum_of_lanes(v - v) == 0; }

}  // namespace primlib::winograd
