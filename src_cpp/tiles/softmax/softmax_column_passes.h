// Softmax down columns, split around the reduction so that a long axis can be measured in pieces.
//
// Each pass walks a few lines at a time from end to end, and keeps its statistics in L1: memory
// gives long runs much faster than the narrow strips whose statistics would fit the registers.
#pragma once

#include "tiles/convert.h"
#include "tiles/softmax/softmax_formulas.h"

namespace primlib {

// Sheets of lines x width values. The axis runs down the lines, and if it has blocks, also along
// each `group` of neighbouring columns.
struct SoftmaxSheets {
  int64_t count, lines, width;
  int group;      // A power of two.
  int padding;    // The columns at the end of each group that are zeros on the last line.
  DataType type;  // Of x, y and out.
  bool fetches;   // Only from memory: in cache, prefetches cost a third (Zen 5).

  // Every column has its statistics, and every sheet whole vectors of them.
  int64_t pitch() const { return (width + kLanes - 1) & -kLanes; }
  int64_t statistics() const { return count * pitch(); }
};

// An operand on sheets. The same place in the next piece, `ahead` values on, is worth a prefetch.
struct SheetOperand {
  void* data;
  int64_t sheet_stride, line_stride, ahead;

  template <class T>
  PRIMLIB_INLINE T* line(int64_t sheet, int64_t index) const {
    return static_cast<T*>(data) + sheet * sheet_stride + index * line_stride;
  }
};

struct SoftmaxOperands {
  SheetOperand x, y, out;  // `out` may be exactly x or y.
  SheetOperand terms;      // Of a plain softmax, in f32. They may be exactly `out`.
  float *shift, *sum;      // With a spare vector at the end.
};

// Does all of it on sheets that have the whole axis; or nothing, and returns false.
bool try_softmax_in_one_pass(SoftmaxPass pass, const SoftmaxSheets& sheets,
                             const SoftmaxOperands& operands);

// Finds the shift and the sum of terms. A plain softmax keeps its terms.
void measure_softmax(SoftmaxPass pass, const SoftmaxSheets& sheets,
                     const SoftmaxOperands& operands);

// Completes `out`, once the sums have become factors.
void finish_softmax(SoftmaxPass pass, const SoftmaxSheets& sheets, const SoftmaxOperands& operands);

}  // namespace primlib
