#include "tiles/softmax_passes.h"

#include "tiles/sweep.h"

namespace primlib {

void measure_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands) {
  const SweepOperands to_sum{operands, operands.sum};
  with_formula(pass, [&]<class Formula>(Formula) {
    const auto term = [](const SoftmaxValues& v) { return Formula::term(v); };
    if constexpr (Formula::kShifts) {
      constexpr int kActions = (Formula::kLeavesTerms ? kStore : 0) | kPrefetchX | kPrefetchOut;
      sweep<MaxReduction>(strands, {operands, operands.shift},
                          [](const SoftmaxValues& v) { return v.x; });
      sweep<SumReduction, kActions>(strands, to_sum, term);
    } else {
      std::fill_n(operands.shift, strands.statistics(), 0.0f);
      sweep<SumReduction>(strands, to_sum, term);
    }
  });
}

void finish_softmax(SoftmaxPass pass, const Strands& strands, const SoftmaxOperands& operands) {
  SweepOperands to_out{operands, nullptr};
  if (leaves_terms(pass)) to_out.x = to_out.out;
  with_formula(pass, [&]<class Formula>(Formula) {
    // Prefetches go where the arithmetic is.
    constexpr bool kIsSlow = std::is_same_v<Formula, LogGradientFormula>;
    constexpr int kActions = kStore | (kIsSlow ? kPrefetchX | kPrefetchY | kPrefetchOut : 0);
    sweep<NoReduction, kActions>(strands, to_out,
                                 [](const SoftmaxValues& v) { return Formula::result(v); });
  });
}

}  // namespace primlib
