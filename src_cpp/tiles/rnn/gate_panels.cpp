#include "tiles/rnn/gate_panels.h"

#include <algorithm>

namespace primlib {
namespace {

template <class T, int kCount, int kVectors>
__attribute__((noinline)) void tile(const float* a, const GatePanels& panels, bool accumulate,
                                    bool descends) {
  const int64_t depth = panels.depth, c_stride = panels.c_stride;
  PanelCursors<T, kCount> b(panels);
  const int64_t first = descends ? depth - 1 : 0, step = descends ? -1 : 1;
  a += first;
  b.skip(first * kPanel);
  for (int64_t k = 0; true; accumulate = true) {
    Vec sums[kCount][kVectors] = {};
    for (const int64_t end = std::min(depth, k + kLongestChain); k < end; ++k) {
      const Vec factor = splat(*a);
#pragma GCC unroll 16
      for (int i = 0; i < kCount * kVectors; ++i) {
        const int p = i / kVectors, v = i % kVectors;
        sums[p][v] = fma(factor, load(b.at[p] + v * kLanes), sums[p][v]);
      }
      a += step;
      b.skip(step * kPanel);
    }
    float* c = panels.c;
#pragma GCC unroll 4
    for (int p = 0; p < kCount; ++p, c += c_stride) {
      asm("" : "+r"(c));
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        store(c + v * kLanes, accumulate ? sums[p][v] + load(c + v * kLanes) : sums[p][v]);
      }
    }
    if (k == depth) return;
  }
}

}  // namespace

void multiply_row(const float* a, const GatePanels& panels, DataType type, bool accumulate,
                  bool descends) {
  with_float_type(type, [&]<class T>(T) {
    with_constant<kMostPanels>(panels.count, [&]<int kCount> {
      with_constant<kPanelVectors>(divide_up(panels.columns, kLanes), [&]<int kVectors> {
        tile<T, kCount, kVectors>(a, panels, accumulate, descends);
      });
    });
  });
}

}  // namespace primlib
