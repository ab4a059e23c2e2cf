// The contraction with a few steps of the depth, a span, side by side in each vector.
//
// A span of a row of a is repeated across a vector, and meets the same span of several columns of
// b. So a is read where it lies, b needs no transposing if it is contiguous along the depth, and
// few columns fill the vectors. Each element ends with a sum over the lanes of its span.
#pragma once

#include "tiles/contraction/contraction.h"

namespace primlib {

// A row of the tile then folds into one vector of results.
constexpr int kSpan = kPanelVectors;

// Needs contiguous rows or columns. `to` has room for whole spans of whole vectors of columns.
void pack_spans(DataType type, const View& from, int64_t depth, int64_t columns, float* to);

// For an a that is contiguous along the depth, and a b from `pack_spans`. It goes through b once
// for every kTileRows rows, so b should fit in the second-level cache.
void contract_by_spans(const Contraction& job);

}  // namespace primlib
