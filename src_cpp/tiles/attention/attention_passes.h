// The softmax of attention and its gradient, on scores that are in cache.
#pragma once

#include "simd/math.h"
#include "tiles/attention/attention_panel.h"

namespace primlib {

// Nothing is subtracted from a row of -inf, so that its weights are 0 and not NaN.
PRIMLIB_INLINE Vec shift_for(Vec peak) { return peak == -kInfinity ? Vec{} : peak; }
PRIMLIB_INLINE Vec reciprocal_or_zero(Vec sum) { return sum == 0.0f ? Vec{} : 1.0f / sum; }

// The subtraction comes first, since a mask near the lowest float would overflow in base 2.
PRIMLIB_INLINE Vec weight_of(Vec score, Vec shift) { return exp2_normal((score - shift) * kLog2E); }

// For each row of a panel: its highest score so far, and the sum of its weights under that.
struct Statistics {
  alignas(sizeof(Vec)) float peaks[kPanelRows], sums[kPanelRows];
};

// Turns a block's scores into weights under the new peaks, and brings the statistics up to date.
// `decays` get the factors that do so for earlier sums.
void weigh_online(const Panel& panel, const KeyBlock& block, float* scores, Statistics& statistics,
                  float* decays);

// `statistics` has a line of final peaks, and one of sums. Scores become weights that sum to 1, and
// the gradients of the weights those of the scores. `means` has each row's sum of weight times
// gradient.
void weigh_backward(const Panel& panel, const KeyBlock& block, float* scores, float* gradients,
                    const float* statistics, const float* means);

// Turns the contiguous scores of one row into weights under their peak. `scores` must have room for
// whole vectors.
struct RowStatistics {
  float peak, sum;
};
RowStatistics weigh_row(float* scores, int64_t count);

}  // namespace primlib
