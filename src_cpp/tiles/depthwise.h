// Depthwise convolution with the common square windows. Neighbouring results share their inputs in
// registers, where contraction_in_groups.h loads one for each product. primlib/cpu/depthwise.py
// makes the plan.
#pragma once

#include <cstdint>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/contraction_of_integers.h"
#include "tiles/image.h"

namespace primlib {

// A rectangle of pixels with contiguous channels. `data` is where (0, 0) would lie, and the strides
// count bytes.
struct Plane {
  char* data;
  DataType type;
  Range lines, columns;
  int64_t line_stride, column_stride;

  // The height and width of a box, in one of its images.
  static Plane of(const Image& image, const PixelBox& box, int64_t n, int64_t channel) {
    const int64_t size = size_of(image.type), first = image.index({n, 0, 0, 0}, channel);
    return {static_cast<char*>(image.data) + first * size,
            image.type,
            box[2],
            box[3],
            image.strides[2] * size,
            image.strides[3] * size};
  }

  char* at(int64_t line, int64_t column) const {
    return data + line * line_stride + column * column_stride;
  }

  // Fetches the lines before `end`, in the order of memory.
  void fetch_lines(int64_t end, int64_t channels) const {
    for (int64_t line = lines.begin; line < std::min(lines.end, end); ++line) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        for (int64_t byte = 0; byte < channels * size_of(type); byte += kLineBytes) {
          __builtin_prefetch(at(line, column) + byte, 0, 2);
          asm volatile("");  // Or GCC drops the loops.
        }
      }
    }
  }

  // Counts the lines from a later one.
  void descend(int64_t count) {
    data = at(count, 0);
    lines = {lines.begin - count, lines.end - count};
  }
};

// All is f32, unless the plan reads bytes. Then the input is s8 or u8, the weights are s8, and the
// result is either or f32. The sums are in f32 all the same, and so exact below 2^24.
struct DepthwiseJob {
  Plane input;  // Zero outside.
  Plane result;
  int64_t channels;
  void* weights;  // As tiles/filter.h has them, with a span of 1.
  const float* bias = nullptr;
  bool rectifies = false;
  const int32_t* zero_points = nullptr;  // Of the input.
  Requantisation ending = {};            // Its column scales, its factor and its zero point.
};

// On each axis, tap k of result r meets the input at (r * stride + k * dilation - padding) /
// spread, if that is whole. A backward pass has its stride as `spread`, and the taps in reverse. At
// most one of the stride, the spread and the dilation is above 1.
class Depthwise {
 public:
  struct Window {
    int64_t top, left, dilation;
    bool is_reversed, prefetches;
  };

  // A plan of None gives one that is false.
  explicit Depthwise(const Plan& plan);

  explicit operator bool() const { return function_; }

  // Computes the result. For a gradient it reads the result instead, and adds to each weight once
  // for every 28 columns of a strip.
  void operator()(const DepthwiseJob& job) const { function_(job, window_); }

 private:
  void (*function_)(const DepthwiseJob&, const Window&) = nullptr;
  Window window_{};
};

}  // namespace primlib
