// Images of any type and strides, and their results cut into tiles of 4 x 4.
#pragma once

#include <span>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/image.h"
#include "tiles/prefetch.h"
#include "tiles/winograd_transforms.h"

namespace primlib::winograd {

inline Range chunk_from(int64_t first, int64_t end) {
  return {first, std::min(first + kChunk, end)};
}
inline int64_t whole_vectors(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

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

  // The pixels of a row by their channels.
  View view(Place first, int64_t channel) const {
    const int64_t index = image.index(pixel_at(first), channel);
    return {advance(image.data, image.type, index), image.strides[3], image.channel_stride};
  }

  // Whether transforms can read or write these channels where they lie, as a `square`.
  bool holds_vectors(Range channels) const {
    return image.type == DataType::f32 && image.channel_stride == 1 &&
           channels.size() % kLanes == 0;
  }

  Square square(Place first, int64_t channel) const {
    return {static_cast<float*>(view(first, channel).data), image.strides[2], image.strides[3]};
  }

  // The places that hold a pixel and not padding.
  Range rows() const { return {top, top + height}; }
  Range rows(Place place) const {
    const int64_t plane = pixel_at(place)[1];
    return plane >= inner_planes.begin && plane < inner_planes.end ? rows() : Range{0, 0};
  }
  Range columns() const { return {left, left + width}; }

  // Skips the padding. Gives zeros up to a whole vector of channels.
  void read(Place first, int64_t row_count, int64_t column_count, Range channels,
            const Square& to) const;

  // The rows that squares of `size` reach from the second place but not yet from the first.
  Upcoming memory_between(Place from, Place to, int size, Range channels) const;

  Image image;
  int64_t group_stride, planes, height, width, top, left;
  Range inner_planes;  // The others are padding.
};

struct Tile : Place {
  int rows, columns;  // Fewer than 4 at the edges.
  int slot;           // Its row in the matrices of a block.
};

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
  Place last() const { return tiles_[size_ - 1]; }

  // The slots that need position (y, x). A tile cut short has no use for the point at infinity.
  Range slots(int y, int x) const {
    return {x == kPoints - 1 ? ends_[0] : 0,
            y == kPoints - 1 ? ends_[1] : ends_[x == kPoints - 1 ? 2 : 3]};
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
};

// The squares of `size` pixels at which a run's tiles start, in f32 with contiguous channels: where
// they lie if they can be, or else in a copy.
class Patches {
 public:
  // At most kChunk channels.
  Patches(const Frame& frame, std::span<const Tile> run, int size, Range channels);

  Patch operator[](size_t index);

 private:
  static constexpr int kWidth = TileBlock::kLongestRun * kTile + kTaps - 1;

  const Frame& frame_;
  std::span<const Tile> run_;
  int size_;
  Range channels_;
  alignas(64) float copy_[kPoints * kWidth * kChunk];
};

inline Upcoming contiguous(const float* first, int64_t count) {
  return {first, 1, count * int64_t{sizeof(float)}, 0};
}

// The 36 products leave the memory idle, so they take turns to fetch the first `count` streams.
// With more than a chunk of patches, which may have left the cache, the odd products fetch those
// instead.
struct Fetches {
  int count, period;
  Instalments streams[3];

  Fetches(int count, int64_t channels) : count(count), period(channels > kChunk ? 2 : 1) {}

  int64_t turns() const { return kPositions / period / count; }

  Upcoming next(int position, const Upcoming& patches) {
    return position % period ? patches : streams[position / period % count].next();
  }
};

}  // namespace primlib::winograd
