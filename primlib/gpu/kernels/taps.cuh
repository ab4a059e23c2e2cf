// The taps of a sliding window. Operand 1 is the source; the host defines kTaps.
//
// A nest steps through the three coordinates of the source as if they were three more tensors, so
// one locate() gives a thread its addresses and its distance from the edges.
#include "operands.cuh"

// A move of the source, of one other tensor, and of the coordinates.
using Move = PerTensor<5>;

struct Cursor {
  Offsets offsets;
  Index coordinates[3];

  template <int kOther>
  __device__ Cursor moved(const Move& move) const {
    Cursor cursor = *this;
    cursor.offsets.of[1] += move.of[0];
    cursor.offsets.of[kOther] += move.of[1];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) cursor.coordinates[axis] += move.of[2 + axis];
    return cursor;
  }
};

struct Start {
  Cursor cursor;
  int lanes;
  Index last;  // the thread's offset in the last tensor of its nest
};

struct Window {
  Index inner_size;  // of the threads' innermost loop, in elements
  Offsets steps;     // between the lanes of a fragment
  unsigned long long source[3];
  Move taps[kTaps];  // those that are unrolled

  // The nest's tensors are the operands, the coordinates, and any of the kernel's own.
  template <int kCount>
  __device__ Start start(const Nest<kLoops, kCount>& threads) const {
    const auto place = threads.locate(thread_index());
    Cursor cursor;
#pragma unroll
    for (int i = 0; i < kOperands; ++i) cursor.offsets.of[i] = place.offsets.of[i];
#pragma unroll
    for (int i = 0; i < 3; ++i) cursor.coordinates[i] = place.offsets.of[kOperands + i];
    const int lanes = kWidth == 1 ? 1 : at_most(inner_size - place.counters[0] * kWidth, kWidth);
    return {cursor, lanes, place.offsets.of[kCount - 1]};
  }

  __device__ bool meets_source(const Cursor& cursor) const {
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const unsigned long long coordinate = cursor.coordinates[axis];
      if (kPaddedAxes >> axis & 1) inside &= coordinate < source[axis];
    }
    return inside;
  }

  // Zeros where the cursor is in the padding.
  template <int kIndex>
  __device__ auto load(const Buffers& buffers, const Cursor& cursor, int lanes) const {
    Fragment<typename Operand<kIndex>::Type, kWidth> values = {};
    if (kIndex != 1 || meets_source(cursor)) {
      values.template load<Operand<kIndex>::kPacked>(element<kIndex>(buffers, cursor.offsets),
                                                     steps.of[kIndex], 0, lanes);
    }
    return values;
  }
};

template <class A, class B>
__device__ inline void add_products(real (&sums)[kWidth], const A& a, const B& b) {
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    sums[lane] += convert<real>(a.get(lane)) * convert<real>(b.get(lane));
  }
}
