// Products with too few columns for the main tile, which has one value of a in all lanes. Here
// each group of lanes holds several values along the depth, and is summed at the end.
//
// Both factors are f32, both tables of rows are given, and the job's depth and strides are not
// used. Sums go through c after each kLongestChain terms. `correlate_in_groups` is the gradient of
// the weights that `contract_in_groups` takes as b; it writes at most one panel, in the same
// layout.
#pragma once

#include <span>

#include "tiles/contraction/contraction.h"

namespace primlib {

// For many groups of `span` channels each, a power of two below kLanes; 1 is depthwise. b lies in
// panels of `span` rows. With g the first column of the group that holds column j:
//
//   c(i, j)    (+)= sum over the terms, and over k < span, of a(i, g + k) * b(j - g, g + k)
//   c(i, k, j) (+)= sum over the terms of a(i, j) * b(g + k)
void contract_in_groups(const Contraction& job, std::span<const Term> terms, int span);
void correlate_in_groups(const Contraction& job, std::span<const Term> terms, int span);

// For a `width` of kLanes and up to 4 columns, or of 4 and up to kLanes columns. With a width of 4,
// b is padded to kLanes columns or to half as many.
//
//   c(i, j) (+)= sum over the terms, and over k < width, of a(i, k) * b[j * width + k]
void contract_narrow(const Contraction& job, std::span<const Term> terms, int width);

}  // namespace primlib
