// A pass is the sum of several with at most 3 x 3 taps and no strides, each on its own pixels.
#pragma once

#include <span>

#include "tiles/winograd/winograd_filters.h"
#include "tiles/winograd/winograd_tiles.h"

namespace primlib::winograd {

struct Part {
  Frame src;
  Filters filters;

  explicit Part(const Plan& plan) : src(plan["src"]), filters(plan["filters"]) {}
};

// Transforms the patches of a run, into the rows of their slots, and raises the `peaks` of each.
// Several parts are stacked, as if their channels were those of one: at most kChunk in all. Those
// whose taps meet the samples come first.
void spread_run(std::span<const Part> parts, std::span<const Tile> run, Range channels, Spectra to,
                Peaks* peaks);

}  // namespace primlib::winograd
