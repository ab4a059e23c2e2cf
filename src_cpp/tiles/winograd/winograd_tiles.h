// Images of any type and strides, and their results cut into tiles of 4 x 4.
#pragma once

#include <span>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/convolution/image.h"
#include "tiles/prefetch.h"
#include "tiles/winograd/winograd_transforms.h"

namespace primlib::winograd {

// Calls `function(part)` for the parts of `size` that cover a range.
template <class Function>
PRIMLIB_INLINE void for_each_part(Range range, int64_t size, Function function) {
  for (int64_t first = range.begin; first < range.end; first += size) {
    function(Range{first, std::min(first + size, range.end)});
  }
}

inline Range part_of(int64_t length, int64_t size, int64_t index) {
  return {index * size, std::min((index + 1) * size, length)};
}

// The part of `range`, counted from `origin`, that lies in [0, count).
inline Range within(Range range, int64_t origin, int64_t count) {
  const int64_t begin = std::clamp<int64_t>(range.begin - origin, 0, count);
  return {begin, std::clamp(range.end - origin, begin, count)};
}

inline Range range_from(const Plan& plan) {
  return {plan.items()[0].integer(), plan.items()[1].integer()};
}

// A place in the results, or in the padded source. Each plane of a volume counts as an image.
struct Place {
  int64_t image, y, x;
};

// One group's channels of an image, within padding of `top` and `left` places.
struct Frame {
  explicit Frame(const Plan& plan);

  Frame bound(void* buffer, int64_t group) const {
    Frame frame = *this;
    frame.image.data = advance(buffer, image.type, group * group_stride);
    return frame;
  }

  Pixel pixel_at(Place place) const {
    if (planes == 1) return {place.image, 0, place.y - top, place.x - left};
    return {place.image / planes, place.image % planes, place.y - top, place.x - left};
  }

  void* at(Place place, int64_t channel) const {
    return advance(image.data, image.type, image.index(pixel_at(place), channel));
  }

  // Whether transforms can read or write it where it lies, as a `square`.
  bool holds_vectors() const { return image.type == DataType::f32 && image.channel_stride == 1; }

  Square square(Place first, int64_t channel) const {
    return {static_cast<float*>(at(first, channel)), image.strides[2], image.strides[3]};
  }

  // The places that hold a pixel and not padding.
  Range rows() const { return {top, top + height}; }
  Range rows(Place place) const {
    const int64_t plane = pixel_at(place)[1];
    return plane >= inner_planes.begin && plane < inner_planes.end ? rows() : Range{0, 0};
  }
  Range columns() const { return {left, left + width}; }

  // Those pixels of a box that are not padding.
  PixelBox inside(Place first, int64_t row_count, int64_t column_count) const;

  // The box where it lies, or else in `copy`, which has room for whole vectors of channels.
  Square read(Place first, int64_t row_count, int64_t column_count, Range channels,
              float* copy) const;

  // What to fetch for the `tiles` of `results`, which are a block of a `task`. The rows from
  // `top_row` on of their squares come into use together, so each tile fetches its share of those a
  // row of tiles ahead.
  Upcoming memory_for(const Frame& results, Range tiles, Range task, int top_row,
                      Range channels) const;

  Image image;
  int64_t group_stride, planes, height, width, top, left;
  Range inner_planes;  // The others are padding.
};

// A tile that the edge cuts to one or two results starts a place early: its middle two need only
// four of the points.
struct Tile : Place {
  Range rows, columns;  // Of its four, those that are results.
  int slot;             // Its row in the matrices of a block.
};

// A scratch image as a square, whose `origin` may lie outside it.
inline Square square_of(const Image& copy, const Pixel& origin, int64_t channel) {
  return {static_cast<float*>(copy.data) + copy.index(origin, channel), copy.strides[2],
          copy.strides[3]};
}

// Tiles are counted along the rows, through all the images of `results`.
Place place_of(const Frame& results, int64_t tile);

// Consecutive tiles, which go through the products together.
class TileBlock {
 public:
  static constexpr int kMostTiles = 128;
  // Tiles side by side that are converted together. Their patches nearly fill whole transposes.
  static constexpr int kLongestRun = 7;

  TileBlock(const Frame& results, Range tiles);

  int size() const { return size_; }

  // The slots that need a position.
  Range slots(int y, int x) const {
    const bool skips_low = unused_by_low_ >> y & 1, skips_narrow = unused_by_narrow_ >> x & 1;
    return {skips_narrow ? ends_[0] : 0, ends_[skips_low ? 1 : skips_narrow ? 2 : 3]};
  }

  template <class Function>
  void for_each_run(Function function) const {
    for (int first = 0, end = 1; first < size_; first = end++) {
      while (end < size_ && end < first + kLongestRun && tiles_[end].x > 0) ++end;
      function(std::span(tiles_ + first, tiles_ + end));
    }
  }

 private:
  Tile tiles_[kMostTiles];
  int size_;
  int ends_[4] = {};  // Of the slots of narrow, whole, low, and both narrow and low tiles.
  unsigned unused_by_low_, unused_by_narrow_;  // A bit for each point.
};

// The squares of `size` pixels at which a run's tiles start, in f32 with contiguous channels: where
// they lie if they can be, or else in a copy.
class Patches {
 public:
  static constexpr int kMostPixels = kPoints * (TileBlock::kLongestRun * kTile + kTaps - 1);

  // At most kChunk channels.
  Patches(const Frame& frame, std::span<const Tile> run, int size, Range channels)
      : run_(run),
        reach_(size - kTile),
        rows_(met(frame.rows(run[0]), run[0].y, run[0].rows)),
        columns_(frame.columns()),
        first_(frame.read(run[0], size, run.back().x - run[0].x + size, channels, copy_)) {}

  Patch operator[](size_t index) const {
    const Tile& tile = run_[index];
    return {first_.from(tile.x - run_[0].x), rows_, met(columns_, tile.x, tile.columns)};
  }

 private:
  // A bit for each of `pixels`, counted from `origin`, that some of a tile's `results` meet.
  unsigned met(Range pixels, int64_t origin, Range results) const {
    return bits_of(within(pixels, origin, results.end + reach_)) & -(1u << results.begin);
  }

  alignas(64) float copy_[kMostPixels * kChunk];
  std::span<const Tile> run_;
  int reach_;
  unsigned rows_;
  Range columns_;
  Square first_;
};

}  // namespace primlib::winograd
