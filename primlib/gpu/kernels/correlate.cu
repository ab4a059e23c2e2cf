// Partial sums of the gradient of a convolution's weights. Operand 2 is the gradient of dst.
//
// A thread keeps a fragment of channels for each unrolled tap, and takes every `shares`-th pixel.
#include "taps.cuh"

struct Arguments {
  Nest<kLoops, kOperands + 4> threads;  // the last of its tensors is the thread's first pixel
  Window window;
  Nest<kSumLoops, 5> pixels;
  Index shares;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    correlate(const Arguments arguments, const Buffers buffers) {
  if (thread_index() >= arguments.threads.count) return;
  const Window& window = arguments.window;
  const auto [first, lanes, first_pixel] = window.start(arguments.threads);

  real sums[kTaps][kWidth] = {};
#pragma unroll 1
  for (Index pixel = first_pixel; pixel < arguments.pixels.count; pixel += arguments.shares) {
    const Cursor start = first.moved<2>(arguments.pixels.locate(pixel).offsets);
    const auto gradient = window.load<2>(buffers, start, lanes);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const Cursor at = start.moved<0>(window.taps[tap]);
      add_products(sums[tap], window.load<1>(buffers, at, lanes), gradient);
    }
  }
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    const Offsets at = first.moved<0>(window.taps[tap]).offsets;
    store_output(sums[tap], buffers, at, window.steps, 0, lanes);
  }
}
