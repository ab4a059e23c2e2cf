// Convolution of planes whose groups have one input, or few. The main tile would load a value for
// each product there. These tiles slide along a line, so that each value meets all the taps of that
// line of the window. primlib/cpu/convolutions/slider.py makes the plan.
#pragma once

#include <cstdint>

#include "base/plan.h"
#include "tiles/convolution/filter.h"
#include "tiles/convolution/slider_tiles.h"

namespace primlib {

// A rectangle of pixels. `data` is where (0, 0) would lie, and the strides count bytes.
struct Plane {
  char* data;
  DataType type;
  Range lines, columns;
  int64_t line_stride, column_stride, channel_stride;

  // The height and width of a box, in one of its images.
  static Plane of(const Image& image, const PixelBox& box, int64_t n, int64_t channel) {
    const int64_t size = size_of(image.type), first = image.index({n, 0, 0, 0}, channel);
    return {static_cast<char*>(image.data) + first * size,
            image.type,
            box[2],
            box[3],
            image.strides[2] * size,
            image.strides[3] * size,
            image.channel_stride * size};
  }
};

// One group, or many of one channel each.
struct SliderJob {
  Plane input;   // Zero outside.
  Plane result;  // Its channels are contiguous.
  int64_t inputs, outputs;
  sliding::Operands operands;
};

class Slider {
 public:
  // A plan of None gives one that is false.
  Slider(const Plan& plan, const Filter& filter);

  explicit operator bool() const { return tiles_.whole; }

  // Computes the result. For a gradient it reads the result instead, and adds to each weight at
  // most once for every piece of a line.
  void operator()(const SliderJob& job) const;

 private:
  // Tap k of result r meets the input at (r * stride + k * dilation - padding) / spread, if that is
  // whole. A backward pass has its stride as `spread`, and the taps in reverse. At most one of the
  // stride, the spread and the dilation is above 1.
  struct Course {
    int64_t taps, stride, spread, dilation, padding;

    static Course from(const Plan& plan);
    int64_t input(int64_t result, int64_t tap) const;
    int64_t steps_to(int64_t input, int64_t from) const;
  };

  void list_terms(const SliderJob& job, Term* terms) const;
  sliding::Layout layout_of(const SliderJob& job) const;
  std::span<const sliding::Lines> sort_lines(const SliderJob& job, Range lines, const Term* terms,
                                             sliding::Lines* room) const;
  sliding::Piece piece_at(const SliderJob& job, int64_t column, int64_t longest) const;
  void cover(const SliderJob& job, sliding::Band band, int64_t lines) const;

  Course down_{}, across_{};
  sliding::Tiles tiles_{};
  sliding::Layout layout_{};
  int64_t tap_line_stride_ = 0, input_stride_ = 0, first_tap_ = 0;  // In the weights.
  int64_t band_ = 0;
  bool prefetches_line_ = false, prefetches_channels_ = false;
};

}  // namespace primlib
