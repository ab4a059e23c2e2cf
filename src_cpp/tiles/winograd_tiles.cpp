#include "tiles/winograd_tiles.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace primlib::winograd {

Frame::Frame(const Plan& plan)
    : image(Image::from(plan["image"])),
      group_stride(plan["group_stride"].integer()),
      planes(plan["planes"].integer()),
      height(plan["height"].integer()),
      width(plan["width"].integer()),
      top(plan["top"].integer()),
      left(plan["left"].integer()),
      inner_planes(range_from(plan["inner_planes"])) {}

void Frame::read(Place first, int64_t row_count, int64_t column_count, Range channels,
                 const Square& to) const {
  if (const int64_t last = channels.size() / kLanes * kLanes; last < channels.size()) {
    for (int64_t y = 0; y < row_count; ++y) {
      for (int64_t x = 0; x < column_count; ++x) store(to.at(y, x) + last, Vec{});
    }
  }
  const auto [n, z, y, x] = pixel_at(first);
  const Range ys = within(rows(first), first.y, row_count),
              xs = within(columns(), first.x, column_count);
  Image copy{to.data, DataType::f32, 0, {0, 0, to.row_stride, to.pixel_stride}, 1};
  copy.offset = -copy.index({0, 0, y, x}, channels.begin);
  copy_box(image, copy,
           {{{n, n + 1}, {z, z + 1}, {y + ys.begin, y + ys.end}, {x + xs.begin, x + xs.end}}},
           channels);
}

Upcoming Frame::memory_between(Place from, Place to, int size, Range channels) const {
  const bool is_planar = image.channel_stride > image.strides[2];
  if (is_planar && from.image != to.image) from = {to.image, top - size, 0};
  const auto end_of = [&](Place place) {
    const Place next{place.image, std::clamp(place.y + size, top, top + height), left};
    return static_cast<const char*>(view(next, channels.begin).data);
  };
  const int64_t bytes = end_of(to) - end_of(from);
  if (bytes <= 0) return {};
  return {end_of(from), is_planar ? channels.size() : 1, bytes,
          image.channel_stride * size_of(image.type)};
}

Place place_of(const Frame& results, int64_t tile) {
  const int64_t across = divide_up(results.width, kTile), down = divide_up(results.height, kTile);
  return {tile / across / down, tile / across % down * kTile, tile % across * kTile};
}

TileBlock::TileBlock(const Frame& results, Range tiles) : size_(tiles.size()) {
  const int64_t height = results.height, width = results.width;
  Place at = place_of(results, tiles.begin);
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

Patches::Patches(const Frame& frame, std::span<const Tile> run, int size, Range channels)
    : frame_(frame), run_(run), size_(size), channels_(channels) {
  if (frame.holds_vectors(channels)) return;
  frame.read(run[0], size, (run.size() - 1) * kTile + size, channels,
             {copy_, kWidth * kChunk, kChunk});
}

Patch Patches::operator[](size_t index) {
  const Tile& tile = run_[index];
  const Square copied{copy_ + index * kTile * kChunk, kWidth * kChunk, kChunk};
  return {frame_.holds_vectors(channels_) ? frame_.square(tile, channels_.begin) : copied,
          bits_of(within(frame_.rows(tile), tile.y, size_)),
          bits_of(within(frame_.columns(), tile.x, size_))};
}

}  // namespace primlib::winograd
