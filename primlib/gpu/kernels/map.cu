// Applies the formula to each element. The host defines kLoops, kThreads and kUnroll.
#include "operands.cuh"

struct Arguments {
  Nest<kLoops, kOperands> fragments;
  Index inner_size;  // of the innermost loop, in elements
  Offsets steps;     // between the lanes of a fragment
  Constants constants;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    map(const Arguments arguments, const Buffers buffers) {
  // All loads come first: an output may be an input, so the compiler cannot move them up itself.
  Inputs<> inputs[kUnroll];
  Offsets offsets[kUnroll];
  int lanes[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const Index index = (Index(blockIdx.x) * kUnroll + i) * kThreads + threadIdx.x;
    const auto place = arguments.fragments.locate(index);
    const Index left = kWidth == 1 ? 1 : arguments.inner_size - place.counters[0] * kWidth;
    lanes[i] = index < arguments.fragments.count ? at_most(left, kWidth) : 0;
    offsets[i] = place.offsets;
    inputs[i].load(buffers, offsets[i], arguments.steps, 0, lanes[i]);
  }
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    real results[kWidth];
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      real in[kOperands];
      inputs[i].read(lane, in);
      results[lane] = compute(real(), in, arguments.constants);
    }
    store_output(results, buffers, offsets[i], arguments.steps, 0, lanes[i]);
  }
}
