// A block's slice of a matrix that multiplies a state at each step.
//
// The matrix is (kGatesIn * kWidthIn, kGatesOut, kWidthOut), and the slice has the columns of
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

template <int kGatesIn, int kGatesOut, int kWidthIn, int kWidthOut, int kSplit, int kColumns,
          int kVectors, int kChunks, int kInFlight, class Weights, class Mail>
class Matrix {
 public:
  // Its part of shared memory starts `shared_start` vectors in.
  __device__ Matrix(const Seat& seat, const Weights& weights, const Mail& mail, int shared_start)
      : seat_(seat),
        weights_(weights),
        mail_(mail),
        tile_(static_cast<Vector*>(shared_memory()) + shared_start),
        rows_(tile_ + kTileSize) {}

  // Counts vectors.
  __device__ int shared_size() const {
    return kTileSize + seat_.job_rows * (kPitch + kParts * kAllColumns / kLanes + 1);
  }

  __device__ void start_job() {
    if (kResident) load(0);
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
      if (!kResident) load(chunk);
#pragma unroll 1
      for (int row = 0; row < seat_.rows; row += kRowsAtOnce) multiply_rows(row, chunk);
    }
    __syncthreads();
    const int row = seat_.row < seat_.rows ? seat_.row : 0, column = threadIdx.x % kUnits;
#pragma unroll
    for (int gate = 0; gate < kGatesOut; ++gate) {
      outputs[gate] = sum_at(row, 0, column + gate * kUnits);
#pragma unroll
      for (int part = 1; part < kParts; ++part)
        outputs[gate] += sum_at(row, part, column + gate * kUnits);
    }
  }

 private:
  static constexpr int kDepth = kGatesIn * kWidthIn;
  static constexpr int kPitch = kChunks * kVectors * kSplit;
  static constexpr int kAllColumns = kThreads / kSplit * kColumns;
  static constexpr int kTileDepth = kSplit * kLanes, kTileSize = kAllColumns * (kSplit + 1);
  // The warps that share a column.
  static constexpr int kParts = (kSplit + 31) / 32;

  __device__ static int first_column() { return threadIdx.x / kSplit * kColumns; }

  __device__ real& sum_at(int row, int part, int column) const {
    real* sums = reinterpret_cast<real*>(rows_ + seat_.job_rows * kPitch);
    return sums[(row * kParts + part) * kAllColumns + column];
  }

  // One vector of each thread's columns at a time, through a tile, so that loads are coalesced.
  __device__ void load(int chunk) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      fill_tile((chunk * kVectors + i) * kTileDepth);
      __syncthreads();
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        held_[column][i] = tile_[(first_column() + column) * (kSplit + 1) + threadIdx.x % kSplit];
      }
      __syncthreads();
    }
  }

  __device__ void fill_tile(int first_k) {
    constexpr int kBatch = kColumns * kLanes / (kColumns > 4 ? 2 : 1);
    const bool is_along_depth = weights_.layout.strides[0] == 1;
#pragma unroll 1
    for (int done = 0; done < kColumns * kLanes; done += kBatch) {
      typename Weights::Type values[kBatch];
      int places[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned index = (done + i) * kThreads + threadIdx.x;
        const int k = is_along_depth ? index % kTileDepth : index / kAllColumns;
        const int column = is_along_depth ? index / kTileDepth : index % kAllColumns;
        const int gate = column / kUnits, unit = column % kUnits + seat_.first_unit;
        const bool is_held = first_k + k < kDepth && gate < kGatesOut && unit < kWidthOut;
        values[i] = weights_.fetch(is_held, first_k + k, gate, unit);
        places[i] = column * (kTileDepth + kLanes) + k;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        reinterpret_cast<real*>(tile_)[places[i]] = convert<real>(values[i]);
    }
  }

  __device__ void multiply_rows(int first_row, int chunk) {
    real sums[kRowsAtOnce * kColumns] = {};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
#pragma unroll
      for (int row = 0; row < kRowsAtOnce; ++row) {
        const Vector x = rows_[(first_row + row) * kPitch + (chunk * kVectors + i) * kSplit +
                               threadIdx.x % kSplit];
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
#pragma unroll
          for (int column = 0; column < kColumns; ++column) {
            sums[row * kColumns + column] += x.lanes[lane] * held_[column][i].lanes[lane];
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
  const Weights& weights_;
  const Mail& mail_;
  Vector* const tile_;
  Vector* const rows_;
  Vector held_[kColumns][kVectors];
};

// The recurrent matrix, and a second: an LSTM's projection, or the candidate's of a plain GRU.
using FirstMatrix =
    Matrix<FIRST_SHAPE, decltype(Tensors::first_matrix), decltype(Tensors::first_mail)>;
using SecondMatrix =
    Matrix<SECOND_SHAPE, decltype(Tensors::second_matrix), decltype(Tensors::second_mail)>;
constexpr bool kProjects = kCell == lstm_cell && kMatrices == 2;
