// A few panels of packed weights that one row goes through side by side.
//
// A step of a single sequence is too short for the main tile's set-up, and bound by its loads. The
// same panel of every gate shares each load of the row, and gives enough sums in flight.
#pragma once

#include "tiles/contraction/contraction.h"
#include "tiles/with_constant.h"

namespace primlib {

constexpr int kMostPanels = 4;

// B(p, k, j) = b[p * b_stride + k * kPanel + j] gives c[p * c_stride + j], in whole vectors.
struct GatePanels {
  int64_t count, columns, depth;
  const void* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
};

// Where each of kCount panels has come to.
template <class T, int kCount>
struct PanelCursors {
  const T* at[kCount];

  PRIMLIB_INLINE explicit PanelCursors(const GatePanels& panels) {
#pragma GCC unroll 4
    for (int p = 0; p < kCount; ++p) at[p] = static_cast<const T*>(panels.b) + p * panels.b_stride;
  }

  PRIMLIB_INLINE void skip(int64_t values) {
#pragma GCC unroll 4
    for (int p = 0; p < kCount; ++p) {
      const T* next = at[p] + values;
      asm("" : "+r"(next));  // Or GCC spends a register on each vector, and spills.
      at[p] = next;
    }
  }
};

// c (+)= a times B. The bits are those of `contract`, on a reversed depth if it `descends`.
void multiply_row(const float* a, const GatePanels& panels, DataType type, bool accumulate,
                  bool descends);

}  // namespace primlib
