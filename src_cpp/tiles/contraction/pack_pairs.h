// Copies bf16 values so that neighbours along the depth share the place of one f32, as a `Pair`.
// An odd depth ends with a zero. Each source needs contiguous rows or columns.
#pragma once

#include "tiles/contraction/contraction.h"

namespace primlib {

// Row i of the left factor goes to `to + i * to_stride`, in whole vectors.
void pack_left_pairs(const View& a, int64_t rows, int64_t depth, float* to, int64_t to_stride);

// The right factor goes into whole panels, one after another.
void pack_right_pairs(const Weights& b, int64_t depth, int64_t columns, float* to);

}  // namespace primlib
