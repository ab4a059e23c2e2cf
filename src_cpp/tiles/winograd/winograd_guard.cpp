#include "tiles/winograd/winograd_guard.h"

#include <algorithm>
#include <bit>

#include "base/scratch.h"
#include "tiles/contraction/contraction.h"

namespace primlib::winograd {
namespace {

// A tile with a window this much fainter than its peak is summed directly as a whole.
constexpr float kSpike = 32;

// Pixels that are converted at a time.
constexpr int64_t kStretch = 64;

// Raises the peak of each result to the largest magnitude that it meets in this part.
void raise_to_windows(const Part& part, int64_t channels, const Tile& tile,
                      Vec (&windows)[kTile][kTile]) {
  Vec peaks[kPoints][kPoints] = {};
  for_each_part({0, channels}, kChunk, [&](Range chunk) {
    const Patches patches(part.src, {&tile, 1}, kPoints, chunk);
    const Patch patch = patches[0];
    for (int y = 0; y < kPoints; ++y) {
      for (int x = 0; x < kPoints; ++x) {
        if (!patch.has(y, x)) continue;
        const float* pixel = patch.at(y, x);
        Vec peak = peaks[y][x];
        for (int64_t c = 0; c < chunk.size(); c += kLanes) {
          peak = max_magnitude(peak, load_lanes(pixel + c, chunk.size() - c));
        }
        peaks[y][x] = peak;
      }
    }
  });
  part.filters.taps().for_each([&](int down, int across) {
    unrolled<kTile * kTile>([&](int i) {
      Vec& window = windows[i / kTile][i % kTile];
      window = max(window, peaks[i / kTile + down][i % kTile + across]);
    });
  });
}

Results faint_by_windows(std::span<const Part> parts, int64_t channels, const Tile& tile,
                         Vec peak) {
  Vec windows[kTile][kTile] = {};
  for (const Part& part : parts) raise_to_windows(part, channels, tile, windows);
  Results faint = 0;
  for (int y = tile.rows.begin; y < tile.rows.end; ++y) {
    for (int x = tile.columns.begin; x < tile.columns.end; ++x) {
      if (!any_lane(windows[y][x] >= peak / kSpike)) return kAllResults;
      faint |= !any_lane(windows[y][x] >= peak / kContrast) << (y * kTile + x);
    }
  }
  return faint;
}

// The products of one window, for a vector of columns. Taps that meet padding are left out, since
// zero times an infinite weight is NaN.
Vec sum_window(const Patch& patch, int y, int x, int64_t depth, const FilterRows& filters,
               int64_t column) {
  constexpr int kChains = 4;
  Vec sums[kChains] = {};
  filters.taps.for_each([&](int down, int across) {
    if (!patch.has(y + down, x + across)) return;
    const float *a = patch.at(y + down, x + across), *b = filters.first.at(down, across) + column;
    const auto add = [&](int chain) {
      sums[chain] = fma(splat(*a++), load(b), sums[chain]);
      b += filters.stride;
    };
    for (int64_t k = 0; k < depth / kChains; ++k) unrolled<kChains>(add);
    for (int64_t k = 0; k < depth % kChains; ++k) add(0);
  });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// One piece of the filters, in the sums of one strip.
struct Piece {
  FilterRows filters;
  int64_t depth, columns;
  bool accumulates;
  Finish finish;
};

void add_piece(const Piece& piece, const Tile& tile, Results results, const Patch& patch,
               const Square& to) {
  const Vec lowest = splat(piece.finish.rectifies ? 0 : -kInfinity);
  for (int y = tile.rows.begin; y < tile.rows.end; ++y) {
    for (int x = tile.columns.begin; x < tile.columns.end; ++x) {
      if (!(results >> (y * kTile + x) & 1)) continue;
      for (int64_t c = 0; c < piece.columns; c += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, piece.columns - c);
        Vec sum = sum_window(patch, y, x, piece.depth, piece.filters, c);
        if (piece.accumulates) sum += load_first(to.at(y, x) + c, lanes);
        if (piece.finish.bias) sum += load_first(piece.finish.bias + c, lanes);
        store_first(to.at(y, x) + c, max(lowest, sum), lanes);
      }
    }
  }
}

// The largest magnitude of each of at most kChunk channels.
struct ChannelPeaks {
  Vec vectors[kChunk / kLanes] = {};

  float operator[](int64_t channel) const { return vectors[channel / kLanes][channel % kLanes]; }

  void raise(const ChannelPeaks& other) {
    for (int v = 0; v < kChunk / kLanes; ++v) vectors[v] = max(vectors[v], other.vectors[v]);
  }

  void raise(const Square& pixels, int64_t height, int64_t width, int64_t channels) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vec peak = vectors[c / kLanes];
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; ++x) {
          peak = max_magnitude(peak, load_lanes(pixels.at(y, x) + c, channels - c));
        }
      }
      vectors[c / kLanes] = peak;
    }
  }

  void raise(const Frame& src, int64_t image, Range rows, Range columns, Range channels) {
    alignas(64) float copy[kStretch * kChunk];
    for_each_part(columns, kStretch, [&](Range xs) {
      for_each_part(rows, kStretch / xs.size(), [&](Range ys) {
        raise(src.read({image, ys.begin, xs.begin}, ys.size(), xs.size(), channels, copy),
              ys.size(), xs.size(), channels.size());
      });
    });
  }

  bool reaches(const ChannelPeaks& other) const {
    Ints falls_short = {};
    for (int v = 0; v < kChunk / kLanes; ++v) {
      falls_short |= other.vectors[v] > kContrast * vectors[v];
    }
    return !any_lane(falls_short);
  }
};

// An axis in five bands, of which each tap meets three. With a single result, the middle is
// empty, those beside it are the same, and each tap meets one place.
struct Bands {
  static constexpr int kCount = 2 * kTaps - 1, kMiddle = kTaps - 1;
  Range pixels;
  int64_t results;

  int64_t start(int band) const { return band <= kMiddle ? band : results + band - kTaps; }

  Range operator[](int band) const {
    return {std::max(start(band), pixels.begin), std::min(start(band + 1), pixels.end)};
  }

  bool meets(int tap, int band) const {
    return start(band) >= tap && start(band + 1) <= tap + results;
  }
};

}  // namespace

Results faint_results(std::span<const Part> parts, int64_t channels, const Tile& tile,
                      const Peaks& peaks) {
  const Vec peak = across_lanes(peaks.whole, [](Vec a, Vec b) { return max(a, b); });
  const Vec least = peak / kContrast;
  bool is_settled = true;
  for (int y = 0; y <= (tile.rows.end > kTile / 2); ++y) {
    for (int x = 0; x <= (tile.columns.end > kTile / 2); ++x) {
      is_settled &= any_lane(peaks.samples[y][x] >= least);
    }
  }
  return is_settled ? 0 : faint_by_windows(parts, channels, tile, peak);
}

bool repeats(const FilterRows& filters, int64_t channels, int64_t columns) {
  // The distance is a multiple of each short period. Even filters of +-1 seldom agree on 36 taps.
  constexpr int64_t kDistance = 12, kPairs = 4;
  if (channels < kDistance + kPairs) return false;
  const int64_t step = (channels - kDistance) / kPairs * filters.stride;
  for (int64_t column = 0; column < columns; column += kLanes) {
    Vec gap{}, size{};
    filters.taps.for_each([&](int y, int x) {
      const float* first = filters.first.at(y, x) + column;
      unrolled<kPairs>([&](int pair) {
        const float* one = first + pair * step;
        gap = max_magnitude(gap, abs(load(one)) - abs(load(one + kDistance * filters.stride)));
        size = max_magnitude(size, load(one));
      });
    });
    // Terms that differ by more than this have unrelated low bits.
    if (any_lane(first_lanes(columns - column) & (gap < size * 0x1p-16f))) return true;
  }
  return false;
}

void redo_tiles(std::span<const Part> parts, int64_t channels, Range columns,
                std::span<const Tile> run, const Redone* redone, Finish finish,
                const Square& results) {
  alignas(64) float copy[kChunk * kFilterRow];
  for (const Part& part : parts) {
    for_each_part({0, channels}, kChunk, [&](Range chunk) {
      const Patches patches(part.src, run, kPoints, chunk);
      for_each_part(columns, kStrip, [&](Range strip) {
        const int64_t column = strip.begin - columns.begin;
        Piece piece{part.filters.read(chunk, strip, copy),
                    chunk.size(),
                    strip.size(),
                    chunk.begin > 0 || &part != &parts.front(),
                    {}};
        if (chunk.end == channels && &part == &parts.back()) {
          piece.finish = {finish.bias ? finish.bias + column : nullptr, finish.rectifies};
        }
        for (size_t i = 0; i < run.size(); ++i) {
          Square to = results.from(run[i].x - run[0].x);
          to.data += column;
          const bool is_whole = redone[i].strips >> column / kStrip & 1;
          add_piece(piece, run[i], is_whole ? kAllResults : redone[i].results, patches[i], to);
        }
      });
    });
  }
}

uint64_t uneven_channels(const Frame& src, const Frame& diff_dst, int64_t images, const Taps& taps,
                         Range channels) {
  const Bands rows{src.rows(), diff_dst.height}, columns{src.columns(), diff_dst.width};
  ChannelPeaks cells[Bands::kCount][Bands::kCount], border;
  for (int cell = 0; cell < Bands::kCount * Bands::kCount; ++cell) {
    const int y = cell / Bands::kCount, x = cell % Bands::kCount;
    if (y == Bands::kMiddle && x == Bands::kMiddle) continue;
    for (int64_t image = 0; image < images; ++image) {
      cells[y][x].raise(src, image, rows[y], columns[x], channels);
    }
    border.raise(cells[y][x]);
  }
  // Every tap meets the middle, of which a row or two is usually enough to rule out a faint window.
  ChannelPeaks& middle = cells[Bands::kMiddle][Bands::kMiddle];
  const Range middle_rows = rows[Bands::kMiddle];
  for (int64_t image = 0; image < images; ++image) {
    for (int64_t y = middle_rows.begin; y < middle_rows.end && !middle.reaches(border); ++y) {
      middle.raise(src, image, {y, y + 1}, columns[Bands::kMiddle], channels);
    }
  }
  if (middle.reaches(border)) return 0;
  uint64_t uneven = 0;
  taps.for_each([&](int down, int across) {
    ChannelPeaks window;
    for (int y = 0; y < Bands::kCount; ++y) {
      for (int x = 0; x < Bands::kCount; ++x) {
        if (rows.meets(down, y) && columns.meets(across, x)) window.raise(cells[y][x]);
      }
    }
    for (int64_t c = 0; c < channels.size(); ++c) {
      uneven |= uint64_t{border[c] > kContrast * window[c]} << c;
    }
  });
  return uneven;
}

void redo_filters(const Frame& src, const Frame& diff_dst, int64_t images, int64_t first_row,
                  uint64_t redone, Range strip, const FilterRows& to) {
  // Stretches whose sums are added in f32 before they join the f64 totals.
  constexpr int kAdditions = 32;
  int64_t rows[kChunk], count = 0;
  for (; redone; redone &= redone - 1) rows[count++] = std::countr_zero(redone);
  const int64_t size = count * kFilterRow;
  const Scratch<float> sums(size);
  const Scratch<double> totals(size);
  std::fill_n(sums.data(), size, 0.0f);
  std::fill_n(totals.data(), size, 0.0);
  const auto flush = [&] {
    for (int64_t i = 0; i < size; ++i) totals[i] += std::exchange(sums[i], 0.0f);
  };
  const Range channels{first_row, first_row + rows[count - 1] + 1};
  alignas(64) float gradient_copy[kStretch * kStrip], pixel_copy[(kStretch + kTaps - 1) * kChunk];
  const auto add_stretch = [&](Place first, int64_t width) {
    const Square gradients = diff_dst.read(first, 1, width, strip, gradient_copy);
    const Range tap_rows = within(src.rows(), first.y, kTaps);
    for (int64_t i = tap_rows.begin; i < tap_rows.end; ++i) {
      const Square pixels =
          src.read({first.image, first.y + i, first.x}, 1, width + kTaps - 1, channels, pixel_copy);
      for (int j = 0; j < kTaps; ++j) {
        const Range met = within(src.columns(), first.x + j, width);
        contract({.rows = count,
                  .columns = strip.size(),
                  .depth = met.size(),
                  .a = {pixels.at(0, met.begin + j), 0, pixels.pixel_stride},
                  .b = {{gradients.at(0, met.begin), gradients.pixel_stride, 1}},
                  .c = sums.data() + (i * kTaps + j) * kStrip,
                  .c_row_stride = kFilterRow,
                  .accumulate = true,
                  .a_rows = rows});
      }
    }
  };
  for (int64_t row = 0, added = 0; row < images * diff_dst.height; ++row) {
    for (int64_t x = 0; x < diff_dst.width; x += kStretch) {
      add_stretch({row / diff_dst.height, row % diff_dst.height, x},
                  std::min(kStretch, diff_dst.width - x));
      if (++added % kAdditions == 0) flush();
    }
  }
  flush();
  for (int64_t i = 0; i < count; ++i) {
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      std::copy_n(totals.data() + i * kFilterRow + tap * kStrip, strip.size(),
                  to.first.at(tap / kTaps, tap % kTaps) + rows[i] * to.stride);
    }
  }
}

}  // namespace primlib::winograd
