// The 36 products of a block of tiles, one at each position of its spectra.
//
// They are too short for the contraction's tile to pay for starting them, and their rows lie a
// constant apart, which leaves the registers to address twelve.
#pragma once

#include <array>

#include "base/scratch.h"
#include "tiles/prefetch.h"
#include "tiles/winograd/winograd_parts.h"

namespace primlib::winograd {

// The products leave the memory idle, so they take turns to fetch these. Any may be empty.
using Streams = std::array<Upcoming, 3>;

// Columns are rounded up to whole vectors. An element's bits do not depend on the other rows.
struct Products {
  Spectra patches, right, sums;
  std::span<const Part> parts;  // Those stacked in `patches`.
  int64_t channels, columns;    // Of each of those, and of the other two.
  Streams streams;
};

// sums (+)= patches * filters, with a row of sums for each tile. The sums may lie where the
// patches do, one position earlier.
void multiply_patches(const TileBlock& block, const Products& products, bool accumulate);

// sums = transposed patches * gradients, with a row of sums for each of at most kStrip channels.
void multiply_gradients(const TileBlock& block, const Products& products);

// The columns from `first` on that are multiplied together: about `width`, and at most kChunk. A
// last strip does not stay alone if it can be helped, as it would load a value for each product.
inline Range band_from(int64_t first, int64_t end, int64_t width) {
  const int64_t left = end - first;
  if (left <= std::min(width + kStrip, kChunk)) return {first, end};
  return {first, first + (left <= width + kStrip ? width / 2 : width)};
}

// Room for spectra. Each product goes through all of their pages, so many lie on a huge one.
inline Scratch<float> spectra_scratch(int64_t count) {
  constexpr int64_t kMany = 64, kHugePage = (2 << 20) / sizeof(float);
  return Scratch<float>(count < kMany ? count * kSpectrum : std::max(count * kSpectrum, kHugePage));
}

}  // namespace primlib::winograd
