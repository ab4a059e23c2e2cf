// What keeps Winograd's error local. Its transforms spread the rounding of a tile's largest value
// over all of the tile's results, so results whose own window is far fainter are summed directly.
// So are those that came out not finite: the transforms turn infinities into NaN, and may overflow.
#pragma once

#include <span>

#include "tiles/winograd/winograd_parts.h"

namespace primlib::winograd {

// Of a tile: bit 4 * y + x stands for result (y, x).
using Results = uint16_t;
constexpr Results kAllResults = 0xffff;

// Those whose windows do not reach 1 / kContrast of the largest magnitude in the tile's patches,
// over all `channels`. The `peaks` of the patches nearly always settle it, if a part has 2 x 2
// taps.
Results faint_results(std::span<const Part> parts, int64_t channels, const Tile& tile,
                      const Peaks& peaks);

// Whether some column of a piece has the same filter, not zero, for channel after channel. If the
// data repeats too, each term of a sum rounds the same way, and the transform back magnifies that.
bool repeats(const FilterRows& filters, int64_t channels, int64_t columns);

// What is wanted of a tile: some results in all columns, and all results in some strips.
struct Redone {
  Results results;
  unsigned strips;  // A bit for each.
};

// Sums directly what is `redone` of each tile of a run.
void redo_tiles(std::span<const Part> parts, int64_t channels, Range columns,
                std::span<const Tile> run, const Redone* redone, Finish finish,
                const Square& results);

// For the gradient of the weights, a tap's window is all that it meets of one channel of `src`.
// Returns a bit for each of at most kChunk channels in which a window is too faint.
uint64_t uneven_channels(const Frame& src, const Frame& diff_dst, int64_t images, const Taps& taps,
                         Range channels);

// Sums directly the gradients of those rows of a piece, from `first_row` on, that have a bit set.
void redo_filters(const Frame& src, const Frame& diff_dst, int64_t images, int64_t first_row,
                  uint64_t redone, Range strip, const FilterRows& to);

}  // namespace primlib::winograd
