// The parameters of the recurrent kernels. The host lists each kernel's tensors in TENSORS.
#include "types.cuh"

struct Layout {
  Index is_given, offset, direction_stride, strides[3];
};

struct Arguments {
  Index steps, batch, directions, is_reversed;
  Index settings[kSettings];
  Layout layouts[kTensors];
};

struct Buffers {
  void* starts[kTensors];
};

// One direction's part of a tensor, of at most three axes. One that is not given takes no writes.
template <class T>
struct Tensor {
  using Type = T;
  T* first;
  Layout layout;

  __device__ bool is_given() const { return layout.is_given; }

  __device__ Index offset(Index i, Index j, Index k) const {
    return i * layout.strides[0] + j * layout.strides[1] + k * layout.strides[2];
  }

  __device__ T& at(Index i, Index j = 0, Index k = 0) const { return first[offset(i, j, k)]; }

  // Zero unless `is_wanted`. To convert it later lets the load run ahead.
  __device__ T fetch(bool is_wanted, Index i, Index j = 0, Index k = 0) const {
    return is_wanted && is_given() ? at(i, j, k) : T{};
  }

  __device__ real get(bool is_wanted, Index i, Index j = 0, Index k = 0) const {
    return convert<real>(fetch(is_wanted, i, j, k));
  }

  __device__ void set(bool is_wanted, real value, Index i, Index j = 0, Index k = 0) const {
    if (is_wanted && is_given()) at(i, j, k) = convert<T>(value);
  }
};

struct Tensors {
#define TENSOR(slot, Type, name) Tensor<Type> name;
  TENSORS
#undef TENSOR
};

__device__ inline Tensors tensors_of(const Arguments& arguments, const Buffers& buffers,
                                     int direction) {
#define TENSOR(slot, Type, name)                                               \
  {static_cast<Type*>(buffers.starts[slot]) + arguments.layouts[slot].offset + \
       direction * arguments.layouts[slot].direction_stride,                   \
   arguments.layouts[slot]},
  return {TENSORS};
#undef TENSOR
}

// One sequence in one direction. Its rank is its place in order of falling length.
struct Sequence {
  const Arguments& arguments;
  const Tensors& tensors;
  Index rank, n, length;
  bool is_reversed;

  __device__ Sequence(const Arguments& arguments, const Tensors& tensors, int direction, Index rank)
      : arguments(arguments),
        tensors(tensors),
        rank(rank),
        n(is_ragged() ? tensors.ranking.at(rank) : rank),
        length(is_ragged() ? tensors.seq_lengths.at(n) : arguments.steps),
        is_reversed(direction || arguments.is_reversed) {}

  __device__ bool is_ragged() const { return tensors.ranking.is_given(); }
  __device__ bool runs(Index step) const { return step < length; }

  // Also the step of a time.
  __device__ Index time(Index step) const {
    return is_reversed && runs(step) ? length - 1 - step : step;
  }

  // The steps that do not run have the rest of the rows, from the last, and put zeros there.
  __device__ Index tape_row(Index step) const {
    const Index first = is_ragged() ? tensors.first_rows.at(step) : step * arguments.batch;
    return first + rank + (runs(step) ? 0 : (arguments.steps - 1 - step) * arguments.batch);
  }
};
