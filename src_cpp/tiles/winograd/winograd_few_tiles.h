// The 36 products for a handful of tiles, for which storing the filters' spectra would take longer
// than the products. Here those are made and used in registers, a row of positions at a time. That
// needs 32 vectors of a strip each.
#pragma once

#include "tiles/prefetch.h"
#include "tiles/winograd/winograd_tiles.h"

namespace primlib::winograd {

constexpr int kFewTiles = 4;

// `multiply_patches` for up to kFewTiles tiles, and one strip of filters as they are.
void multiply_few_tiles(const TileBlock& block, Spectra patches, const FilterRows& filters,
                        int64_t depth, float* sums, bool accumulate, const Upcoming& upcoming);

// `multiply_gradients` and `interpolate_filters` in one, for a strip of each side.
uint64_t sum_few_gradients(const TileBlock& block, const float* patches, int64_t rows,
                           const float* gradients, int64_t columns, const FilterRows& to);

}  // namespace primlib::winograd
