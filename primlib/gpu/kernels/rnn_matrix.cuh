// A block's slice of a matrix that multiplies a state at each step.
//
// The matrix is (kInputs * input width, kOutputs, output width), and the slice has the columns of
// the block's units. kSplit threads share a column's depth. Each holds kVectors vectors of it, for
// kColumns columns, in registers: for a whole job if kResident, or else for one of kChunks turns.
#include "rnn_mail.cuh"
#include "rnn_quantise.cuh"

// Sums `values` over groups of 2 * kDistance lanes. While a lane has several, it hands over half
// of them at each exchange; calls keep(index, sum) once in the group for each value.
template <int kDistance, int kCount, class Keep>
__device__ inline void sum_over_lanes(const real (&values)[kCount], int first, int end, Keep keep) {
  if constexpr (kDistance == 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first + i < end) keep(first + i, values[i]);
    }
  } else {
    constexpr int kHalf = (kCount + 1) / 2;
    const bool is_upper = threadIdx.x & kDistance;
    real sums[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const real low = values[i], high = i + kHalf < kCount ? values[(i + kHalf) % kCount] : 0;
      sums[i] = (is_upper ? high : low) + from_lane(is_upper ? low : high, kDistance);
    }
    const int middle = first + kHalf < end ? first + kHalf : end;
    sum_over_lanes<kDistance / 2>(sums, is_upper ? middle : first, is_upper ? end : middle, keep);
  }
}

template <int kInputs, int kOutputs, int kSplit, int kColumns, int kVectors, int kChunks,
          int kInFlight, class Weights>
class Matrix {
 public:
  // Its part of shared memory starts `shared_start` vectors in.
  __device__ Matrix(const Seat& seat, const Tensor<real>& mail, const Weights& weights,
                    int input_width, int output_width, int shared_start)
      : seat_(seat),
        mail_(mail),
        weights_(weights),
        input_width_(input_width),
        output_width_(output_width),
        rows_(static_cast<Vector*>(shared_memory()) + shared_start) {}

  // Counts vectors.
  __device__ int shared_size() const {
    return seat_.sizes.job_rows * (kPitch + kParts * kAllColumns / kLanes + 1);
  }

  __device__ void start_job() {
    if (kResident) load(0);
    for (int i = threadIdx.x; i < seat_.sizes.job_rows * kPitch; i += kThreads) rows_[i] = {};
    __syncthreads();
  }

  // The whole team calls it, each thread with the inputs of its unit, and for that unit's outputs.
  __device__ void multiply(Index step, const real* inputs, real* outputs, bool quantises = false) {
    gather(step, inputs);
    __syncthreads();
    if (quantises) {
      for (int row = threadIdx.x / 32; row < seat_.rows; row += kThreads / 32) {
        quantise_row(rows_[row * kPitch].lanes, depth());
      }
      __syncthreads();
    }
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!kResident) load(chunk);
#pragma unroll 1
      for (int row = 0; row < seat_.rows; row += kRowsAtOnce) multiply_rows(row, chunk);
    }
    __syncthreads();
#pragma unroll
    for (int gate = 0; gate < kOutputs; ++gate) {
      const int column = gate * seat_.sizes.block_units + seat_.unit - seat_.first_unit;
      outputs[gate] = 0;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (seat_.row < seat_.rows) outputs[gate] += sum_at(seat_.row, part, column);
      }
    }
  }

 private:
  static constexpr int kPitch = kChunks * kVectors * kSplit;
  static constexpr int kAllColumns = kThreads / kSplit * kColumns;
  // The warps that share a column.
  static constexpr int kParts = (kSplit + 31) / 32;

  __device__ int depth() const { return kInputs * input_width_; }
  __device__ static int first_column() { return threadIdx.x / kSplit * kColumns; }

  __device__ static int vector_index(int chunk, int i) {
    return (chunk * kVectors + i) * kSplit + threadIdx.x % kSplit;
  }

  __device__ real& sum_at(int row, int part, int column) const {
    real* sums = reinterpret_cast<real*>(rows_ + seat_.sizes.job_rows * kPitch);
    return sums[(row * kParts + part) * kAllColumns + column];
  }

  __device__ void load(int chunk) {
    const int first = vector_index(chunk, 0) * kLanes;
    const Index stride = weights_.layout.strides[0];
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const unsigned column = first_column() + i, units = seat_.sizes.block_units;
      const int gate = column / units, unit = column % units + seat_.first_unit;
      const int rest = gate < kOutputs && unit < output_width_ ? depth() - first : 0;
      Index place = weights_.offset(first, gate, unit);
#pragma unroll
      for (int j = 0; j < kVectors * kLanes; ++j) {
        typename Weights::Type weight = {};
        if (j / kLanes * kSplit * kLanes + j % kLanes < rest) weight = weights_.first[place];
        held_[i][j] = convert<real>(weight);
        place = unhoisted(place + stride * ((j + 1) % kLanes ? 1 : (kSplit - 1) * kLanes + 1));
      }
    }
  }

  __device__ void gather(Index step, const real* inputs) {
    if (seat_.owns(input_width_)) {
      real* row = kAlone ? rows_[seat_.row * kPitch].lanes : &mail_.at(step, seat_.rank);
#pragma unroll
      for (int i = 0; i < kInputs; ++i) {
        real* place = row + i * input_width_ + seat_.unit;
        kAlone ? void(*place = inputs[i]) : send(inputs[i], place);
      }
      const int padding = -depth() & (kLanes - 1);
      if (!kAlone && seat_.unit == 0) {
#pragma unroll
        for (int i = 0; i < kLanes - 1; ++i) {
          if (i < padding) send(0, row + depth() + i);
        }
      }
    }
    if (!kAlone) {
      receive<kPitch, kInFlight>(&mail_.at(step, seat_.first_rank), mail_.layout.strides[1],
                                 seat_.rows, depth(), rows_);
    }
  }

  __device__ void multiply_rows(int first_row, int chunk) {
    real sums[kRowsAtOnce * kColumns] = {};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
#pragma unroll
      for (int row = 0; row < kRowsAtOnce; ++row) {
        const Vector x = rows_[(first_row + row) * kPitch + vector_index(chunk, i)];
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
#pragma unroll
          for (int column = 0; column < kColumns; ++column) {
            sums[row * kColumns + column] += x.lanes[lane] * held_[column][i * kLanes + lane];
          }
        }
      }
    }
    const int part = threadIdx.x % kSplit / 32;
    sum_over_lanes<kSplit / kParts / 2>(sums, 0, kRowsAtOnce * kColumns, [&](int i, real sum) {
      real& total = sum_at(first_row + i / kColumns, part, first_column() + i % kColumns);
      total = chunk ? total + sum : sum;
    });
  }

  const Seat& seat_;
  const Tensor<real>& mail_;
  const Weights& weights_;
  const int input_width_, output_width_;
  Vector* const rows_;
  real held_[kColumns][kVectors * kLanes];
};

// The recurrent matrix, and a second: an LSTM's projection, or the candidate's of a plain GRU.
using FirstMatrix = Matrix<FIRST_SHAPE, decltype(Tensors::first_matrix)>;
using SecondMatrix = Matrix<SECOND_SHAPE, decltype(Tensors::second_matrix)>;
constexpr bool kProjects = kCell == lstm_cell && kMatrices == 2;
