// Softmax down columns of f32, split around the reduction so that a long axis can be
// measured in pieces.
#pragma once

#include "tiles/softmax_formulas.h"
#include "tiles/strands.h"

namespace primlib {

// The statistics are arrays of `strands.statistics()` floats, rounded up to whole vectors.
struct SoftmaxOperands {
  Floats x, y, out;  // `out` may be exactly x or y.
  float *shift, *sum;
};

// Finds the shift and the sum of terms. A plain softmax leaves its terms in `out`.
void measure_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands);

// Completes `out`, once the sums have become factors.
void finish_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands);

}  // namespace primlib
