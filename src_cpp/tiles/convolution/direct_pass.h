// What the two kernels of a direct convolution have in common.
#pragma once

#include "base/kernel.h"
#include "tiles/convolution/filter.h"
#include "tiles/convolution/partition.h"
#include "tiles/convolution/slider.h"

namespace primlib {

class DirectPass : public Kernel {
 protected:
  explicit DirectPass(const Plan& plan)
      : filter_(plan["filter"]),
        partition_(plan["partition"]),
        slider_(plan["slider"], filter_),
        copied_values_(plan["copied_values"].integer()),
        nanoseconds_(plan["nanoseconds"].real()) {}

  // Those of the input that some `inputs` of a task's groups and columns stand for.
  Range input_channels(Range groups, Range columns, Range inputs) const {
    if (filter_.span) return {filter_.input_at(columns.begin), filter_.input_at(columns.end)};
    return channels(groups, filter_.inputs, inputs);
  }

  // The layout of a copy of the input, in `copied_values_` at `data`.
  Image copy_layout(const Image& input, float* data, const PixelBox& box, Range channels) const {
    const bool planar = filter_.has_few_inputs && input.strides.back() == 1;
    return Image::scratch(data, box, channels, planar);
  }

  Filter filter_;
  Partition<4, 2> partition_;  // Four axes make up the rows; then groups and outputs.
  Slider slider_;
  int64_t copied_values_;  // 0 where the input is read as it lies.
  double nanoseconds_;
};

}  // namespace primlib
