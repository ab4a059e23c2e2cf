// results[r] = the sum of gradients[entry] * factors[partners[entry]] over the entries of list r,
// and if kHasTotals, totals[r] = the sum of their gradients. The host defines their types.
//
// List r runs from starts[r] to starts[r + 1], in `order` if kIsOrdered. A team takes kColumns
// fragments of kLanes features from one result, and its kGroup members share out the entries.
#include "group.cuh"
#include "nest.cuh"
#include "selection.cuh"

static_assert(kRows == kLanes + 1, "a thread holds a fragment and a total");

struct Arguments {
  Index lists, features;
  Divisor teams_per_list;
  Rows factors, results;
};

struct Buffers {
  const int *starts, *order, *partners;
  const Gradient* gradients;
  const Factor* factors;
  Result* results;
  Total* totals;
};

// A thread adds this many entries in `real` before they join its totals, so that no sum drifts.
constexpr int kRun = 64;

extern "C" __global__ void __launch_bounds__(kThreads)
    selection_sums(const Arguments arguments, const Buffers buffers) {
  const Index team = thread_index() / kTeam, list = arguments.teams_per_list.quotient(team);
  const Index piece = team - list * arguments.teams_per_list.value;
  const Index feature = (piece * kColumns + threadIdx.x % kColumns) * kLanes;
  const int member = threadIdx.x / kColumns % kGroup;
  const bool has_list = list < arguments.lists, has_features = feature < arguments.features;
  const Index begin = has_list ? buffers.starts[list] : 0;
  const Index end = has_list ? buffers.starts[list + 1] : 0;

  double totals[kRows] = {};
  for (Index start = begin + member; start < end; start += kRun * kGroup) {
    const int length = least(end - start, kRun * kGroup);
    real sums[kRows] = {};
#pragma unroll 4
    for (int at = 0; at < length; at += kGroup) {
      const Index entry = kIsOrdered ? buffers.order[start + at] : start + at;
      const real gradient = convert<real>(buffers.gradients[entry]);
      const Factor* row = arguments.factors.row(buffers.factors, buffers.partners[entry]);
      Fragment<Factor, kLanes> factor = {};
      if (has_features) factor = whole_fragment<kLanes>(row + feature);
#pragma unroll
      for (int i = 0; i < kLanes; ++i) sums[i] += gradient * convert<real>(factor.get(i));
      sums[kLanes] += gradient;
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) totals[i] += sums[i];
  }
  real merged[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) merged[i] = totals[i];
  merge_group(merged, [](real a, real b) { return a + b; });
  if (!has_list || member > 0) return;

  if (kHasTotals && feature == 0) buffers.totals[list] = convert<Total>(merged[kLanes]);
  if (has_features) {
    Fragment<Result, kLanes> result;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) result.set(i, convert<Result>(merged[i]));
    result.store<true>(arguments.results.row(buffers.results, list) + feature, 1, 0, kLanes);
  }
}
