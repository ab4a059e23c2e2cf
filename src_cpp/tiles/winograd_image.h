// Images of any type and strides, and their results cut into tiles of 4 x 4.
#pragma once

#include <span>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/winograd_transforms.h"

namespace primlib::winograd {

inline int64_t length(Range range) { return range.end - range.begin; }
inline Range chunk_from(int64_t first, int64_t end) {
  return {first, std::min(first + kChunk, end)};
}
inline int64_t whole_vectors(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

// A place in the results. The source's window for it starts `top` and `left` before.
struct Pixel {
  int64_t image, y, x;
};

struct Image {
  explicit Image(const Plan& plan);

  // The same image in a buffer, with one group's channels.
  Image bound(void* buffer, int64_t group) const;

  // The pixels of a row by their channels.
  View view(Pixel first, int64_t channel) const {
    const int64_t offset = first.image * image_stride + (first.y - top) * row_stride +
                           (first.x - left) * pixel_stride + channel * channel_stride;
    return {advance(data, type, offset), pixel_stride, channel_stride};
  }

  // The places that hold a pixel and not padding.
  Range rows() const { return {top, top + height}; }
  Range columns() const { return {left, left + width}; }

  // Gives zeros in the padding, and up to a whole vector of channels.
  void read(Pixel first, int64_t row_count, int64_t column_count, Range channels,
            const Square& to) const;

  void* data = nullptr;
  DataType type;
  int64_t offset, image_stride, group_stride, channel_stride, row_stride, pixel_stride;
  int64_t height, width, top, left;
};

struct Tile : Pixel {
  int rows, columns;  // Fewer than 4 at the edges.
  int slot;           // Its row in the matrices of a block.
};

// Consecutive tiles, which go through the products together.
class TileBlock {
 public:
  static constexpr int kMostTiles = 128;
  // Tiles side by side that are converted together: 16 pixels, for whole transposes.
  static constexpr int kLongestRun = 4;

  // Tiles are counted along the rows, through all images of `height` x `width` results.
  TileBlock(int64_t height, int64_t width, Range tiles);

  int size() const { return size_; }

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
  Patches(const Image& image, std::span<const Tile> run, int size, Range channels);

  // Valid until the next call.
  Square operator[](size_t index);

 private:
  static constexpr int kWidth = TileBlock::kLongestRun * kTile + kTaps - 1;

  const Image& image_;
  std::span<const Tile> run_;
  int size_;
  Range channels_;
  bool is_copied_;
  alignas(64) float copy_[kPoints * kWidth * kChunk];
};

}  // namespace primlib::winograd
