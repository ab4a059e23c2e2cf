// The results of a convolution, sorted into classes that meet the input at the same taps.
//
// A class is one dense product, so padding costs neither a copy nor arithmetic. The phases of a
// strided backward pass are classes too. primlib/cpu/convolutions/window_classes.py makes the plan.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "base/arithmetic.h"
#include "base/plan.h"
#include "tiles/convolution/image.h"

namespace primlib {

// A class on one axis. Its j-th result is `result + j * result_step`. There its t-th tap is
// `tap + t * tap_step`, and meets the input at `input + j * input_step + t * input_per_tap`.
struct Segment {
  int64_t result, results, tap, taps, input;
};

struct WindowAxis {
  int64_t result_step, input_step, tap_step, input_per_tap;
  std::vector<Segment> segments;

  explicit WindowAxis(const Plan& plan)
      : result_step(plan["result_step"].integer()),
        input_step(plan["input_step"].integer()),
        tap_step(plan["tap_step"].integer()),
        input_per_tap(plan["input_per_tap"].integer()) {
    for (const Plan& segment : plan["segments"].items()) {
      const std::vector<int64_t> fields = segment.integers();
      segments.push_back({fields[0], fields[1], fields[2], fields[3], fields[4]});
    }
  }

  // Writes the segments that have some of `results`, cut down to those and to `taps`. Neighbours
  // that are left with the same taps become one.
  std::span<const Segment> clip(Range results, Range taps, Segment* to) const {
    size_t count = 0;
    for (const Segment& whole : segments) {
      const Range j = indices_in(results, whole.result, whole.results, result_step);
      if (j.size() == 0) continue;
      const Range t = indices_in(taps, whole.tap, whole.taps, tap_step);
      const Segment cut{whole.result + j.begin * result_step, j.size(),
                        whole.tap + t.begin * tap_step, t.size(),
                        whole.input + j.begin * input_step + t.begin * input_per_tap};
      if (count > 0 && continues(to[count - 1], cut)) {
        to[count - 1].results += cut.results;
      } else {
        to[count++] = cut;
      }
    }
    return {to, count};
  }

  // The part of the input that some segments read.
  Range reach(std::span<const Segment> some) const {
    Range range{INT64_MAX, 0};
    for (const Segment& segment : some) {
      if (segment.taps == 0) continue;
      const int64_t window = (segment.taps - 1) * input_per_tap;
      const int64_t last = segment.input + (segment.results - 1) * input_step;
      range.begin = std::min(range.begin, segment.input + std::min<int64_t>(window, 0));
      range.end = std::max(range.end, last + std::max<int64_t>(window, 0) + 1);
    }
    return range.end ? range : Range{0, 0};
  }

 private:
  bool continues(const Segment& first, const Segment& second) const {
    return first.result + first.results * result_step == second.result &&
           first.taps == second.taps && (first.tap == second.tap || first.taps == 0);
  }

  // The i below `count` for which `first + i * step` is in `range`.
  static Range indices_in(Range range, int64_t first, int64_t count, int64_t step) {
    const auto reaching = [&](int64_t bound) {
      const int64_t distance = std::max<int64_t>(bound - first, 0);
      return std::min(count, step == 1 ? distance : divide_up(distance, step));
    };
    return {reaching(range.begin), reaching(range.end)};
  }
};

// One segment of each axis.
struct WindowClass {
  Pixel result, results, tap, taps, input;
};

// Where the pixels of a class lie: at `origin + i * stride`, or else at `table[i]`.
struct ClassRows {
  int64_t count = 1, origin = 0, stride = 0;
  const int64_t* table = nullptr;

  ClassRows(const Pixel& counts, int64_t first, const Pixel& steps, int64_t* room,
            bool may_have_stride) {
    bool is_even = may_have_stride;
    for (int axis = kPixelAxes; axis-- > 0; count *= counts[axis]) {
      if (count == 1) stride = steps[axis];
      is_even &= counts[axis] == 1 || steps[axis] == count * stride;
    }
    if (is_even) {
      origin = first;
      return;
    }
    stride = 0;
    table = room;
    for_each_point(counts, first, steps, 0, {}, [&](int64_t row, int64_t) { *room++ = row; });
  }
};

using Segments = std::array<std::span<const Segment>, kPixelAxes>;

template <int kAxis = 0, class Function>
PRIMLIB_INLINE void for_each_class(const Segments& segments, const Function& function,
                                   WindowClass each = {}) {
  if constexpr (kAxis == kPixelAxes) {
    function(each);
  } else {
    for (const Segment& segment : segments[kAxis]) {
      each.result[kAxis] = segment.result;
      each.results[kAxis] = segment.results;
      each.tap[kAxis] = segment.tap;
      each.taps[kAxis] = segment.taps;
      each.input[kAxis] = segment.input;
      for_each_class<kAxis + 1>(segments, function, each);
    }
  }
}

}  // namespace primlib
