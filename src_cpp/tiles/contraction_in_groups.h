// Products in groups of fewer channels than a vector holds: a depthwise convolution has a `span` of
// 1. Each lane of a vector of a is another channel, where the main tile has one value in all lanes.
//
// The span is a power of two below kLanes, and divides the columns. Both factors are f32, both
// tables of rows are given, and the depth and the strides of the job are not used. Sums go through
// c after each kLongestChain terms. Below, g(j) is the first column of the group that holds j.
#pragma once

#include <span>

#include "tiles/contraction.h"

namespace primlib {

// c(i, j) (+)= sum over the terms, and over k < span, of a(i, g(j) + k) * b(j - g(j), g(j) + k),
// where b lies in panels of `span` rows.
void contract_in_groups(const Contraction& job, std::span<const Term> terms, int span);

// The gradient of those weights, for at most one panel: each row of c is `span` rows of kPanel.
// c(i, k, j) (+)= sum over the terms of a(i, j) * b(g(j) + k).
void correlate_in_groups(const Contraction& job, std::span<const Term> terms, int span);

// The same tile for at most kFewColumns columns, where a group is a whole vector of the depth.
// c(i, j) (+)= sum over the terms, and over k < kLanes, of a(i, k) * b[j * kLanes + k].
constexpr int kFewColumns = 4;
void contract_in_lanes(const Contraction& job, std::span<const Term> terms);

}  // namespace primlib
