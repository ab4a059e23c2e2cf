// Short rows that lie end to end, as long ones. They would waste lanes, and could not be streamed.
//
// Only operands that are broadcast keep such rows apart, so those are written out in L1.
#pragma once

#include "base/function_ref.h"
#include "tiles/stages/epilogue.h"

namespace primlib {

// Takes the views of dst, the source and the operands, and their rows and columns.
using TileFunction = FunctionRef<const View*, int64_t, int64_t>;

// Calls `apply` on tiles that cover the given one. If it `streams`, their rows start cache lines of
// dst, or else are long, wherever that is possible.
void with_joined_rows(const Epilogue& epilogue, const View* views, int64_t rows, int64_t columns,
                      bool streams, TileFunction apply);

}  // namespace primlib
