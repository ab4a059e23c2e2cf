#include "tiles/convolution/image.h"

#include <algorithm>

#include "tiles/stages/epilogue.h"

namespace primlib {

Image Image::from(const Plan& plan) {
  return {nullptr, data_type(plan["dtype"]), plan["offset"].integer(), pixel_from(plan["strides"]),
          plan["channel_stride"].integer()};
}

Image Image::scratch(float* data, const PixelBox& box, Range channels, bool planar) {
  Image image{data, DataType::f32, 0, {}, planar ? volume(box) : 1};
  int64_t stride = planar ? 1 : padded_channels(channels.size());
  for (int axis = kPixelAxes; axis-- > 0; stride *= box[axis].size()) image.strides[axis] = stride;
  image.offset = -image.index(corner(box), channels.begin);
  return image;
}

void for_each_run(const PixelBox& box, int64_t first_channel, std::span<const Image> images,
                  FunctionRef<const View*, int64_t> function) {
  int along = kPixelAxes - 1;
  while (along > 0 && box[along].size() == 1) --along;
  PixelBox starts = box;
  int64_t pixels = 1;
  for (int axis = along; axis >= 0; --axis) {
    const auto continues = [&](const Image& image) {
      return image.strides[axis] == pixels * image.strides[along];
    };
    if (box[axis].size() != 1 && !std::ranges::all_of(images, continues)) break;
    pixels *= box[axis].size();
    starts[axis].end = starts[axis].begin + 1;
  }
  if (pixels == 0) return;

  View views[2 + Epilogue::kMaxOperands];
  for (int64_t n = starts[0].begin; n < starts[0].end; ++n) {
    for (int64_t z = starts[1].begin; z < starts[1].end; ++z) {
      for (int64_t y = starts[2].begin; y < starts[2].end; ++y) {
        for (size_t i = 0; i < images.size(); ++i) {
          const Image& image = images[i];
          const int64_t first = image.index({n, z, y, box[3].begin}, first_channel);
          views[i] = {advance(image.data, image.type, first), image.strides[along],
                      image.channel_stride};
        }
        function(views, pixels);
      }
    }
  }
}

Upcoming memory_of(const Image& image, PixelBox box, const PixelBox& held, Range channels) {
  const auto starts_alike = [&](int axis) { return box[axis].begin == held[axis].begin; };
  if (starts_alike(0) && starts_alike(1) && starts_alike(3)) {
    box[2].begin = std::min(std::max(box[2].begin, held[2].end), box[2].end);
  }
  const int64_t step = image.strides[3], size = size_of(image.type);
  int64_t pixels = box[3].size();
  for (int axis = 2; axis >= 0; --axis) {
    if (box[axis].size() > 1 && image.strides[axis] != pixels * step) {
      box[axis].begin = box[axis].end - 1;
    }
    pixels *= box[axis].size();
  }
  const void* first = advance(image.data, image.type, image.index(corner(box), channels.begin));
  if (image.channel_stride == 1) return {first, pixels, channels.size() * size, step * size};
  if (step == 1 && pixels > 0)
    return {first, channels.size(), pixels * size, image.channel_stride * size};
  return {};
}

void copy_box(const Image& from, const Image& to, const PixelBox& box, Range channels) {
  const Image both[] = {from, to};
  for_each_run(box, channels.begin, both, [&](const View* views, int64_t pixels) {
    const View &source = views[0], &target = views[1];
    float* copy = static_cast<float*>(target.data);
    if (target.column_stride == 1) {
      to_f32(from.type, source, pixels, channels.size(), copy, target.row_stride);
    } else if (target.row_stride == 1) {
      to_f32(from.type, {source.data, source.column_stride, source.row_stride}, channels.size(),
             pixels, copy, target.column_stride);
    } else {
      for (int64_t channel = 0; channel < channels.size(); ++channel) {
        to_f32(from.type, source.from(from.type, 0, channel), pixels, 1,
               copy + channel * target.column_stride, target.row_stride);
      }
    }
  });
}

void copy_pairs(const Image& from, const Image& to, const PixelBox& box, Range pairs,
                int64_t channels) {
  if (from.type == DataType::f32) return copy_box(from, to, box, pairs);
  const Range wanted{2 * pairs.begin, std::min(2 * pairs.end, channels)};
  const int64_t pixels = volume(box), pitch = to.strides.back();
  float* first = static_cast<float*>(to.data);
  const Image wide = Image::scratch(first + pixels * pitch, box, wanted);
  copy_box(from, wide, box, wanted);
  for (int64_t i = 0; wanted.size() % 2 && i < pixels; ++i) first[i * pitch + pairs.size() - 1] = 0;
  from_f32(DataType::bf16, first + pixels * pitch, wide.strides.back(), pixels, wanted.size(),
           {first, 2 * pitch, 1});
}

void pair_up(float* values, int64_t count, int64_t distance) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    store_as(values + i, load_as<Bits>(values + i) | load_as<Bits>(values + i + distance) >> 16);
  }
  for (; i < count; ++i) {
    store_as(values + i,
             load_as<uint32_t>(values + i) | load_as<uint32_t>(values + i + distance) >> 16);
  }
}

void copy_padded_box(const Image& from, const Pixel& extents, const Image& to, const PixelBox& box,
                     Range channels) {
  const auto clear = [&](const PixelBox& part) {
    for_each_run(part, channels.begin, {&to, 1}, [&](const View* view, int64_t pixels) {
      const bool planar = view->column_stride != 1;
      const int64_t lines = planar ? channels.size() : pixels;
      const int64_t length = planar ? pixels : channels.size();
      for (int64_t line = 0; line < lines; ++line) {
        float* first = static_cast<float*>(view->data) +
                       line * (planar ? view->column_stride : view->row_stride);
        const int64_t step = planar ? view->row_stride : 1;
        for (int64_t i = 0; i < length; ++i) first[i * step] = 0;
      }
    });
  };
  PixelBox inside = box;
  for (int axis = 0; axis < kPixelAxes; ++axis) {
    const auto [begin, end] = box[axis];
    const Range kept{std::clamp<int64_t>(0, begin, end), std::clamp(extents[axis], begin, end)};
    for (const Range margin : {Range{begin, kept.begin}, Range{kept.end, end}}) {
      inside[axis] = margin;
      if (margin.size() > 0) clear(inside);
    }
    inside[axis] = kept;
  }
  copy_box(from, to, inside, channels);
}

}  // namespace primlib
