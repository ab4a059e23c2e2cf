#include "tiles/winograd/winograd_tiles.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace primlib::winograd {
namespace {

// Of a tile's four places, those that hold the `left` results of an axis.
Range results_of_tile(int64_t left) {
  return left <= kTile / 2 ? Range{1, 1 + left} : Range{0, std::min<int64_t>(left, kTile)};
}

// A bit for each point that the last tile on an axis has no use for, if it is cut short.
unsigned unused_points(int64_t length) {
  return 1u << (kPoints - 1) | results_of_tile(length % kTile).begin;
}

}  // namespace

Frame::Frame(const Plan& plan)
    : image(Image::from(plan["image"])),
      group_stride(plan["group_stride"].integer()),
      planes(plan["planes"].integer()),
      height(plan["height"].integer()),
      width(plan["width"].integer()),
      top(plan["top"].integer()),
      left(plan["left"].integer()),
      inner_planes(range_from(plan["inner_planes"])) {}

PixelBox Frame::inside(Place first, int64_t row_count, int64_t column_count) const {
  const auto [n, z, y, x] = pixel_at(first);
  const Range ys = within(rows(first), first.y, row_count);
  const Range xs = within(columns(), first.x, column_count);
  return {{{n, n + 1}, {z, z + 1}, {y + ys.begin, y + ys.end}, {x + xs.begin, x + xs.end}}};
}

Square Frame::read(Place first, int64_t row_count, int64_t column_count, Range channels,
                   float* copy) const {
  if (holds_vectors()) return square(first, channels.begin);
  const PixelBox box = inside(first, row_count, column_count);
  const Image dense = Image::scratch(copy, box, channels);
  copy_box(image, dense, box, channels);
  return square_of(dense, pixel_at(first), channels.begin);
}

Upcoming Frame::memory_for(const Frame& results, Range tiles, Range task, int top_row,
                           Range channels) const {
  const int64_t lead = divide_up(results.width, kTile);
  const int64_t first_tile = tiles.begin + (tiles.begin > task.begin ? lead : 0);
  if (first_tile >= task.end) return {};
  Place from = place_of(results, first_tile);
  const Place to = place_of(results, std::min(tiles.end + lead, task.end - 1));
  const bool is_planar = image.channel_stride > image.strides[2];
  if (is_planar && from.image != to.image) from = {to.image, 0, 0};
  const auto start_of = [&](Place place) {
    const int64_t y = std::clamp(place.y + top_row, top, top + height);
    const int64_t share = place.x * std::min<int64_t>(kTile, top + height - y);
    return static_cast<const char*>(at({place.image, y, left + share}, channels.begin));
  };
  const char* first = start_of(from);
  const int64_t bytes = start_of(to) - first;
  if (bytes <= 0) return {};
  return {first, is_planar ? channels.size() : 1, bytes,
          image.channel_stride * size_of(image.type)};
}

Place place_of(const Frame& results, int64_t tile) {
  const int64_t across = divide_up(results.width, kTile), down = divide_up(results.height, kTile);
  return {tile / across / down, tile / across % down * kTile, tile % across * kTile};
}

TileBlock::TileBlock(const Frame& results, Range tiles)
    : size_(tiles.size()),
      unused_by_low_(unused_points(results.height)),
      unused_by_narrow_(unused_points(results.width)) {
  const int64_t height = results.height, width = results.width;
  auto [image, y, x] = place_of(results, tiles.begin);
  uint8_t kinds[kMostTiles];
  for (int i = 0; i < size_; ++i) {
    const bool is_high = height - y >= kTile, is_wide = width - x >= kTile;
    kinds[i] = is_high ? is_wide : 2 + !is_wide;
    Tile& tile = tiles_[i];
    tile.rows = results_of_tile(height - y);
    tile.columns = results_of_tile(width - x);
    tile.image = image;
    tile.y = y - tile.rows.begin;
    tile.x = x - tile.columns.begin;
    tile.slot = ends_[kinds[i]]++;
    if ((x += kTile) < width) continue;
    x = 0;
    if ((y += kTile) < height) continue;
    y = 0;
    ++image;
  }
  std::partial_sum(ends_, ends_ + 4, ends_);
  for (int i = 0; i < size_; ++i) tiles_[i].slot += kinds[i] ? ends_[kinds[i] - 1] : 0;
}

}  // namespace primlib::winograd
