// Converts bytes to f32 while it moves them between layouts that share only short runs.
#pragma once

#include "tiles/convert.h"
#include "tiles/move.h"

namespace primlib {

// Rows are runs of 8 or 16 on both sides, and lie end to end in `to`. `type` is s8 or u8.
void widen_bytes(DataType type, const Move& move, const void* from, void* to);

}  // namespace primlib
