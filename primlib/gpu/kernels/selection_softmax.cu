// Softmax over the entries of each row, which a group of kGroup threads shares.
//
// Forward, `values` become `results`, which are 0 past the last entry. If kIsBackward, `values` are
// forward's results, and `results` the gradient before the softmax. The host defines their types.
#include "group.cuh"
#include "selection.cuh"

struct Arguments {
  Index rows, capacity;
};

struct Buffers {
  const int* offsets;
  const Value* values;
  const Gradient* gradients;
  Result* results;
};

// One thread's share of a row. The whole block must call each merge.
struct Share {
  Index first, end;

  template <class T, class Term, class Merge>
  __device__ T merged(T empty, Term term, Merge merge) const {
    T value[] = {empty};
    for (Index entry = first; entry < end; entry += kGroup) value[0] = merge(value[0], term(entry));
    merge_group(value, merge);
    return value[0];
  }

  template <class Term>
  __device__ real sum(Term term) const {
    return merged(0.0, term, [](double a, double b) { return a + b; });
  }

  template <class Term>
  __device__ void store(Result* results, Term term) const {
    for (Index entry = first; entry < end; entry += kGroup) {
      results[entry] = convert<Result>(term(entry));
    }
  }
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
