// Where the taps of a convolution meet src. On each axis, tap k of result r meets it at
// r * stride + k * dilation - padding.
#pragma once

#include <algorithm>

#include "base/plan.h"
#include "tiles/convolution/image.h"

namespace primlib {

// The `index`-th point of a box, as a box.
inline PixelBox point_of(PixelBox box, int64_t index) {
  for (int axis = kPixelAxes; axis-- > 0;) {
    const int64_t size = box[axis].size(), at = box[axis].begin + index % size;
    box[axis] = {at, at + 1};
    index /= size;
  }
  return box;
}

struct SlidingTaps {
  Pixel extents, strides, dilations, paddings;  // The extents are those of src.

  explicit SlidingTaps(const Plan& plan)
      : extents(pixel_from(plan["extents"])),
        strides(pixel_from(plan["strides"])),
        dilations(pixel_from(plan["dilations"])),
        paddings(pixel_from(plan["paddings"])) {}

  int64_t at(int axis, int64_t result, int64_t tap) const {
    return result * strides[axis] + tap * dilations[axis] - paddings[axis];
  }

  // The part of src, padding included, that some taps of some results meet.
  PixelBox reach(const PixelBox& results, const PixelBox& taps) const {
    PixelBox met;
    for (int axis = 0; axis < kPixelAxes; ++axis) {
      met[axis] = {at(axis, results[axis].begin, taps[axis].begin),
                   at(axis, results[axis].end - 1, taps[axis].end - 1) + 1};
    }
    return met;
  }

  // The same without the padding.
  PixelBox reach_inside(const PixelBox& results, const PixelBox& taps) const {
    PixelBox met = reach(results, taps);
    for (int axis = 0; axis < kPixelAxes; ++axis) {
      met[axis] = {std::clamp<int64_t>(met[axis].begin, 0, extents[axis]),
                   std::clamp<int64_t>(met[axis].end, 0, extents[axis])};
    }
    return met;
  }

  // Those of `results` at which a tap meets src and not its padding.
  PixelBox results_inside(PixelBox results, const Pixel& tap) const {
    for (int axis = 0; axis < kPixelAxes; ++axis) {
      const auto reaching = [&](int64_t bound) {
        const int64_t distance = std::max<int64_t>(bound - at(axis, 0, tap[axis]), 0);
        return std::clamp(divide_up(distance, strides[axis]), results[axis].begin,
                          results[axis].end);
      };
      results[axis] = {reaching(0), reaching(extents[axis])};
    }
    return results;
  }
};

}  // namespace primlib
