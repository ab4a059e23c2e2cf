// The product of a job's states with a matrix of (kGatesIn * kWidthIn, kGatesOut, kWidthOut).
#include "rnn_quantise.cuh"
#include "rnn_slice.cuh"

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

template <int kGatesIn, int kGatesOut, int kWidthIn, int kWidthOut, int kSplit, int kColumns,
          int kHeld, int kKept, int kChunks, int kInFlight, class Weights, class Mail>
class Matrix {
 public:
  // Its part of shared memory begins at `shared`.
  __device__ Matrix(const Seat& seat, const Weights& weights, const Mail& mail, void* shared)
      : seat_(seat),
        mail_(mail),
        slice_(weights, seat.first_unit, static_cast<Vector*>(shared)),
        rows_(static_cast<Vector*>(shared) + Own::kSharedSize) {}

  __device__ void* shared_end() const {
    return rows_ + seat_.job_rows * (kPitch + kParts * Own::kAllColumns / kLanes + 1);
  }

  __device__ void start_job() {
    if (kChunks == 1) slice_.load(0);
    for (int i = threadIdx.x; i < seat_.job_rows * kPitch; i += kThreads) rows_[i] = {};
    __syncthreads();
  }

  // The whole team calls both in turn, each thread with the inputs of its unit, and then for that
  // unit's outputs. Work between the two is done while the inputs travel.
  __device__ void offer(int step, const real* inputs) {
    if (!seat_.owns(kWidthIn)) return;
    real* row =
        kAlone ? rows_[seat_.row * kPitch].lanes : mail_.at(step * seat_.batch + seat_.rank);
#pragma unroll
    for (int i = 0; i < kGatesIn; ++i) {
      real* place = row + seat_.unit + i * kWidthIn;
      kAlone ? void(*place = inputs[i]) : send(inputs[i], place);
    }
    if (kAlone || seat_.unit > 0) return;
    for (int i = kDepth; i % kLanes; ++i) send(0, row + i);
  }

  __device__ void multiply(int step, real* outputs, bool quantises = false) {
    if (!kAlone) {
      receive<kDepth, kPitch, kInFlight>(mail_, step * seat_.batch + seat_.first_rank, seat_.rows,
                                         rows_);
    }
    __syncthreads();
    if (quantises) {
      for (int row = threadIdx.x / 32; row < seat_.rows; row += kThreads / 32) {
        quantise_row(rows_[row * kPitch].lanes, kDepth);
      }
      __syncthreads();
    }
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (kChunks > 1) slice_.load(chunk);
#pragma unroll 1
      for (int row = 0; row < seat_.rows; row += kRowsAtOnce) multiply_rows(row, chunk);
    }
    __syncthreads();
    const int row = seat_.row < seat_.rows ? seat_.row : 0, column = threadIdx.x % kUnits;
#pragma unroll
    for (int gate = 0; gate < kGatesOut; ++gate) {
      outputs[gate] = sum_at(row, 0, column + gate * kUnits);
#pragma unroll
      for (int part = 1; part < kParts; ++part) {
        outputs[gate] += sum_at(row, part, column + gate * kUnits);
      }
    }
  }

 private:
  static constexpr int kDepth = kGatesIn * kWidthIn;
  static constexpr int kPitch = (kChunks * kHeld + kKept) * kSplit;
  // The warps that share a column.
  static constexpr int kParts = (kSplit + 31) / 32;

  using Own = Slice<kDepth, kGatesOut, kWidthOut, kSplit, kColumns, kHeld, kKept, Weights>;

  __device__ real& sum_at(int row, int part, int column) const {
    real* sums = reinterpret_cast<real*>(rows_ + seat_.job_rows * kPitch);
    return sums[(row * kParts + part) * Own::kAllColumns + column];
  }

  __device__ void multiply_rows(int first_row, int chunk) {
    const Vector* states =
        rows_ + first_row * kPitch + chunk * kHeld * kSplit + threadIdx.x % kSplit;
    real sums[kRowsAtOnce * kColumns] = {};
#pragma unroll
    for (int i = 0; i < kHeld + kKept; ++i) {
      Vector x[kRowsAtOnce];
#pragma unroll
      for (int row = 0; row < kRowsAtOnce; ++row) x[row] = states[row * kPitch + i * kSplit];
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const Vector weights = slice_.vector(i, column);
#pragma unroll
        for (int j = 0; j < kRowsAtOnce * kLanes; ++j) {
          sums[j / kLanes * kColumns + column] +=
              x[j / kLanes].lanes[j % kLanes] * weights.lanes[j % kLanes];
        }
      }
    }
    const int part = threadIdx.x % kSplit / 32, first_column = threadIdx.x / kSplit * kColumns;
    sum_over_lanes<kSplit / kParts / 2>(sums, 0, kRowsAtOnce * kColumns, [&](int i, real sum) {
      real& total = sum_at(first_row + i / kColumns, part, first_column + i % kColumns);
      total = chunk ? total + sum : sum;
    });
  }

  const Seat& seat_;
  const Mail& mail_;
  Own slice_;
  Vector* const rows_;
};

// The recurrent matrix, and a second: an LSTM's projection, or the candidate's of a plain GRU.
using FirstMatrix =
    Matrix<FIRST_SHAPE, decltype(Tensors::first_matrix), decltype(Tensors::first_mail)>;
using SecondMatrix =
    Matrix<SECOND_SHAPE, decltype(Tensors::second_matrix), decltype(Tensors::second_mail)>;
constexpr bool kProjects = kCell == lstm_cell && kMatrices == 2;
