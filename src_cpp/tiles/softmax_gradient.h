// out = x * (y - sum(x * y)) along rows or down whole columns, in the order of the addresses.
//
// With so little arithmetic only the memory counts, and the hardware fetches a few long streams
// faster than the twelve of a bundle: on Zen 3, up to 2.8 times.
#pragma once

#include "tiles/softmax_passes.h"
#include "tiles/softmax_row_passes.h"

namespace primlib {

// For strands side by side, with room for a statistic in every lane.
void softmax_gradient_of_columns(const Strands& strands, const SoftmaxOperands& operands);

// For one way. A row at a time: on rows of a few vectors or more, a pipeline only crowds the cache.
void softmax_gradient_of_rows(const SoftmaxRows& rows, Outlet& outlet);

}  // namespace primlib
