#include "tiles/attention/attention_passes.h"

#include <algorithm>

#include "simd/across.h"

namespace primlib {
namespace {

constexpr int kChains = 4;

// Calls `function(place, chain)` for `count` places that are `stride` apart.
template <class Function>
PRIMLIB_INLINE void in_chains(float* place, int64_t stride, int64_t count, Function function) {
  for (; count >= kChains; count -= kChains, place += kChains * stride) {
    unrolled<kChains>([&](int chain) { function(place + chain * stride, chain); });
  }
  for (; count > 0; --count, place += stride) function(place, 0);
}

// Passes over NaN, which shows in the weights instead.
PRIMLIB_INLINE Vec peak_of(float* scores, int64_t stride, int64_t count, Vec least) {
  Vec peaks[kChains] = {least, least, least, least};
  in_chains(scores, stride, count,
            [&](float* at, int chain) { peaks[chain] = max(load(at), peaks[chain]); });
  return max(max(peaks[0], peaks[1]), max(peaks[2], peaks[3]));
}

// Gives the sum of the weights.
PRIMLIB_INLINE Vec weigh(float* scores, int64_t stride, int64_t count, Vec shift) {
  Vec sums[kChains] = {};
  in_chains(scores, stride, count, [&](float* at, int chain) {
    const Vec weight = weight_of(load(at), shift);
    store(at, weight);
    sums[chain] += weight;
  });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace

void weigh_online(const Panel& panel, const KeyBlock& block, float* scores, Statistics& statistics,
                  float* decays) {
  for (int lane = 0; lane < panel.lanes().end; lane += kLanes) {
    const int64_t keys = panel.seen(lane + kLanes - 1, block);
    const Vec old_peak = load(statistics.peaks + lane);
    const Vec peak = peak_of(scores + lane, kPanelRows, keys, old_peak);
    const Vec shift = shift_for(peak), decay = weight_of(old_peak, shift);
    const Vec sum = weigh(scores + lane, kPanelRows, keys, shift);
    store(statistics.peaks + lane, peak);
    store(statistics.sums + lane, fma(load(statistics.sums + lane), decay, sum));
    store(decays + lane, decay);
  }
}

void weigh_backward(const Panel& panel, const KeyBlock& block, float* scores, float* gradients,
                    const float* statistics, const float* means) {
  for (int lane = 0; lane < panel.lanes().end; lane += kLanes) {
    const int64_t keys = panel.scored(lane, block);
    const Vec shift = load(statistics + lane), mean = load(means + lane);
    const Vec share = reciprocal_or_zero(load(statistics + kPanelRows + lane));
    in_chains(scores + lane, kPanelRows, keys, [&](float* at, int) {
      const Vec weight = weight_of(load(at), shift) * share;
      float* gradient = gradients + (at - scores);
      store(at, weight);
      store(gradient, weight * (load(gradient) - mean));
    });
  }
}

RowStatistics weigh_row(float* scores, int64_t count) {
  const int64_t vectors = divide_up(count, kLanes);
  std::fill(scores + count, scores + vectors * kLanes, -kInfinity);
  const Vec peaks = peak_of(scores, kLanes, vectors, splat(-kInfinity));
  const Vec peak = across_lanes(peaks, [](Vec a, Vec b) { return max(a, b); });
  return {peak[0], sum_of_lanes(weigh(scores, kLanes, vectors, shift_for(peak)))};
}

}  // namespace primlib
