#include "tiles/winograd/winograd_parts.h"

#include <algorithm>

namespace primlib::winograd {
namespace {

// Copies a few channels of a box, less its padding, and touches no others.
void stack(const Frame& src, Place first, int64_t width, Range channels, const Square& to) {
  const PixelBox box = src.inside(first, kPoints, width);
  const Pixel origin = src.pixel_at(first);
  if (!src.holds_vectors() || channels.size() > kLanes) {
    Image copy{to.data, DataType::f32, 0, {0, 0, to.row_stride, to.pixel_stride}, 1};
    copy.offset = -copy.index(origin, channels.begin);
    return copy_box(src.image, copy, box, channels);
  }
  const Square from = src.square(first, channels.begin);
  const int64_t left = box[3].begin - origin[3], step = to.pixel_stride;
  const int lanes = channels.size();
  for (int64_t y = box[2].begin - origin[2]; y < box[2].end - origin[2]; ++y) {
    const float* pixel = from.at(y, left);
    float* place = to.at(y, left);
    for (int64_t x = box[3].size(); x > 0; --x, pixel += from.pixel_stride, place += step) {
      store_first(place, load_first(pixel, lanes), lanes);
    }
  }
}

void spread_stacked(std::span<const Part> parts, std::span<const Tile> run, Range channels,
                    int64_t sampled, Spectra to, Peaks* peaks) {
  alignas(64) float copy[Patches::kMostPixels * kChunk];
  const int64_t depth = parts.size() * channels.size(), stride = padded_channels(depth);
  const int64_t width = run.back().x - run[0].x + kPoints;
  std::fill_n(copy, kPoints * width * stride, 0.0f);
  for (size_t i = 0; i < parts.size(); ++i) {
    stack(parts[i].src, run[0], width, channels,
          {copy + i * channels.size(), width * stride, stride});
  }
  const auto met = [](Range results) { return bits_of({results.begin, results.end + kTaps - 1}); };
  for (size_t i = 0; i < run.size(); ++i) {
    const Square pixels{copy + (run[i].x - run[0].x) * stride, width * stride, stride};
    spread_patch({pixels, met(run[i].rows), met(run[i].columns)}, depth, sampled,
                 to.from(run[i].slot, 0), peaks[i]);
  }
}

}  // namespace

void spread_run(std::span<const Part> parts, std::span<const Tile> run, Range channels, Spectra to,
                Peaks* peaks) {
  const auto meets_samples = [](const Part& part) { return part.filters.taps().meet_samples(); };
  const int64_t sampled = std::ranges::count_if(parts, meets_samples) * channels.size();
  if (parts.size() > 1) return spread_stacked(parts, run, channels, sampled, to, peaks);
  const Patches patches(parts[0].src, run, kPoints, channels);
  for (size_t i = 0; i < run.size(); ++i) {
    spread_patch(patches[i], channels.size(), sampled, to.from(run[i].slot, 0), peaks[i]);
  }
}

}  // namespace primlib::winograd
