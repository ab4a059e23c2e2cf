// Reduces windows that all have the same taps, over rows x columns of results: a step of pooling.
//
// Result (r, c) is to[r * to_stride + c * to_step]. Its taps lie at their offsets from
// from[r * from_stride + c * from_step]. The numbers of the maxima's taps, where there are any, lie
// at the same places of two more tensors.
#pragma once

#include <vector>

#include "base/plan.h"
#include "simd/alternate.h"
#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

// Fetches what a later tile will read and write, a little with each vector of results.
struct Lookahead {
  int reads = 0;  // With each vector; 0 fetches nothing.
  Prefetcher::Piece read{}, written{};

  PRIMLIB_INLINE void fetch() {
    if (reads == 0) return;
    written.fetch();
#pragma GCC unroll 1
    for (int i = 0; i < reads; ++i) read.fetch();
  }
};

struct WindowSweep {
  enum Tensor { kTo, kFrom, kToNumbers, kFromNumbers };
  enum class Reduction { sum, max, numbered_max, merged_max, routed, scatter };

  struct Tap {
    int64_t offset;
    float number;
  };

  // primlib/cpu/pooling_passes.py makes the plan.
  explicit WindowSweep(const Plan& plan);

  void run(char* const* tensors, Lookahead& ahead) const {
    if (!quick_loop || !quick_loop(*this, tensors, ahead)) loop(*this, tensors);
  }

  Reduction reduction;
  int64_t rows, columns, to_stride, from_stride, to_step, from_step;
  std::vector<Tap> taps;
  int64_t repeats;  // Of a single tap, each time moved on by `step`.
  Tap step;
  float scale;
  DataType to_type, from_type, number_type;

  using QuickLoop = bool (*)(const WindowSweep&, char* const*, Lookahead&);
  QuickLoop quick_loop;  // If there is one. It gives up, with false, where a maximum may be NaN.
  void (*loop)(const WindowSweep&, char* const*);
};

// For windows of a few taps, and for long ones on contiguous values.
WindowSweep::QuickLoop quick_loop_for(const WindowSweep& sweep);

// How a vector of results lies in the tensors. `from_step` is 0, 1 or 2, and `to_step` 1, or 2 in
// f32.
struct WindowLanes {
  bool is_whole;
  int count, from_step, to_step;

  template <class T>
  PRIMLIB_INLINE Vec read(const T* from) const {
    if (from_step == 0) return splat(load_first(from, 1)[0]);
    if (from_step == 2) return is_whole ? load_alternate(from) : load_alternate(from, count);
    return is_whole ? load(from) : load_first(from, count);
  }

  template <class T>
  PRIMLIB_INLINE void write(T* to, Vec v) const {
    if constexpr (std::is_same_v<T, float>) {
      if (to_step == 2) return store_alternate(to, v, count);
    }
    is_whole ? store(to, v) : store_first(to, v, count);
  }

  template <class T>
  PRIMLIB_INLINE void write_low_parts(T* to, Ints v) const {
    is_whole ? narrow(to, v) : narrow_first(to, v, count);
  }
};

}  // namespace primlib
