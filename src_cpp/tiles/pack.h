// Copies a block of any type and strides into the layout in which the contraction reads B fastest.
#pragma once

#include <cstdint>

#include "tiles/convert.h"

namespace primlib {

// to[(j / kPanel * rows + i) * kPanel + j % kPanel] = from(i, j), which is the contraction's packed
// B with b_panel_stride = rows * kPanel. The last panel's spare columns are left as they were.
void pack_panels(DataType type, const View& from, int64_t rows, int64_t columns, float* to);

}  // namespace primlib
