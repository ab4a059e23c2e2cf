// Reduces windows that all have the same taps, over rows x columns of results: a step of pooling.
//
// Result (r, c) is to[r * to_stride + c], and its taps are from[r * from_stride + c + offset]. The
// numbers of the maxima's taps, where there are any, lie at the same places of two more tensors.
#pragma once

#include <vector>

#include "base/plan.h"
#include "tiles/convert.h"

namespace primlib {

struct WindowSweep {
  enum Tensor { kTo, kFrom, kToNumbers, kFromNumbers };

  struct Tap {
    int64_t offset;
    float number;
  };

  // primlib/cpu/pooling_passes.py makes the plan, and names the reductions.
  explicit WindowSweep(const Plan& plan);

  void run(char* const* tensors) const { loop(*this, tensors); }

  int64_t rows, columns, to_stride, from_stride;
  std::vector<Tap> taps;
  int64_t repeats;  // Of the list of taps, each time moved on by `step`.
  Tap step;
  float scale;
  DataType to_type, number_type;
  void (*loop)(const WindowSweep&, char* const*);
};

}  // namespace primlib
