// Softmax on contiguous rows of one float type, as a pipeline.
//
// A batch of rows goes through three passes: its maxima, its sums and its results. The first and
// the last only move data, so one loop runs them on the batches before and after the one whose
// exponentials it computes. The memory and the arithmetic are then busy at the same time.
#pragma once

#include "tiles/bundles.h"
#include "tiles/convert.h"
#include "tiles/outlet.h"
#include "tiles/softmax/softmax_formulas.h"

namespace primlib {

// The longest row, which keeps a sum of f32 short. primlib/cpu/softmax_rows.py keeps to it.
constexpr int64_t kLongestRow = 4096;

struct RowOperand {
  void* data;
  int64_t stride_bytes;

  template <class T = void>
  PRIMLIB_INLINE T* row(int64_t index) const {
    return reinterpret_cast<T*>(static_cast<char*>(data) + index * stride_bytes);
  }
  RowOperand from(int64_t index) const { return {row(index), stride_bytes}; }
};

// A row interleaves `ways` independent axes: a power of two, up to kLanes. `out` may be x or y.
struct SoftmaxRows {
  int64_t count, length;
  int ways;
  DataType type;
  RowOperand x, y, out;

  SoftmaxRows slice(int64_t first, int64_t most) const {
    const int64_t taken = std::min(most, count - first);
    return {taken, length, ways, type, x.from(first), y.from(first), out.from(first)};
  }

  // The rows of `out` must lie end to end if the outlet streams.
  void write_through(Outlet& outlet) {
    out.data = outlet.room_for(static_cast<char*>(out.data), count * length * size_of(type));
  }
};

// Statistics take a vector for each row; with one way, a float, in whole bundles.
struct RowBatch : SoftmaxRows {
  static constexpr int64_t kMostRows = 64;

  RowOperand terms;  // In f32.
  float *shift, *sum;
};

// Finds the shifts of `ahead`, then the sums of `now`, and the results of `behind`, whose sums must
// have become factors. Any two may be null. The last two may keep their terms in the same place.
void advance_softmax(SoftmaxPass pass, const RowBatch* ahead, const RowBatch* now,
                     const RowBatch* behind);

// All the passes on any number of rows.
void softmax_of_rows(SoftmaxPass pass, const SoftmaxRows& rows, Outlet& outlet);

// Every lane gets the reduction of the lanes of its way.
template <class Reduction, int kDistance = kLanes / 2>
PRIMLIB_INLINE Vec reduce_in_ways(Vec v, int ways) {
  if constexpr (kDistance > 0) {
    if (ways > kDistance) return v;
    return reduce_in_ways<Reduction, kDistance / 2>(Reduction::combine(v, swap_lanes<kDistance>(v)),
                                                    ways);
  }
  return v;
}

}  // namespace primlib
