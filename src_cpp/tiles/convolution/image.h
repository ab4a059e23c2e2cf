// Boxes of pixels in strided tensors, and their copies in f32.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"
#include "base/function_ref.h"
#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

// The batch, the depth, the height and the width.
constexpr int kPixelAxes = 4;
using Pixel = std::array<int64_t, kPixelAxes>;
using PixelBox = std::array<Range, kPixelAxes>;

inline int64_t volume(const PixelBox& box) {
  return box[0].size() * box[1].size() * box[2].size() * box[3].size();
}

inline Pixel corner(const PixelBox& box) {
  return {box[0].begin, box[1].begin, box[2].begin, box[3].begin};
}

inline Pixel sizes(const PixelBox& box) {
  return {box[0].size(), box[1].size(), box[2].size(), box[3].size()};
}

inline Pixel times(const Pixel& a, const Pixel& b) {
  return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]};
}

inline int64_t dot(const Pixel& a, const Pixel& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

inline Pixel pixel_from(const Plan& plan) {
  const auto& items = plan.items();
  return {items[0].integer(), items[1].integer(), items[2].integer(), items[3].integer()};
}

// Calls `function(a, b)` with two offsets for each point of a lattice, the last axis fastest.
template <class Function>
PRIMLIB_INLINE void for_each_point(const Pixel& counts, int64_t a, const Pixel& a_steps, int64_t b,
                                   const Pixel& b_steps, Function function) {
  const int64_t width = counts[3], a_step = a_steps[3], b_step = b_steps[3];
  for (Pixel line{}; line[0] < counts[0]; ++line[0]) {
    for (line[1] = 0; line[1] < counts[1]; ++line[1]) {
      for (line[2] = 0; line[2] < counts[2]; ++line[2]) {
        const int64_t a_line = a + dot(line, a_steps), b_line = b + dot(line, b_steps);
        for (int64_t x = 0; x < width; ++x) function(a_line + x * a_step, b_line + x * b_step);
      }
    }
  }
}

// Some of the runs of `whole`.
inline Upcoming share(const Upcoming& whole, Range runs) {
  return {static_cast<const char*>(whole.data) + runs.begin * whole.stride, runs.size(),
          whole.bytes, whole.stride};
}

inline Upcoming share(const Upcoming& whole, int64_t parts, int64_t part) {
  return parts == 1 ? whole : share(whole, split_evenly(whole.count, parts, part));
}

// Channel c of pixel p is element `offset + dot(p, strides) + c * channel_stride` of `data`.
struct Image {
  void* data;
  DataType type;
  int64_t offset;
  Pixel strides;
  int64_t channel_stride;

  // With no data yet: see `in`.
  static Image from(const Plan& plan);

  // A layout for a box of f32 at `data`, of at most `padded_channels` values a pixel.
  static Image scratch(float* data, const PixelBox& box, Range channels, bool planar = false);

  Image in(void* buffer) const { return {buffer, type, offset, strides, channel_stride}; }

  int64_t index(const Pixel& pixel, int64_t channel) const {
    return offset + dot(pixel, strides) + channel * channel_stride;
  }
};

// Whole vectors, and no large power of two: that would put all pixels in a few sets of a cache.
inline int64_t padded_channels(int64_t channels) {
  if (channels < kLanes) return channels;
  const int64_t whole = divide_up(channels, kLanes) * kLanes;
  return whole % 128 ? whole : whole + 16;
}

// Cuts a box into the fewest runs whose pixels are evenly spaced in each image. Calls
// `function(views, pixels)` on each, with a view of pixels x channels for each image.
void for_each_run(const PixelBox& box, int64_t first_channel, std::span<const Image> images,
                  FunctionRef<const View*, int64_t> function);

// What a box adds to one that is `held` in cache, as far as that is one run of lines.
Upcoming memory_of(const Image& image, PixelBox box, const PixelBox& held, Range channels);

// `to` is a scratch image.
void copy_box(const Image& from, const Image& to, const PixelBox& box, Range channels);

// The same for `pairs` of neighbours in bf16, with a zero after the last of `channels`. The scratch
// has room for twice as many values again. An image of f32 holds such pairs already.
void copy_pairs(const Image& from, const Image& to, const PixelBox& box, Range pairs,
                int64_t channels);

// Gives each of `count` values, which are bf16 in f32, the one `distance` later as its partner.
void pair_up(float* values, int64_t count, int64_t distance);

// `copy_box` for a box that may reach outside an image of `extents`, where it holds zeros.
void copy_padded_box(const Image& from, const Pixel& extents, const Image& to, const PixelBox& box,
                     Range channels);

}  // namespace primlib
