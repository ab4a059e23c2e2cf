// The tensors of a kernel that applies a formula. Operand 0 is the output; the rest are inputs.
//
// The host defines the formula, kOperands, kBuffers and kWidth, the lanes of a fragment.
#include "nest.cuh"

using Offsets = PerTensor<kOperands>;

struct Buffers {
  void* start[kBuffers];
};

template <int kIndex>
__device__ inline auto* element(const Buffers& buffers, const Offsets& offsets) {
  return static_cast<typename Operand<kIndex>::Type*>(buffers.start[kIndex]) + offsets.of[kIndex];
}

// A fragment of each input from kIndex on.
template <int kIndex = 1>
struct Inputs {
  Fragment<typename Operand<kIndex>::Type, kWidth> first;
  Inputs<kIndex + 1> rest;

  __device__ void load(const Buffers& buffers, const Offsets& at, const Offsets& steps, int from,
                       int to) {
    first.template load<Operand<kIndex>::kPacked>(element<kIndex>(buffers, at), steps.of[kIndex],
                                                  from, to);
    rest.load(buffers, at, steps, from, to);
  }

  __device__ void read(int lane, real* in) const {
    in[kIndex - 1] = convert<real>(first.get(lane));
    rest.read(lane, in);
  }
};

template <>
struct Inputs<kOperands> {
  __device__ void load(const Buffers&, const Offsets&, const Offsets&, int, int) {}
  __device__ void read(int, real*) const {}
};

__device__ inline void store_output(const real (&values)[kWidth], const Buffers& buffers,
                                    const Offsets& at, const Offsets& steps, int from, int to) {
  Fragment<Operand<0>::Type, kWidth> output;
  output.assign(values);
  output.store<Operand<0>::kPacked>(element<0>(buffers, at), steps.of[0], from, to);
}
