// Brings the gradient of a layer's input from the order of the tape to that of time, with a warp
// for each step of each sequence.
#include "rnn_tensors.cuh"

extern "C" __global__ void __launch_bounds__(kThreads)
    rnn_unpack(const Arguments arguments, const Buffers buffers) {
  // A layer whose directions read the same input has the sum of both as its gradient.
  const auto& [width, summed] = arguments.settings;
  const Index warp = thread_index() / 32;
  const Index t = warp / arguments.batch, rank = warp % arguments.batch;
  if (t >= arguments.steps) return;
  for (int direction = 0; direction < arguments.directions; direction += summed) {
    const Tensors first = tensors_of(arguments, buffers, direction);
    const Tensors second = tensors_of(arguments, buffers, 1);
    const Sequence one(arguments, first, direction, rank), other(arguments, first, 1, rank);
    const int row = one.tape_row(one.time(t)), other_row = other.tape_row(other.time(t));
    for (int c = threadIdx.x % 32; c < width; c += 32) {
      const real sum = first.diff_src.get(one.runs(t), row, c) +
                       second.diff_src.get(one.runs(t) && summed == 2, other_row, c);
      first.diff_src_layer.set(true, sum, t, one.n, c);
    }
  }
}
