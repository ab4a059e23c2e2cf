#include "tiles/convolution/correlation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/thread_pool.h"

namespace primlib {
namespace {

constexpr int kQuads = kLanes / 4;
// With fewer, a second pass for the last outputs costs more than it saves (Zen 5).
constexpr int kManyInputs = 32;

// Pixels that follow one another in a line.
struct Stretch {
  int64_t a, b, pixels;
};

// Some columns, on at most kLongestChain pixels.
struct Chain {
  const Correlation& job;
  std::span<const Stretch> stretches;
  int64_t first_column, columns;
  bool accumulate;
  float* copy;
  Prefetcher &next_a, &next_b;
};

// Lane 4q + i of a vector holds column q of input i. Writes the inputs from `first` on.
__attribute__((noinline)) void flush_quads(const Vec* sums, int vectors, float* c, int64_t c_step,
                                           int first, bool accumulate) {
  for (int v = 0; v < vectors; ++v) {
    float values[kLanes];
    store(values,
          shuffle(sums[v], sums[v], [](int lane) { return lane % kQuads * 4 + lane / kQuads; }));
    for (int i = first; i < 4; ++i) {
      float* to = c + i * c_step + v * kQuads;
      const float* from = values + i * kQuads;
      for (int q = 0; q < kQuads; ++q) to[q] = accumulate ? to[q] + from[q] : from[q];
    }
  }
}

// A row is kWidth inputs, of which the last row may have fewer. It then starts so much earlier.
template <class T, int kWidth, int kRows, int kVectors>
struct Tile {
  static constexpr int kColumns = kLanes / kWidth;  // Of a vector.

  Vec sums[kRows ? kRows : 1][kVectors] = {};

  template <bool kCopies>
  PRIMLIB_INLINE static Vec outputs(const float* b, float* copy, int columns, int v) {
    if (!kCopies) return load(copy + v * kLanes);
    Vec value;
    if constexpr (kWidth == 1) {
      value = v + 1 < kVectors || columns == kVectors * kLanes
                  ? load(b + v * kLanes)
                  : load_first(b + v * kLanes, columns - v * kLanes);
    } else {
      const Vec all = load_first(b, columns);
      value = v == 0 ? shuffle(all, all, [](int lane) { return lane / 4; })
                     : shuffle(all, all, [](int lane) { return kQuads + lane / 4; });
    }
    store(copy + v * kLanes, value);
    return value;
  }

  template <bool kCopies>
  PRIMLIB_INLINE void add_products(const Chain& chain, const float* first_a, int64_t last_row) {
    const int64_t a_step = chain.job.a_step, b_step = chain.job.b_step;
    const int columns = chain.columns;
    Prefetcher::Piece next_a = chain.next_a.next_piece(), next_b = chain.next_b.next_piece();
    float* copy = chain.copy;
    for (const Stretch& stretch : chain.stretches) {
      const float *a = first_a + stretch.a, *b = chain.job.b + chain.first_column + stretch.b;
      const float* end = copy + stretch.pixels * kVectors * kLanes;
      for (; copy < end; copy += kVectors * kLanes, a += a_step, b += b_step) {
        Vec held[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          held[v] = in_register(outputs<kCopies>(b, copy, columns, v));
        }
#pragma GCC unroll 16
        for (int row = 0; row < kRows; ++row) {
          const Vec inputs = kWidth == 1
                                 ? splat_bits(a + row)
                                 : load_quad_to_all(a + (row + 1 < kRows ? 4 * row : last_row));
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v)
            sums[row][v] = multiply_add<T>(inputs, held[v], sums[row][v]);
        }
        next_a.fetch();
        next_b.fetch();
      }
    }
  }

  PRIMLIB_INLINE void flush(const Chain& chain, float* c, int64_t last_row) {
    const int64_t c_step = chain.job.c_step;
    const Ints is_column = first_lanes((chain.columns - (kVectors - 1) * kColumns) * kWidth);
    const bool accumulate = chain.accumulate;
    Vec finished[kRows ? kRows : 1][kVectors];
#pragma GCC unroll 32
    for (int each = 0; each < kRows * kVectors; ++each) {
      const int row = each / kVectors, v = each % kVectors;
      const Vec sum = v + 1 < kVectors ? sums[row][v] : is_column ? sums[row][v] : Vec{};
      float* to = c + row * c_step + v * kLanes;
      if (kWidth == 1) store(to, accumulate ? load(to) + sum : sum);
      finished[row][v] = sum;
    }
#pragma GCC unroll 1
    for (int row = 0; kWidth > 1 && row < kRows; ++row) {
      const int64_t first = row + 1 < kRows ? 4 * row : last_row;
      flush_quads(finished[row], kVectors, c + first * c_step, c_step, 4 * row - first, accumulate);
    }
  }
};

template <class T, int kWidth, int kRows, int kVectors, bool kCopies>
void compute(const Chain& chain, const float* a, float* c, int64_t inputs) {
#pragma GCC unroll 1
  for (int64_t i = 0; i < inputs; ++i) {
    for (int j = 0; j < kVectors * kLanes / kWidth; j += kLineBytes / sizeof(float)) {
      __builtin_prefetch(c + i * chain.job.c_step + j, 1);
    }
  }
  Tile<T, kWidth, kRows, kVectors> tile;
  tile.template add_products<kCopies>(chain, a, inputs - kWidth);
  tile.flush(chain, c, inputs - kWidth);
}

using Compute = void (*)(const Chain&, const float*, float*, int64_t);

// Cuts each run into tiles of about the same height.
template <class T, int kWidth, int kVectors>
void cover(const Chain& chain) {
  constexpr int kTallest = std::min(kRegisters * 3 / 4 / kVectors, kWidth == 1 ? 16 : 12);
  constexpr int kCopying = std::min(kTallest, 8);
  static constexpr auto kTiles = []<int... kRows>(std::integer_sequence<int, kRows...>) {
    return std::array<Compute, kTallest>{compute<T, kWidth, kRows + 1, kVectors, false>...};
  }(std::make_integer_sequence<int, kTallest>{});

  const Correlation& job = chain.job;
  const int rows = divide_up(job.inputs, kWidth);
  // The first tile copies, unless that would leave too low a one.
  const bool is_first_whole = rows == kCopying || (rows - kCopying) * kVectors >= 6;
  for (const Term& run : job.runs) {
    const float* a = job.a + run.a;
    float* c = job.c + run.b + chain.first_column;
    int row = 0;
    const auto take = [&](Compute tile, int height) {
      const int64_t first = row * kWidth;
      row += height;
      tile(chain, a + first, c + first * job.c_step,
           std::min<int64_t>(row * kWidth, job.inputs) - first);
    };
    if (&run == job.runs.data()) {
      is_first_whole ? take(compute<T, kWidth, kCopying, kVectors, true>, kCopying)
                     : take(compute<T, kWidth, 0, kVectors, true>, 0);
    }
    for (int tiles = (rows - row + kTallest - 1) / kTallest; tiles > 0; --tiles) {
      const int height = (rows - row + tiles - 1) / tiles;
      take(kTiles[height - 1], height);
    }
  }
}

template <class T, int kWidth, int kVectors>
void cover_with_fewest(const Chain& chain) {
  if constexpr (kVectors > 1) {
    const bool needs_fewer = chain.columns * kWidth <= (kVectors - 1) * kLanes;
    if (needs_fewer) return cover_with_fewest<T, kWidth, kVectors - 1>(chain);
  }
  cover<T, kWidth, kVectors>(chain);
}

}  // namespace

void correlate(const Correlation& job) {
  const int64_t tail = job.columns % kLanes;
  const bool has_quads =
      kQuads > 1 && job.inputs >= 4 && job.inputs * job.runs.size() >= kManyInputs;
  const int64_t narrow = has_quads && !job.in_pairs && tail <= 2 * kQuads ? tail : 0;
  const int64_t wide = job.columns - narrow;
  const int64_t pixels = job.lines.size() * job.pixels;
  const int64_t chains = std::max<int64_t>(divide_up(pixels, kLongestChain >> job.in_pairs), 1);
  const int64_t sums = job.inputs * divide_up(job.columns, kLanes);
  const int64_t tiles = chains * job.runs.size() * divide_up(sums, kRegisters * 3 / 4);
  Prefetcher next_a(job.next_a, tiles, divide_up(pixels, chains));
  Prefetcher next_b(job.next_b, tiles, divide_up(pixels, chains));
  alignas(kLineBytes) float copy[kLongestChain * kPanel];
  const Term* line = job.lines.data();
  for (int64_t index = 0, pixel = 0; index < chains; ++index) {
    Stretch stretches[kLongestChain], *end = stretches;
    for (int64_t left = split_evenly(pixels, chains, index).size(); left > 0;) {
      const int64_t count = std::min(left, job.pixels - pixel);
      *end++ = {line->a + pixel * job.a_step, line->b + pixel * job.b_step, count};
      left -= count;
      pixel += count;
      if (pixel == job.pixels) {
        pixel = 0;
        ++line;
      }
    }
    Chain chain{job, {stretches, end}, 0, wide, job.accumulate || index > 0, copy, next_a, next_b};
    using Paired = std::conditional_t<kMayMultiplyPairs, Pair, float>;
    if (job.in_pairs) cover_with_fewest<Paired, 1, kPanelVectors>(chain);
    if (!job.in_pairs && wide > 0) cover_with_fewest<float, 1, kPanelVectors>(chain);
    chain.first_column = wide;
    chain.columns = narrow;
    if constexpr (kQuads > 1) {
      if (narrow > 0) cover_with_fewest<float, 4, 2>(chain);
    }
  }
}

}  // namespace primlib
