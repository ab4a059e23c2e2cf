// The 36 products for a handful of tiles, for which storing transformed filters would take longer
// than multiplying by them. Here they are made and used in registers.
#pragma once

#include "tiles/prefetch.h"
#include "tiles/winograd_tiles.h"

namespace primlib::winograd {

constexpr int kFewTiles = 4;

// `multiply_patches` for up to kFewTiles tiles, and one strip of filters as they are.
void multiply_few_tiles(const TileBlock& block, Spectra patches, const FilterRows& filters,
                        int64_t depth, float* sums, bool accumulate, const Upcoming& upcoming);

}  // namespace primlib::winograd
