// The weights of a direct convolution, as its tiles read them and write their gradient.
// primlib/cpu/convolutions/filter.py makes the plan.
#pragma once

#include <cstdint>

#include "base/plan.h"
#include "tiles/contraction/contraction.h"
#include "tiles/convolution/image.h"

namespace primlib {

// From outermost to innermost: groups, panels of outputs, taps, inputs, the outputs of a panel.
//
// Groups of `span` channels, for contraction_in_groups.h, lie side by side in the panels. They
// count as one group, whose `outputs` are all the channels and whose `inputs` are the span.
// For a narrow product, each output of the one panel holds `width` inputs. If `channels` is not
// 0, only so many of the inputs exist, and a copy of the data has zeros for the others.
// For the integer tile, `inputs` count steps, each of `step` neighbours among a group's `channels`.
struct Filter {
  DataType type;
  int span, width;  // Both are 0 for the main tile.
  int step;         // 0 for the other tiles.
  int64_t channels, inputs, outputs;
  int64_t panel;  // kPanel, or fewer if that holds all outputs.
  Pixel kernel, tap_strides;
  int64_t panel_stride, group_stride;
  // With few inputs each is a term of its own, and may lie in a plane of its own.
  bool has_few_inputs;
  // Whether `inputs` count pairs of bf16 among `channels`. A gradient pairs pixels instead.
  bool in_pairs;

  explicit Filter(const Plan& plan)
      : type(data_type(plan["dtype"])),
        span(plan["span"].integer()),
        width(plan["width"].integer()),
        step(plan["step"].integer()),
        channels(plan["channels"].integer()),
        inputs(plan["inputs"].integer()),
        outputs(plan["outputs"].integer()),
        panel(plan["panel"].integer()),
        kernel(pixel_from(plan["kernel"])),
        panel_stride(inputs * panel),
        has_few_inputs(plan["has_few_inputs"].flag()),
        in_pairs(plan["in_pairs"].flag()) {
    for (int axis = kPixelAxes; axis-- > 0; panel_stride *= kernel[axis]) {
      tap_strides[axis] = panel_stride;
    }
    group_stride = divide_up(outputs, panel) * panel_stride;
  }

  int64_t weight_bytes() const { return step ? step : in_pairs ? sizeof(Pair) : size_of(type); }

  void* at(void* weights, int64_t index) const {
    return static_cast<char*>(weights) + index * weight_bytes();
  }

  // The weights of one panel for some taps and inputs: one run for each tap.
  Upcoming runs(void* weights, int64_t group, int64_t output, const PixelBox& taps,
                Range some) const {
    const int64_t row_bytes = panel * weight_bytes();
    return {at(weights, index(group, output, corner(taps), some.begin)), volume(taps),
            some.size() * row_bytes, inputs * row_bytes};
  }

  int64_t terms_per_tap(int64_t count) const {
    return has_few_inputs ? count : width ? count / width : 1;
  }

  // The input that an output's own group starts at, within a span.
  int64_t input_at(int64_t output) const { return step ? output / step : output; }

  // `output` is the first of a panel.
  int64_t index(int64_t group, int64_t output, const Pixel& tap, int64_t input) const {
    return group * group_stride + output / kPanel * panel_stride + dot(tap, tap_strides) +
           input * panel;
  }
};

// The channels from a range of the first group to the same range of the last.
inline Range channels(Range groups, int64_t per_group, Range range) {
  return {groups.begin * per_group + range.begin, (groups.end - 1) * per_group + range.end};
}

// Moves sums that a T can carry no further on to totals in f64, and leaves the totals, in f32.
template <class T = float>
void carry(float* sums, double* totals, int64_t count, bool is_first) {
  for (int64_t i = 0; i < count; ++i) {
    const double sum = load_as<T>(sums + i);
    totals[i] = is_first ? sum : totals[i] + sum;
    sums[i] = totals[i];
  }
}

}  // namespace primlib
