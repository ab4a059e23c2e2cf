// The parts into which a direct convolution cuts its depth.
// primlib/cpu/convolutions/direct_blocks.py plans them.
#pragma once

#include <algorithm>

#include "tiles/convolution/filter.h"

namespace primlib {

// The batch counts as an axis with one tap.
struct Slice {
  PixelBox taps;
  Range inputs;
};

struct DepthSlices {
  Pixel kernel, taps;
  int64_t all_inputs, inputs;
  int64_t count;
  int64_t in_float;  // How many of them can be summed in 32 bits.

  DepthSlices(const Plan& plan, const Filter& filter)
      : kernel(filter.kernel),
        taps(pixel_from(plan["taps"])),
        all_inputs(filter.inputs),
        inputs(plan["inputs"].integer()),
        count(plan["total"].integer()),
        in_float(plan["in_float"].integer()) {}

  // The first is the largest.
  Slice operator[](int64_t index) const {
    const auto next_range = [&](int64_t length, int64_t block) {
      if (length <= block) return Range{0, length};
      const int64_t parts = divide_up(length, block), first = index % parts * block;
      index /= parts;
      return Range{first, std::min(length, first + block)};
    };
    Slice slice{{}, next_range(all_inputs, inputs)};
    for (int axis = kPixelAxes; axis-- > 0;)
      slice.taps[axis] = next_range(kernel[axis], taps[axis]);
    return slice;
  }
};

}  // namespace primlib
