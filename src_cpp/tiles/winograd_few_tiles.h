// The 36 products for a handful of tiles, for which storing transformed filters would take longer
// than multiplying by them. Here they are made and used in registers.
#pragma once

#include "tiles/prefetch.h"
#include "tiles/winograd_tiles.h"

namespace primlib::winograd {

constexpr int kFewTiles = 4;

// Their sums at a row of positions leave registers to spare only where there are 32.
constexpr bool kHasFewTiles = kRegisters > kFewTiles* kPoints;

// sums (+)= patches * filters, for a block of up to kFewTiles tiles kChunk apart. The bits are
// those that `evaluate_filters` and `contract` give.
void multiply_few_tiles(const TileBlock& block, const Spectrum& patches, const FilterRows& filters,
                        int64_t depth, int64_t columns, const Spectrum& sums, bool accumulate,
                        const Upcoming& upcoming);

}  // namespace primlib::winograd
