// Copies what a layer reads to the tape, or to `prepared` for its product, or to both. It applies
// dropout and quantisation, with a warp for each step of each sequence in each direction.
#include "dropout.cuh"
#include "rnn_quantise.cuh"
#include "rnn_tensors.cuh"

extern "C" __global__ void __launch_bounds__(kThreads)
    rnn_pack(const Arguments arguments, const Buffers buffers) {
  const auto& [width, layer, least_kept, factor_bits] = arguments.settings;
  const Index warp = thread_index() / 32;
  const Index direction = warp % arguments.directions, place = warp / arguments.directions;
  const Index t = place / arguments.batch;
  if (t >= arguments.steps) return;
  const Tensors tensors = tensors_of(arguments, buffers, direction);
  const Sequence sequence(arguments, tensors, direction, place % arguments.batch);
  const int n = sequence.n, row = sequence.tape_row(sequence.time(t));
  const bool drops = tensors.kept.kIsGiven;
  const unsigned seed = tensors.dropout_seed.fetch(drops, 0);
  const Draws draws(seed, layer, t * arguments.batch + n, least_kept);
  const double factor = bits_as<double>(factor_bits);
  const LevelGrid grid(tensors.data_scale, tensors.data_zero_point);
  for (int c = threadIdx.x % 32; c < width; c += 32) {
    const real kept = !drops ? 1 : draws.keeps(c) ? factor : 0;
    const real held = tensors.src_layer.get(sequence.runs(t), t, n, c);
    const real value = grid.steps<decltype(Tensors::src_layer)::Type>(held) * kept;
    tensors.kept.set(true, kept, row, c);
    tensors.src.set(true, value, row, c);
    tensors.prepared.set(true, value, t * arguments.batch + n, c);
  }
  if (kQuantises) quantise_row(tensors.prepared.at(t * arguments.batch + n), width);
}
