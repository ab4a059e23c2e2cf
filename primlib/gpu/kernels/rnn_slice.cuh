// A block's slice of a matrix of (kDepth, kGatesOut, kWidthOut): the columns of the block's units.
//
// kSplit threads share the depth of kColumns columns, a vector at a time. Each has kHeld vectors of
// a column in registers and kKept more in shared memory. If that is not all, chunks of the
// depth take turns in the registers at every step.
#include "rnn_mail.cuh"

template <int kDepth, int kGatesOut, int kWidthOut, int kSplit, int kColumns, int kHeld, int kKept,
          class Weights>
class Slice {
 public:
  // A tile has one vector of every thread's columns, and a gap that spreads those over the banks.
  static constexpr int kTileSize = kColumns * (kThreads + 1);
  static constexpr int kSharedSize = (kKept ? kKept : 1) * kTileSize;
  static constexpr int kAllColumns = kThreads / kSplit * kColumns;

  __device__ Slice(const Weights& weights, int first_unit, Vector* tiles)
      : weights_(weights), first_unit_(first_unit), tiles_(tiles) {}

  // Registers are filled through a tile, so that loads are coalesced in any layout. Kept vectors
  // are ready after the next barrier.
  __device__ void load(int chunk) {
    // Unrolled, this loop would keep the offsets of all the weights in registers too.
#pragma unroll 1
    for (int i = 0; i < kHeld; ++i) {
      fill(tiles_, chunk * kHeld + i);
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kHeld * kColumns; ++j) {
        if (j / kColumns == i) held_[j % kColumns][j / kColumns] = in_tile(0, j % kColumns);
      }
      __syncthreads();
    }
#pragma unroll 1
    for (int i = 0; i < kKept; ++i) fill(tiles_ + i * kTileSize, kHeld + i);
  }

  __device__ Vector vector(int i, int column) const {
    return i < kHeld ? held_[column][i % kHeld] : in_tile(i - kHeld, column);
  }

 private:
  __device__ Vector in_tile(int tile, int column) const {
    return tiles_[tile * kTileSize + column * (kThreads + 1) + threadIdx.x];
  }

  __device__ void fill(Vector* tile, int vector) const {
    constexpr int kTileDepth = kSplit * kLanes;
    // The loads under way, in as many registers as can be spared.
    constexpr int kBatch = kColumns * kLanes / (kColumns > 4 ? 2 : 1);
    const bool is_along_depth = weights_.layout.strides[0] == 1;
#pragma unroll 1
    for (int done = 0; done < kColumns * kLanes; done += kBatch) {
      typename Weights::Type values[kBatch];
      int places[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned index = (done + i) * kThreads + threadIdx.x;
        const unsigned depth = is_along_depth ? index % kTileDepth : index / kAllColumns;
        const unsigned column = is_along_depth ? index / kTileDepth : index % kAllColumns;
        const int k = vector * kTileDepth + depth;
        const int gate = column / kUnits, unit = column % kUnits + first_unit_;
        values[i] =
            weights_.fetch(k < kDepth && gate < kGatesOut && unit < kWidthOut, k, gate, unit);
        places[i] =
            (column % kColumns * (kThreads + 1) + column / kColumns * kSplit) * kLanes + depth;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        reinterpret_cast<real*>(tile)[places[i]] = convert<real>(values[i]);
      }
    }
  }

  const Weights& weights_;
  const int first_unit_;
  Vector* const tiles_;
  Vector held_[kColumns][kHeld];
};
