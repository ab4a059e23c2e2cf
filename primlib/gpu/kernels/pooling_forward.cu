// A group of kGroup threads reduces the window of one fragment of dst. The host also defines
// kColumns, kNumbersTaps, and Total, the type in which a thread reduces.
#include "pooling.cuh"

constexpr int kRows = kWidth;
#include "group.cuh"

struct Summary {
  Total value = kIsMax ? -Total(__uint_as_float(0x7f800000)) : 0;
  int tap = -1;

  // Of equal maxima the first wins, and of NaNs the last. `next` has the later tap.
  __device__ void take(Total next, int next_tap, bool is_inside) {
    if constexpr (kIsMax) {
      const bool wins = is_inside & ((next > value) | (next != next) | (kNumbersTaps & (tap < 0)));
      value = wins ? next : value;
      if (kNumbersTaps) tap = wins ? next_tap : tap;
    } else {
      value += is_inside ? next : 0;
    }
  }

  __device__ static Summary merge(Summary a, Summary b) {
    Summary first = a.tap <= b.tap ? a : b;
    const Summary last = a.tap <= b.tap ? b : a;
    first.take(last.value, last.tap, true);
    return first;
  }
};

extern "C" __global__ void __launch_bounds__(kThreads)
    pooling_forward(const Arguments arguments, const Buffers buffers) {
  const int member = threadIdx.x / kColumns % kGroup;
  const Count index = Count(blockIdx.x) * (kThreads / kGroup) + threadIdx.x / kTeam * kColumns +
                      threadIdx.x % kColumns;
  const bool has_window = index < Count(arguments.fragments);

  Count plane = has_window ? index : 0, starts[kAxes], strides[kAxes];
  Count origin = take_digit<kIsPlanar>(plane, arguments.inner, false);
  Count stride = kIsPlanar ? 1 : Count(arguments.inner.value);
  real divisor = 1;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = arguments.axes[i];
    const Count window = axis.result.take_digit(plane);
    starts[i] = axis.start_of(window);
    strides[i] = stride;
    stride *= Count(axis.source.value);
    if (!kIsMax) divisor *= axis.counted(window);
  }
  origin += plane * stride;

  Summary summaries[kWidth];
  const Count taps = kKernel ? kBatch : Count(arguments.visits);
  for (Count first = member; first < taps; first += kBatch * kGroup) {
    Fragment<Read, kWidth> fragments[kBatch];
    bool is_inside[kBatch];
#pragma unroll
    for (int visit = 0; visit < kBatch; ++visit) {
      Count tap = first + visit * kGroup, at = origin;
      is_inside[visit] = tap < taps;
      if (!is_inside[visit]) tap = 0;
#pragma unroll
      for (int i = 0; i < kAxes; ++i) {
        const Axis& axis = arguments.axes[i];
        const Count place =
            starts[i] + take_digit<kKernel>(tap, axis.kernel, i + 1 == kAxes) * axis.spacing();
        const bool is_held = place >= 0 && place < Count(axis.source.value);
        is_inside[visit] &= is_held;
        at += (is_held ? place : 0) * strides[i];
      }
      fragments[visit] = fragment_at(buffers.read, at);
    }
#pragma unroll
    for (int visit = 0; visit < kBatch; ++visit) {
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        summaries[lane].take(convert<real>(fragments[visit].get(lane)), first + visit * kGroup,
                             is_inside[visit]);
      }
    }
  }
  if constexpr (kGroup > 1) merge_group(summaries, Summary::merge);
  if (!has_window || member != 0) return;

  const real share = 1 / divisor;
  real values[kWidth];
  TapNumber numbers[kWidth];
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    values[lane] = kIsMax ? summaries[lane].value : summaries[lane].value * share;
    numbers[lane] = summaries[lane].tap < 0 ? 0 : summaries[lane].tap;
  }
  store_at(buffers.written, index, values);
  if constexpr (kNumbersTaps) store_at(buffers.workspace, index, numbers);
}
