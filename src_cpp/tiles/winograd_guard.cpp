#include "tiles/winograd_guard.h"

#include <algorithm>
#include <bit>

#include "base/scratch.h"
#include "tiles/contraction.h"

namespace primlib::winograd {
namespace {

// Pixels of a row that are converted at a time.
constexpr int64_t kStretch = 64;

template <int kDistance = kLanes / 2>
PRIMLIB_INLINE float largest_lane(Vec v) {
  if constexpr (kDistance == 0) {
    return v[0];
  } else {
    return largest_lane<kDistance / 2>(max(v, swap_lanes<kDistance>(v)));
  }
}

// Raises the peak of each result to the largest magnitude that it meets in this part.
void raise_to_windows(const Part& part, int64_t channels, const Tile& tile,
                      Vec (&windows)[kTile][kTile]) {
  Vec peaks[kPoints][kPoints] = {};
  for (int64_t first = 0; first < channels; first += kChunk) {
    const Range chunk = chunk_from(first, channels);
    Patches patches(part.src, {&tile, 1}, kPoints, chunk);
    const Patch patch = patches[0];
    for (int y = 0; y < kPoints; ++y) {
      for (int x = 0; x < kPoints; ++x) {
        if (!patch.has(y, x)) continue;
        const float* pixel = patch.at(y, x);
        Vec peak = peaks[y][x];
        for (int64_t c = 0; c < chunk.size(); c += kLanes)
          peak = max_magnitude(peak, load(pixel + c));
        peaks[y][x] = peak;
      }
    }
  }
  part.filters.taps().for_each([&](int down, int across) {
    unrolled<kTile * kTile>([&](int i) {
      Vec& window = windows[i / kTile][i % kTile];
      window = max(window, peaks[i / kTile + down][i % kTile + across]);
    });
  });
}

bool is_even_by_windows(std::span<const Part> parts, int64_t channels, const Tile& tile,
                        float least) {
  Vec windows[kTile][kTile] = {};
  for (const Part& part : parts) raise_to_windows(part, channels, tile, windows);
  for (int y = 0; y < tile.rows; ++y) {
    for (int x = 0; x < tile.columns; ++x) {
      if (!(largest_lane(windows[y][x]) >= least)) return false;
    }
  }
  return true;
}

// Calls `function(results, taps)` for each range of a tile's `count` results on one axis whose
// windows meet `pixels` with the same taps.
template <class Function>
void for_each_overlap(Range pixels, int64_t origin, int count, Range taps, Function function) {
  const auto taps_at = [&](int result) {
    const Range met = within(pixels, origin + result + taps.begin, taps.size());
    return Range{taps.begin + met.begin, taps.begin + met.end};
  };
  const auto meets_all = [&](int result) { return taps_at(result).size() == taps.size(); };
  for (int first = 0, end = 1; first < count; first = end++) {
    while (end < count && meets_all(first) && meets_all(end)) ++end;
    function(Range{first, end}, taps_at(first));
  }
}

// Taps that meet padding are left out, since zero times an infinite weight is NaN.
void add_tile(const Frame& src, const Tile& tile, const Square& patch, const FilterRows& filters,
              Contraction job, const Square& results) {
  int64_t a_rows[kTile * kTile], c_rows[kTile * kTile];
  job.a = {patch.data, 0, 1};
  job.b = {{filters.first.data, filters.stride, 1}};
  job.c = results.data;
  job.a_rows = a_rows;
  job.c_rows = c_rows;
  for_each_overlap(
      src.rows(tile), tile.y, tile.rows, filters.taps.rows, [&](Range ys, Range tap_rows) {
        for_each_overlap(src.columns(), tile.x, tile.columns, filters.taps.columns,
                         [&](Range xs, Range taps) {
                           job.rows = 0;
                           for (int64_t y = ys.begin; y < ys.end; ++y) {
                             for (int64_t x = xs.begin; x < xs.end; ++x, ++job.rows) {
                               a_rows[job.rows] = patch.offset(y, x);
                               c_rows[job.rows] = results.offset(y, x);
                             }
                           }
                           Term terms[kTaps * kTaps];
                           size_t count = 0;
                           Taps{tap_rows, taps}.for_each([&](int y, int x) {
                             terms[count++] = {patch.offset(y, x), filters.first.offset(y, x)};
                           });
                           contract_batch(job, {terms, count});
                         });
      });
}

// The largest magnitude of each of at most kChunk channels.
struct ChannelPeaks {
  Vec vectors[kChunk / kLanes] = {};

  float operator[](int64_t channel) const { return vectors[channel / kLanes][channel % kLanes]; }

  void raise(const ChannelPeaks& other) {
    for (int v = 0; v < kChunk / kLanes; ++v) vectors[v] = max(vectors[v], other.vectors[v]);
  }

  void raise(const Frame& src, int64_t image, Range rows, Range columns, Range channels) {
    alignas(64) float pixels[kStretch * kChunk];
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = columns.begin; x < columns.end; x += kStretch) {
        const int64_t count = std::min(kStretch, columns.end - x);
        src.read({image, y, x}, 1, count, channels, {pixels, 0, kChunk});
        for (int64_t c = 0; c < channels.size(); c += kLanes) {
          Vec peak = vectors[c / kLanes];
          for (int64_t i = 0; i < count; ++i)
            peak = max_magnitude(peak, load(pixels + i * kChunk + c));
          vectors[c / kLanes] = peak;
        }
      }
    }
  }

  bool reaches(const ChannelPeaks& other) const {
    Vec shortfall = {};
    for (int v = 0; v < kChunk / kLanes; ++v) {
      shortfall = max(shortfall, other.vectors[v] - kContrast * vectors[v]);
    }
    return largest_lane(shortfall) == 0;
  }
};

// An axis in five bands, of which tap t meets those from t to t + 2.
struct Bands {
  static constexpr int kCount = 2 * kTaps - 1, kMiddle = kTaps - 1;
  Range pixels;
  int64_t results;

  Range operator[](int band) const {
    const auto start = [&](int i) { return i <= kMiddle ? i : results + i - kTaps; };
    return {std::max<int64_t>(start(band), pixels.begin), std::min(start(band + 1), pixels.end)};
  }
};

}  // namespace

bool is_even(std::span<const Part> parts, int64_t channels, const Tile& tile, const Peaks& peaks) {
  const float least = largest_lane(peaks.whole) / kContrast;
  bool is_settled = true;
  for (int y = 0; y <= (tile.rows == kTile); ++y) {
    for (int x = 0; x <= (tile.columns == kTile); ++x) {
      is_settled &= largest_lane(peaks.central[y][x]) >= least;
    }
  }
  return is_settled || is_even_by_windows(parts, channels, tile, least);
}

bool repeats(const FilterRows& filters, int64_t channels, int64_t columns) {
  // The distance is a multiple of each short period. Even filters of +-1 seldom agree on 36 taps.
  constexpr int64_t kDistance = 12, kPairs = 4;
  if (channels < kDistance + kPairs) return false;
  const int64_t step = (channels - kDistance) / kPairs * filters.stride;
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int lanes = std::min<int64_t>(kLanes, columns - column);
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
    float marks[kLanes];
    store(marks, gap < size * 0x1p-16f ? splat(1.0f) : Vec{});
    if (largest_lane(load_first(marks, lanes)) > 0) return true;
  }
  return false;
}

void redo_tiles(std::span<const Part> parts, int64_t channels, Range columns,
                std::span<const Tile> run, const bool* is_redone, Finish finish,
                const Square& results, float* copy) {
  bool accumulate = false;
  for (const Part& part : parts) {
    for (int64_t first = 0; first < channels; first += kChunk, accumulate = true) {
      const Range chunk = chunk_from(first, channels);
      const FilterRows piece = part.filters.read(chunk, columns, copy);
      Patches patches(part.src, run, kPoints, chunk);
      Contraction job{0, columns.size(), chunk.size(), {}, {}, nullptr, 0, accumulate};
      if (chunk.end == channels && &part == &parts.back()) {
        job.bias = finish.bias;
        job.rectifies = finish.rectifies;
      }
      for (size_t i = 0; i < run.size(); ++i) {
        if (!is_redone[i]) continue;
        add_tile(part.src, run[i], patches[i], piece, job, results.from(i * kTile));
      }
    }
  }
}

uint64_t uneven_channels(const Frame& src, const Frame& diff_dst, int64_t images, Range channels) {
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
  for (int tap = 0; tap < kTaps * kTaps; ++tap) {
    ChannelPeaks window;
    for (int cell = 0; cell < kTaps * kTaps; ++cell) {
      window.raise(cells[tap / kTaps + cell / kTaps][tap % kTaps + cell % kTaps]);
    }
    for (int64_t c = 0; c < channels.size(); ++c) {
      uneven |= uint64_t{border[c] > kContrast * window[c]} << c;
    }
  }
  return uneven;
}

void redo_filters(const Frame& src, const Frame& diff_dst, int64_t images, int64_t first_row,
                  uint64_t redone, Range columns, const FilterRows& to) {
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
  alignas(64) float gradients[kStretch * kChunk], pixels[(kStretch + kTaps - 1) * kChunk];
  const auto add_stretch = [&](Place first, int64_t width) {
    diff_dst.read(first, 1, width, columns, {gradients, 0, kChunk});
    const Range tap_rows = within(src.rows(), first.y, kTaps);
    for (int64_t i = tap_rows.begin; i < tap_rows.end; ++i) {
      src.read({first.image, first.y + i, first.x}, 1, width + kTaps - 1,
               {first_row, first_row + rows[count - 1] + 1}, {pixels, 0, kChunk});
      for (int j = 0; j < kTaps; ++j) {
        const Range met = within(src.columns(), first.x + j, width);
        contract({.rows = count,
                  .columns = columns.size(),
                  .depth = met.size(),
                  .a = {pixels + (met.begin + j) * kChunk, 0, kChunk},
                  .b = {{gradients + met.begin * kChunk, kChunk, 1}},
                  .c = sums.data() + (i * kTaps + j) * kChunk,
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
      std::copy_n(totals.data() + i * kFilterRow + tap * kChunk, columns.size(),
                  to.first.at(tap / kTaps, tap % kTaps) + rows[i] * to.stride);
    }
  }
}

}  // namespace primlib::winograd
