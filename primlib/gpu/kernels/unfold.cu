// Copies the source under each tap into the output, which has an axis for the taps.
#include "taps.cuh"

struct Arguments {
  Nest<kLoops, kOperands + 3> threads;
  Window window;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    unfold(const Arguments arguments, const Buffers buffers) {
  if (thread_index() >= arguments.threads.count) return;
  const Window& window = arguments.window;
  const auto [first, lanes, _] = window.start(arguments.threads);

  Fragment<Operand<1>::Type, kWidth> loaded[kTaps];
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    loaded[tap] = window.load<1>(buffers, first.moved<0>(window.taps[tap]), lanes);
  }
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    real values[kWidth];
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) values[lane] = convert<real>(loaded[tap].get(lane));
    store_output(values, buffers, first.moved<0>(window.taps[tap]).offsets, window.steps, 0, lanes);
  }
}
