// Applies the formula to the product of each entry of some rows, and writes 0 past the last entry.
//
// A group of kGroup lanes multiplies the entry's two rows, kLanes features to a load. If kIsDense,
// the whole product of those rows has been made, in the place of src, and one thread picks from it.
// The host also defines the types Src and Weights.
#include "group.cuh"
#include "operands.cuh"
#include "selection.cuh"

struct Arguments {
  Index first_row, end_row, rows, capacity, features;
  Rows src, weights;
  Offsets origin, per_entry, per_column;
  Constants constants;
};

// A lane adds this many features in `real` before they join its total, so that no sum drifts.
constexpr int kRun = 16 * kLanes;

__device__ inline real lane_product(const Src* src, const Weights* weights, Index features) {
  double total = 0;
  for (Index start = threadIdx.x % kGroup * kLanes; start < features; start += kRun * kGroup) {
    const int length = least(features - start, kRun * kGroup);
    real sum = 0;
#pragma unroll 4
    for (int at = 0; at < length; at += kLanes * kGroup) {
      const auto left = whole_fragment<kLanes>(src + start + at);
      const auto right = whole_fragment<kLanes>(weights + start + at);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        sum += convert<real>(left.get(lane)) * convert<real>(right.get(lane));
      }
    }
    total += sum;
  }
  return total;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    selection_dots(const Arguments arguments, const Buffers buffers) {
  const auto* offsets = static_cast<const int*>(buffers.start[kOperands]);
  const auto* indices = static_cast<const int*>(buffers.start[kOperands + 1]);
  const auto* row_of = static_cast<const int*>(buffers.start[kOperands + 2]);
  const auto* src = static_cast<const Src*>(buffers.start[kOperands + 3]);
  const auto* weights = static_cast<const Weights*>(buffers.start[kOperands + 4]);
  const Index begin = arguments.first_row ? offsets[arguments.first_row] : 0;
  const Index used = offsets[arguments.end_row];
  const Index end = arguments.end_row == arguments.rows ? arguments.capacity : used;

  // A whole block makes the same number of turns, since lanes meet in each.
  for (Index first = begin + Index(blockIdx.x) * (kThreads / kGroup); first < end;
       first += thread_count() / kGroup) {
    const Index entry = first + threadIdx.x / kGroup;
    const bool is_used = entry < used, writes = entry < end && threadIdx.x % kGroup == 0;
    const int column = is_used ? indices[entry] : 0;
    const Offsets at =
        arguments.origin.plus(entry, arguments.per_entry).plus(column, arguments.per_column);
    Inputs<> inputs;
    inputs.load(buffers, at, at, 0, is_used && writes);
    real product[] = {0};
    if (is_used) {
      const Src* row = arguments.src.row(src, row_of[entry] - arguments.first_row);
      product[0] =
          kIsDense ? convert<real>(row[column])
                   : lane_product(row, arguments.weights.row(weights, column), arguments.features);
    }
    merge_group(product, [](real a, real b) { return a + b; });
    real in[kOperands];
    inputs.read(0, in);
    const real result[] = {is_used ? compute(product[0], in, arguments.constants) : 0};
    store_output(result, buffers, at, at, 0, writes);
  }
}
