// Softmax over the entries of each row, which a group of kGroup threads shares.
//
// Forward, `values` become `results`, which are 0 past the last entry. If kIsBackward, `values` are
// forward's results, and `results` the gradient before the softmax. The host defines their types.
#include "selection.cuh"
#include "share.cuh"

struct Arguments {
  Index rows, capacity;
};

struct Buffers {
  const int* offsets;
  const Value* values;
  const Gradient* gradients;
  Result* results;
};

extern "C" __global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    selection_softmax(const Arguments arguments, const Buffers buffers) {
  const Index row = least(thread_index() / kGroup, arguments.rows);
  const Share share{Index(buffers.offsets[row]) + threadIdx.x % kGroup,
                    buffers.offsets[least(row + 1, arguments.rows)]};
  const auto value = [&](Index entry) { return convert<real>(buffers.values[entry]); };
  if constexpr (kIsBackward) {
    const auto gradient = [&](Index entry) { return convert<real>(buffers.gradients[entry]); };
    const real mean = share.sum([&](Index entry) { return value(entry) * gradient(entry); });
    share.store(buffers.results,
                [&](Index entry) { return value(entry) * (gradient(entry) - mean); });
  } else {
    const real lowest = __uint_as_float(0xff800000);
    const real peak = share.merged(lowest, value, [](real a, real b) { return fmax(a, b); });
    const auto power = [&](Index entry) { return exp(value(entry) - peak); };
    const real total = share.sum(power);
    share.store(buffers.results, [&](Index entry) { return power(entry) / total; });
    const Index count = buffers.offsets[arguments.rows];
    for (Index entry = count + thread_index(); entry < arguments.capacity;
         entry += thread_count()) {
      buffers.results[entry] = Result{};
    }
  }
}
