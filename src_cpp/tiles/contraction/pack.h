// Copies a block of any type and strides into the layout in which the contraction reads B fastest.
#pragma once

#include <cstdint>

#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

// What to fetch before a block is read; nothing unless its rows or its columns are contiguous.
Upcoming memory_of(DataType type, const View& view, int64_t rows, int64_t columns);

// to[(j / kPanel * rows + i) * kPanel + j % kPanel] = from(i, j), which is the contraction's packed
// B with b_panel_stride = rows * kPanel. The last panel's spare columns are left as they were.
void pack_panels(DataType type, const View& from, int64_t rows, int64_t columns, float* to);

}  // namespace primlib
