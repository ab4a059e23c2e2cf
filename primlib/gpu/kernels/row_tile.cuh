// A piece of some rows, held in the registers of the threads that share them.
//
// A group of kGroup threads shares a row. Thread t takes column t % kColumns, so that neighbouring
// lanes can take neighbouring rows where those lie closer than a row's own elements do. Each thread
// holds kFragments fragments, which run along its row or, if kAcross, across kWidth rows.
//
// The host also defines kLoops, kThreads, kBlock (of a blocked row, or 1), kContiguous and
// kShifted: whether rows start anywhere, so that the fragments begin at the aligned address before
// each.
#include "operands.cuh"

constexpr int kRows = kAcross ? kWidth : 1;  // of one thread
constexpr int kAlong = kAcross ? 1 : kWidth;
constexpr int kTileLength = kGroup * kFragments * kAlong;
constexpr int kTeam = kColumns * kGroup;

struct RowLayout {
  Nest<kLoops, kOperands> rows;
  Index length;
  Offsets strides, block_strides;  // along the row
  Offsets steps;                   // between the lanes of a fragment
};

template <class T>
__device__ inline T from_lane(T value, int distance) {
  unsigned words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Merges the values of the same column among `kLanes` neighbouring lanes.
template <int kLanes, class T, class Merge>
__device__ inline T merge_lanes(T value, Merge merge) {
#pragma unroll
  for (int distance = kColumns; distance < kLanes; distance *= 2) {
    value = merge(value, from_lane(value, distance));
  }
  return value;
}

// Gives every lane the merge of its column's `kCount` values, which `read(i)` fetches.
template <int kCount, class Read, class Merge>
__device__ inline auto merge_slots(Read read, Merge merge) {
  static_assert((kCount & (kCount - 1)) == 0);
  constexpr int kAtOnce = kCount < 32 / kColumns ? kCount : 32 / kColumns;
  const int first = threadIdx.x / kColumns % kAtOnce;
  auto value = read(first);
#pragma unroll 4
  for (int slot = kAtOnce; slot < kCount; slot += kAtOnce) value = merge(value, read(first + slot));
  return merge_lanes<kAtOnce * kColumns>(value, merge);
}

// Gives every thread of a group the merge of the group's values. The whole block must call it.
template <class T, class Merge>
__device__ inline void merge_group(T (&values)[kRows], Merge merge) {
#pragma unroll
  for (T& value : values) value = merge_lanes<(kTeam < 32 ? kTeam : 32)>(value, merge);
  if constexpr (kTeam > 32) {
    constexpr int kWarps = kTeam / 32;
    const int warp = threadIdx.x / 32, first_warp = warp / kWarps * kWarps;
    T* slots = static_cast<T*>(shared_memory()) + threadIdx.x % kColumns;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (threadIdx.x % 32 < kColumns) slots[(warp * kRows + row) * kColumns] = values[row];
    }
    __syncthreads();
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      values[row] = merge_slots<kWarps>(
          [&](int other) { return slots[((first_warp + other) * kRows + row) * kColumns]; }, merge);
    }
    __syncthreads();
  }
}

struct RowTile {
  const RowLayout& layout;
  const Buffers& buffers;
  const int member = threadIdx.x / kColumns % kGroup;
  Index index;  // in the nest of rows
  Offsets row_start;
  Index start;  // along the row, of this thread's first fragment
  int left;     // the elements of the row from there on
  Inputs<> inputs[kFragments];

  __device__ RowTile(const RowLayout& layout, const Buffers& buffers, Index block)
      : layout(layout), buffers(buffers) {
    index = (block * (kThreads / kTeam) + threadIdx.x / kTeam) * kColumns + threadIdx.x % kColumns;
    row_start = layout.rows.locate(index).offsets;
  }

  __device__ bool has_row() const { return index < layout.rows.count; }
  __device__ static int row_of(int lane) { return kAcross ? lane : 0; }

  // The lanes of a fragment that lie within the row.
  __device__ int from(int fragment) const {
    return kShifted && !fragment && start < 0 ? -start : 0;
  }
  __device__ int to(int fragment) const {
    const int rest = left - fragment * kGroup * kAlong;
    return kAcross ? (rest > 0 ? kWidth : 0) : rest;
  }
  __device__ bool holds(int fragment, int lane) const {
    return lane >= from(fragment) && lane < to(fragment);
  }

  __device__ Offsets offsets(int fragment) const {
    const Index position = start + fragment * kGroup * kAlong;
    if constexpr (kBlock > 1) {
      const unsigned long long place = position;
      return row_start.plus(place / kBlock, layout.block_strides)
          .plus(place % kBlock, layout.strides);
    }
    // A stride that is known to be 1 folds into the instructions.
    return row_start.plus(position, kContiguous ? Offsets::ones() : layout.strides);
  }

  __device__ void load(Index tile) {
    start = tile * kTileLength + member * kAlong - (kShifted ? row_start.of[1] & (kWidth - 1) : 0);
    left = has_row() ? at_most(layout.length - start, kTileLength) : 0;
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      inputs[i].load(buffers, offsets(i), layout.steps, from(i), to(i));
    }
  }

  // Calls `visit(in, row, is_held)` for each of this thread's elements.
  template <class Visit>
  __device__ void each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        real in[kOperands];
        inputs[i].read(lane, in);
        visit(in, row_of(lane), holds(i, lane));
      }
    }
  }

  // Stores `result(in, row, is_held)` for each of them.
  template <class Result>
  __device__ void store(Result result) const {
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      real results[kWidth];
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        real in[kOperands];
        inputs[i].read(lane, in);
        results[lane] = result(in, row_of(lane), holds(i, lane));
      }
      store_output(results, buffers, offsets(i), layout.steps, from(i), to(i));
    }
  }
};
