// out = x * (y - sum(x * y)) along rows with one way, in the order of the addresses.
//
// With so little arithmetic only the memory counts. Batches of rows would crowd the cache, and
// vectors that straddle cache lines would take up to twice as long.
#pragma once

#include "tiles/softmax/softmax_row_passes.h"

namespace primlib {

// Rows have at least two vectors.
void softmax_gradient_of_rows(const SoftmaxRows& rows, Outlet& outlet);

}  // namespace primlib
