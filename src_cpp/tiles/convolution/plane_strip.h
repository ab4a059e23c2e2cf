// One vector of neighbouring columns in a plane of a depthwise convolution, on its way down the
// lines. Each line of the input is loaded once for each column of the window, and meets all the
// taps of that column.
#pragma once

#include <algorithm>

#include "base/thread_pool.h"
#include "simd/lane_range.h"

namespace primlib {

// On both axes, tap k of result r meets the input at (r * stride + k - padding) / spread, if that
// is whole. A backward pass has its stride as `spread`, and the taps in reverse.
struct PlaneForm {
  int taps, stride, spread;
  bool is_gradient;

  bool operator==(const PlaneForm&) const = default;
};

// The columns of both planes are contiguous.
struct PlanePair {
  const float* input;
  float* result;  // A gradient reads it.
  int64_t input_stride, result_stride;
  int64_t height, width, result_width;  // The first two are the input's.
  int64_t top, left;
  int64_t lines_ahead;  // Of results: how far down to prefetch.
  float bias, lowest;
};

template <PlaneForm kForm>
class PlaneStrip {
 public:
  static constexpr int kTaps = kForm.taps, kOpen = (kTaps - 1) / kForm.stride + 1;
  // With a spread, even and odd lanes take different columns of the window at once.
  static constexpr int kTerms = (kTaps - 1) / kForm.spread + 1;

  PRIMLIB_INLINE PlaneStrip(const PlanePair& planes, int64_t column)
      : planes_(planes),
        column_(column),
        lanes_(std::min<int64_t>(planes.result_width - column, kLanes)) {
    const int64_t place = column * kForm.stride - planes.left;
    first_ = (place + kForm.spread - 1) >> (kForm.spread - 1);
    parity_ = place & (kForm.spread - 1);
    const Ints steps = lane_indices() * kForm.stride / kForm.spread;
#pragma GCC unroll 8
    for (int t = 0; t < kTerms; ++t) {
      const int begin = std::clamp<int64_t>(-first_ - t, 0, 2 * kLanes);
      const int end = std::clamp<int64_t>(planes.width - first_ - t, 0, 2 * kLanes);
      ranges_[t][0] = {begin, end};
      ranges_[t][1] = {begin - kLanes, end - kLanes};
      const Ints tap = t * kForm.spread + parity_ - (lane_indices() & (kForm.spread - 1));
      meets_[t] =
          (steps >= begin) & (steps < end) & first_lanes(lanes_) & (tap >= 0) & (tap < kTaps);
    }
  }

  // `weights` has the taps line by line. Lanes that meet padding get none, since zero times
  // infinity is NaN.
  PRIMLIB_INLINE void convolve(const float* weights, Range lines) {
    const Ints is_odd = (lane_indices() & 1) != 0;
#pragma GCC unroll 32
    for (int each = 0; each < kTaps * kTerms; ++each) {
      const int k = each / kTerms, t = each % kTerms, even = t * kForm.spread + parity_;
      const float* line = weights + k * kTaps;
      Vec tap = splat(line[std::min(even, kTaps - 1)]);
      if (kForm.spread > 1) tap = is_odd ? splat(line[std::max(even - 1, 0)]) : tap;
      taps_[k][t] = meets_[t] ? tap : Vec{};
    }
    descend(lines);
  }

  // Adds to each tap's vector of `sums`.
  PRIMLIB_INLINE void correlate(Vec* sums, Range lines) {
    descend(lines);
#pragma GCC unroll 32
    for (int each = 0; each < kTaps * kTerms; ++each) {
      sums[each] += meets_[each % kTerms] ? taps_[each / kTerms][each % kTerms] : Vec{};
    }
  }

 private:
  PRIMLIB_INLINE static bool holds(int64_t index, int64_t count) {
    return __builtin_expect(uint64_t(index) < uint64_t(count), true);
  }

  PRIMLIB_INLINE Vec value(const float* line, int t) const {
    const Vec first = ranges_[t][0].load(line + t);
    if constexpr (kForm.stride > 1) {
      return shuffle(first, ranges_[t][1].load(line + t + kLanes),
                     [](int lane) { return 2 * lane; });
    } else if constexpr (kForm.spread > 1) {
      return meets_[t] ? shuffle(first, first, [](int lane) { return lane / 2; }) : Vec{};
    } else {
      return first;
    }
  }

  // `phase` is the line's place within a stride, and `oldest` counts among the `count` results.
  PRIMLIB_INLINE void take_line(const float* line, int phase, int64_t oldest, int64_t count) {
#pragma GCC unroll 8
    for (int t = 0; t < kTerms; ++t) values_[t] = in_register(value(line, t));
#pragma GCC unroll 8
    for (int k = phase; k < kTaps; k += kForm.stride) {
      const int i = kOpen - 1 - k / kForm.stride;
      if (kForm.is_gradient && !holds(oldest + i, count)) continue;
#pragma GCC unroll 8
      for (int t = 0; t < kTerms; ++t) {
        Vec& sum = kForm.is_gradient ? taps_[k][t] : open_[i];
        sum = fma(values_[t], kForm.is_gradient ? open_[i] : taps_[k][t], sum);
      }
    }
  }

  // The results that a line of the input meets stay in registers, the oldest first.
  PRIMLIB_INLINE void descend(Range lines) {
    const PlanePair planes = planes_;
    const int64_t early = (lines.begin - planes.top) & (kForm.spread - 1), count = lines.size();
    int64_t line = ((lines.begin - early) * kForm.stride - planes.top) >> (kForm.spread - 1);
    int64_t oldest = -early - (kOpen - 1);
    const float* input = planes.input + line * planes.input_stride + first_;
    float* result = planes.result + (lines.begin + oldest) * planes.result_stride + column_;
    const int64_t input_ahead =
        planes.lines_ahead * kForm.stride / kForm.spread * planes.input_stride;
    const int64_t result_ahead = planes.lines_ahead * planes.result_stride;
    const Vec bias = splat(planes.bias), lowest = splat(planes.lowest);
    while (oldest < count) {
      asm("" : "+r"(oldest), "+r"(line));  // Or GCC copies the loop for each of their ranges.
      if (kForm.is_gradient && holds(oldest + kOpen - 1, count)) {
        open_[kOpen - 1] = load_first(result + (kOpen - 1) * planes.result_stride, lanes_);
      }
#pragma GCC unroll 2
      for (int phase = 0; phase < kForm.stride; ++phase, ++line, input += planes.input_stride) {
        if (!holds(line, planes.height)) continue;
        for (int i = 0; i < kForm.stride; ++i) __builtin_prefetch(input + input_ahead + i * kLanes);
        take_line(input, phase, oldest, count);
      }
#pragma GCC unroll 2
      for (int i = 0; i < kForm.spread; ++i, ++oldest, result += planes.result_stride) {
        if (!holds(oldest, count)) continue;
        __builtin_prefetch(result + result_ahead);
        if (!kForm.is_gradient) store_first(result, max(lowest, open_[i] + bias), lanes_);
      }
#pragma GCC unroll 8
      for (int i = 0; i < kOpen; ++i)
        open_[i] = i + kForm.spread < kOpen ? open_[i + kForm.spread] : Vec{};
    }
  }

  const PlanePair& planes_;
  int64_t column_, first_;  // The second is the first column of the input.
  int lanes_, parity_;
  LaneRange ranges_[kTerms][2];
  Ints meets_[kTerms];
  Vec values_[kTerms], open_[kOpen] = {}, taps_[kTaps][kTerms] = {};
};

}  // namespace primlib
