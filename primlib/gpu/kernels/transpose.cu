// Applies the formula where the first input is contiguous along another loop than the output. That
// input passes through a tile in shared memory, so that both sides make whole memory transactions.
//
// The host defines kLoops, kThreads, and the tile: kOutputSide x kInputSide elements.
#include "operands.cuh"

struct Arguments {
  Nest<kLoops, kOperands> tiles;  // loop 0 runs along the output, loop 1 along the input
  Index output_size, input_size;
  Offsets output_steps, input_steps;
  Constants constants;
};

constexpr int kPerThread = kOutputSide * kInputSide / kThreads;
constexpr int kPitch = kInputSide + 1;  // odd, so that a column touches every bank

extern "C" __global__ void __launch_bounds__(kThreads)
    transpose(const Arguments arguments, const Buffers buffers) {
  using Source = Operand<1>::Type;
  Source* tile = static_cast<Source*>(shared_memory());
  const auto place = arguments.tiles.locate(blockIdx.x);
  const int rows = at_most(arguments.output_size - place.counters[0] * kOutputSide, kOutputSide);
  const int columns = at_most(arguments.input_size - place.counters[1] * kInputSide, kInputSide);
  const auto offsets = [&](int row, int column) {
    return place.offsets.plus(row, arguments.output_steps).plus(column, arguments.input_steps);
  };

  Source loaded[kPerThread] = {};
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int index = i * kThreads + threadIdx.x;
    const int row = index / kInputSide, column = index % kInputSide;
    if (row < rows && column < columns) loaded[i] = *element<1>(buffers, offsets(row, column));
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int index = i * kThreads + threadIdx.x;
    tile[index / kInputSide * kPitch + index % kInputSide] = loaded[i];
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int index = i * kThreads + threadIdx.x;
    const int row = index % kOutputSide, column = index / kOutputSide;
    if (row >= rows || column >= columns) continue;
    const Offsets at = offsets(row, column);
    Inputs<2> others;
    others.load(buffers, at, {}, 0, 1);
    real in[kOperands];
    in[0] = convert<real>(tile[row * kPitch + column]);
    others.read(0, in);
    *element<0>(buffers, at) = convert<Operand<0>::Type>(compute(real(), in, arguments.constants));
  }
}
