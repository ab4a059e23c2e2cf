// The softmax formulas on f32 strands, split around the reduction so that a long axis can be
// measured in pieces.
#pragma once

#include <string_view>

#include "tiles/strands.h"

namespace primlib {

enum class SoftmaxPass { forward, forward_inf_as_zero, log_forward, backward, log_backward };

SoftmaxPass softmax_pass(std::string_view name);

inline bool leaves_terms(SoftmaxPass pass) {
  return pass == SoftmaxPass::forward || pass == SoftmaxPass::forward_inf_as_zero;
}

// x is src, or dst in a backward pass, where y is diff_dst. The statistics are arrays of
// `strands.statistics()` floats, rounded up to whole vectors.
struct SoftmaxOperands {
  Floats x, y, out;
  float *shift, *sum;
};

// Forward, `shift` becomes the maximum and `sum` the sum of e^(x - shift), and a plain softmax
// leaves those terms in `out`. Backward, `sum` becomes the sum of x * y, or of y, and `shift` zero.
void measure_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands);

// Completes `out` from the statistics of the whole axis, and spoils `sum`. If the strands are only
// a piece of the axis, `own_shift` is the shift that was measured on them; otherwise it is null.
void finish_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands,
                    const float* own_shift);

}  // namespace primlib
