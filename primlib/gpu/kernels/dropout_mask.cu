// Draws a row-major dropout mask of 0 and 1. The host defines kThreads, kWidth and kRowLength.
#include "dropout.cuh"
#include "types.cuh"

static_assert(kRowLength % kWidth == 0, "a fragment lies in one row");

struct Arguments {
  Index size, least_kept;
};

struct Buffers {
  const unsigned* seed;
  unsigned char* mask;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    dropout_mask(const Arguments arguments, const Buffers buffers) {
  const Index first = (Index(blockIdx.x) * kThreads + threadIdx.x) * kWidth;
  const Index left = arguments.size - first;
  if (left <= 0) return;
  const Draws draws(*buffers.seed, 0, first / kRowLength, arguments.least_kept);
  Fragment<unsigned char, kWidth> kept = {};
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) kept.set(lane, draws.keeps(first % kRowLength + lane));
  kept.store<true>(buffers.mask + first, 1, 0, left < kWidth ? left : kWidth);
}
