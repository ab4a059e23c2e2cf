#include "tiles/winograd_image.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace primlib::winograd {

Image::Image(const Plan& plan)
    : type(data_type(plan["dtype"])),
      offset(plan["offset"].integer()),
      image_stride(plan["image_stride"].integer()),
      group_stride(plan["group_stride"].integer()),
      channel_stride(plan["channel_stride"].integer()),
      row_stride(plan["row_stride"].integer()),
      pixel_stride(plan["pixel_stride"].integer()),
      height(plan["height"].integer()),
      width(plan["width"].integer()),
      top(plan["top"].integer()),
      left(plan["left"].integer()) {}

Image Image::bound(void* buffer, int64_t group) const {
  Image image = *this;
  image.data = advance(buffer, type, offset + group * group_stride);
  return image;
}

void Image::read(Pixel first, int64_t row_count, int64_t column_count, Range channels,
                 const Square& to) const {
  const int64_t count = length(channels);
  const auto clear = [&](int64_t y, int64_t begin, int64_t end, int64_t first_channel) {
    for (int64_t c = first_channel; c < count; c += kLanes) {
      for (int64_t x = begin; x < end; ++x) store(to.at(y, x) + c, Vec{});
    }
  };
  const int64_t begin = std::clamp<int64_t>(left - first.x, 0, column_count);
  const int64_t end = std::clamp(left + width - first.x, begin, column_count);
  for (int64_t y = 0; y < row_count; ++y) {
    if (begin == end || first.y + y < top || first.y + y >= top + height) {
      clear(y, 0, column_count, 0);
      continue;
    }
    clear(y, 0, begin, 0);
    clear(y, begin, end, count / kLanes * kLanes);
    clear(y, end, column_count, 0);
    to_f32(type, view({first.image, first.y + y, first.x + begin}, channels.begin), end - begin,
           count, to.at(y, begin), to.pixel_stride);
  }
}

TileBlock::TileBlock(int64_t height, int64_t width, Range tiles) : size_(length(tiles)) {
  const int64_t across = divide_up(width, kTile), down = divide_up(height, kTile);
  Pixel at{tiles.begin / across / down, tiles.begin / across % down * kTile,
           tiles.begin % across * kTile};
  const auto kind = [](const Tile& tile) {
    return tile.rows == kTile ? tile.columns == kTile : 2 + (tile.columns < kTile);
  };
  for (Tile& tile : std::span(tiles_, size_)) {
    tile = {at, static_cast<int>(std::min<int64_t>(kTile, height - at.y)),
            static_cast<int>(std::min<int64_t>(kTile, width - at.x)), 0};
    tile.slot = ends_[kind(tile)]++;
    at.x += kTile;
    if (at.x >= width) at = {at.image, at.y + kTile, 0};
    if (at.y >= height) at = {at.image + 1, 0, 0};
  }
  std::partial_sum(ends_, ends_ + 4, ends_);
  for (Tile& tile : std::span(tiles_, size_)) tile.slot += kind(tile) ? ends_[kind(tile) - 1] : 0;
}

Patches::Patches(const Image& image, std::span<const Tile> run, int size, Range channels)
    : image_(image),
      run_(run),
      size_(size),
      channels_(channels),
      is_copied_(image.type != DataType::f32 || image.channel_stride != 1 ||
                 length(channels) % kLanes) {
  if (!is_copied_) return;
  image.read(run[0], size, (run.size() - 1) * kTile + size, channels,
             {copy_, kWidth * kChunk, kChunk});
}

Square Patches::operator[](size_t index) {
  if (is_copied_) return {copy_ + index * kTile * kChunk, kWidth * kChunk, kChunk};
  const Tile& tile = run_[index];
  const Range rows = image_.rows(), columns = image_.columns();
  if (tile.y >= rows.begin && tile.y + size_ <= rows.end && tile.x >= columns.begin &&
      tile.x + size_ <= columns.end) {
    return {static_cast<float*>(image_.view(tile, channels_.begin).data), image_.row_stride,
            image_.pixel_stride};
  }
  const Square padded{copy_, kPoints * kChunk, kChunk};
  image_.read(tile, size_, size_, channels_, padded);
  return padded;
}

}  // namespace primlib::winograd
