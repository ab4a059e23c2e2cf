// Each thread sums one fragment of a convolution's result. Operand 2 is the weights.
#include "taps.cuh"

struct Arguments {
  Nest<kLoops, kOperands + 3> threads;
  Window window;
  Nest<kSumLoops, 5> sum;  // the channels and taps that are not unrolled
  Constants constants;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    convolve(const Arguments arguments, const Buffers buffers) {
  if (thread_index() >= arguments.threads.count) return;
  const Window& window = arguments.window;
  const auto [first, lanes, _] = window.start(arguments.threads);

  real sums[kWidth] = {};
#pragma unroll 1
  for (Index term = 0; term < arguments.sum.count; ++term) {
    const Cursor start = first.moved<2>(arguments.sum.locate(term).offsets);
#pragma unroll
    for (const Move& tap : window.taps) {
      const Cursor at = start.moved<2>(tap);
      add_products(sums, window.load<1>(buffers, at, lanes), window.load<2>(buffers, at, lanes));
    }
  }

  Inputs<3> others;
  others.load(buffers, first.offsets, window.steps, 0, lanes);
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    real in[kOperands];
    others.read(lane, in);
    sums[lane] = compute(sums[lane], in, arguments.constants);
  }
  store_output(sums, buffers, first.offsets, window.steps, 0, lanes);
}
