#include "tiles/softmax_passes.h"

#include "simd/math.h"
#include "tiles/sweep.h"

namespace primlib {
namespace {

using V = const SweepValues&;

PRIMLIB_INLINE Vec term(Vec x) { return exp2_normal(x * kLog2E); }

constexpr auto shifted_term = [](V v) { return term(v.x - v.a); };

}  // namespace

SoftmaxPass softmax_pass(std::string_view name) {
  if (name == "softmax") return SoftmaxPass::forward;
  if (name == "softmax_inf_as_zero") return SoftmaxPass::forward_inf_as_zero;
  if (name == "logsoftmax") return SoftmaxPass::log_forward;
  return name == "logsoftmax_backward" ? SoftmaxPass::log_backward : SoftmaxPass::backward;
}

void measure_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands) {
  const auto& [x, y, out, shift, sum] = operands;
  const SweepOperands to_sum{x, y, out, shift, shift, sum};
  if (pass == SoftmaxPass::backward || pass == SoftmaxPass::log_backward) {
    std::fill_n(shift, strands.statistics(), 0.0f);
  }
  if (pass == SoftmaxPass::backward) {
    return sweep<SumReduction>(strands, to_sum, [](V v) { return v.x * v.y; });
  }
  if (pass == SoftmaxPass::log_backward) {
    return sweep<SumReduction>(strands, to_sum, [](V v) { return v.y; });
  }
  sweep<MaxReduction>(strands, {x, y, out, shift, shift, shift}, [](V v) { return v.x; });
  if (pass == SoftmaxPass::log_forward) {
    sweep<SumReduction, kPrefetchX | kPrefetchOut>(strands, to_sum, shifted_term);
  } else {
    sweep<SumReduction, kStore | kPrefetchX | kPrefetchOut>(strands, to_sum, shifted_term);
  }
}

void finish_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands,
                    const float* own_shift) {
  const auto& [x, y, out, shift, sum] = operands;
  const SweepOperands to_out{x, y, out, shift, sum, nullptr};
  const int64_t statistics = strands.statistics();
  switch (pass) {
    case SoftmaxPass::backward:
      return sweep<NoReduction, kStore>(strands, to_out, [](V v) { return v.x * (v.y - v.b); });
    case SoftmaxPass::log_backward:
      return sweep<NoReduction, kStore | kPrefetchX | kPrefetchY | kPrefetchOut>(
          strands, to_out, [](V v) { return fma(exp_normal(min(splat(89.0f), v.x)), -v.b, v.y); });
    case SoftmaxPass::log_forward:
      for (int64_t i = 0; i < statistics; i += kLanes) store(sum + i, log(load(sum + i)));
      return sweep<NoReduction, kStore>(strands, to_out, [](V v) { return (v.x - v.a) - v.b; });
    default:
      // Only a row of -inf sums to 0; its terms are 0, and an infinite factor makes them NaN.
      const Vec least = splat(pass == SoftmaxPass::forward_inf_as_zero ? 0.5f : 0.0f);
      for (int64_t i = 0; i < statistics; i += kLanes) {
        const Vec share = own_shift ? term(load(own_shift + i) - load(shift + i)) : splat(1.0f);
        store(sum + i, share / max(least, load(sum + i)));
      }
      return sweep<NoReduction, kStore>(strands, {out, y, out, shift, sum, nullptr},
                                        [](V v) { return v.x * v.b; });
  }
}

}  // namespace primlib
