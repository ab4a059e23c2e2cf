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

// One direction's part of a user's tensor. One that is not given reads as 0 and takes no writes.
template <class T>
struct Tensor {
  using Type = T;
  T* first;
  Layout layout;

  __device__ bool is_given() const { return layout.is_given; }

  __device__ Index offset(int i, int j, int k) const {
    return i * layout.strides[0] + j * layout.strides[1] + k * layout.strides[2];
  }

  // The values at (any, j, k).
  __device__ Tensor line(int j, int k = 0) const { return {first + offset(0, j, k), layout}; }

  // To convert it later lets the load run ahead.
  __device__ T fetch(bool is_wanted, int i, int j = 0, int k = 0) const {
    return is_wanted && is_given() ? first[offset(i, j, k)] : T{};
  }

  __device__ real get(bool is_wanted, int i, int j = 0, int k = 0) const {
    return convert<real>(fetch(is_wanted, i, j, k));
  }

  __device__ void set(bool is_wanted, real value, int i, int j = 0, int k = 0) const {
    if (is_wanted && is_given()) first[offset(i, j, k)] = convert<T>(value);
  }
};

// The same for a matrix of our own, with rows kPitch apart; 0 if it is not given. A step's latency
// is mostly that of its instructions, and these addresses take few.
template <int kPitch>
struct Rows {
  using Type = real;
  static constexpr bool kIsGiven = kPitch > 0;
  real* first;
  Layout layout;

  __device__ real* at(int row, int column = 0) const {
    return first + Index(row) * kPitch + column;
  }

  __device__ real get(bool is_wanted, int row, int column, int further = 0) const {
    return kIsGiven && is_wanted ? at(row, column)[further] : 0;
  }

  __device__ void set(bool is_wanted, real value, int row, int column, int further = 0) const {
    if (kIsGiven && is_wanted) at(row, column)[further] = value;
  }
};

struct Tensors {
#define TENSOR(slot, Kind, name) Kind name;
  TENSORS
#undef TENSOR
};

__device__ inline Tensors tensors_of(const Arguments& arguments, const Buffers& buffers,
                                     int direction) {
#define TENSOR(slot, Kind, name)                                                     \
  {static_cast<Kind::Type*>(buffers.starts[slot]) + arguments.layouts[slot].offset + \
       direction * arguments.layouts[slot].direction_stride,                         \
   arguments.layouts[slot]},
  return {TENSORS};
#undef TENSOR
}

// One sequence in one direction. Its rank is its place in order of falling length.
struct Sequence {
  const int* first_rows;
  int steps, batch, rank, n, length;
  bool is_reversed;

  __device__ Sequence(const Arguments& arguments, const Tensors& tensors, int direction, int rank)
      : first_rows(tensors.first_rows.first),
        steps(arguments.steps),
        batch(arguments.batch),
        rank(rank),
        n(kIsRagged ? tensors.ranking.first[rank] : rank),
        length(kIsRagged ? tensors.seq_lengths.first[n] : steps),
        is_reversed(direction || arguments.is_reversed) {}

  __device__ bool runs(int step) const { return step < length; }

  // Also the step of a time.
  __device__ int time(int step) const {
    return is_reversed && runs(step) ? length - 1 - step : step;
  }

  // The steps that do not run have the rest of the rows, from the last, and put zeros there.
  __device__ int tape_row(int step) const {
    if (!kIsRagged) return step * batch + rank;
    return first_rows[step] + rank + (runs(step) ? 0 : (steps - 1 - step) * batch);
  }
};
