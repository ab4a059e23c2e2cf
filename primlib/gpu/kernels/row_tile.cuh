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

#include "group.cuh"

// Two sums that are merged together.
struct Pair {
  real first = 0, second = 0;

  __device__ static Pair merge(Pair a, Pair b) { return {a.first + b.first, a.second + b.second}; }
};

struct RowLayout {
  Nest<kLoops, kOperands> rows;
  Index length;
  Offsets strides, block_strides;  // along the row
  Offsets steps;                   // between the lanes of a fragment
};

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

  // A row's place in one of the outputs that follow the operands.
  __device__ real& report(int output, int row) const {
    return static_cast<real*>(buffers.start[kOperands + output])[index * kRows + row];
  }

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
