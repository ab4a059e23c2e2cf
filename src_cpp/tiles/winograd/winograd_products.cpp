#include "tiles/winograd/winograd_products.h"

#include <algorithm>
#include <utility>

namespace primlib::winograd {
namespace {

// c (+)= a * b at one position. A transposed `a` has its rows in the channels of one strip.
struct Product {
  Spectra a, b, c;
  int64_t rows, columns, depth;
  bool accumulate;
};

// Each line is followed by the one that the next product wants.
PRIMLIB_INLINE void fetch_next_position(const float* line) { __builtin_prefetch(line + kStrip); }

template <int kRows, int kVectors, bool kIsTransposed>
struct Sums {
  static constexpr int64_t kRowStride = kIsTransposed ? 1 : kSpectrum;

  Vec sums[kRows][kVectors] = {};

  // For as many steps as `a` has at one stride. Moves `b` on.
  PRIMLIB_INLINE void add(const float* a, const float* (&b)[kVectors], int64_t steps,
                          Prefetcher::Piece& upcoming) {
    if (!kIsTransposed) {
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row) fetch_next_position(a + row * kRowStride);
    }
    for (; steps > 0; --steps, a += kIsTransposed ? kSpectrum : 1) {
      Vec held[kVectors];
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) {
        held[v] = in_register(load(b[v]));
        if (v * kLanes % kStrip == 0) fetch_next_position(b[v]);
        b[v] += kSpectrum;
      }
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row) {
        const Vec value = splat(a[row * kRowStride]);
#pragma GCC unroll 3
        for (int v = 0; v < kVectors; ++v) sums[row][v] = fma(value, held[v], sums[row][v]);
      }
      if (kIsTransposed) fetch_next_position(a);
      upcoming.fetch();
    }
  }
};

// `count` strips of kRows x kVectors sums in registers, from `row` and `column` on.
template <int kRows, int kVectors, bool kIsTransposed>
void multiply_strips(const Product& product, int64_t row, int64_t count, int64_t column,
                     Prefetcher& prefetcher) {
  const int64_t depth = product.depth, stretch = kIsTransposed ? depth : kStrip;
  for (; count > 0; --count, row += kRows) {
    const float* b[kVectors];
    float* c[kVectors];
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) {
      b[v] = product.b.at(0, column + v * kLanes);
      c[v] = product.c.at(row, column + v * kLanes);
#pragma GCC unroll 12
      for (int i = 0; i < kRows; ++i) __builtin_prefetch(c[v] + i * kSpectrum, 1);
    }
    Prefetcher::Piece upcoming = prefetcher.next_piece();
    Sums<kRows, kVectors, kIsTransposed> tile;
    const float* a = product.a.data + row * tile.kRowStride;
    for (int64_t left = depth; left > 0; left -= stretch, a += product.a.strip_stride) {
      tile.add(a, b, std::min(left, stretch), upcoming);
      if (left >= 2 * stretch) upcoming = prefetcher.next_piece();
    }
    const auto for_each_sum = [&](auto function) __attribute__((always_inline)) {
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        function(tile.sums[i / kVectors][i % kVectors], c[i % kVectors] + i / kVectors * kSpectrum);
      }
    };
    if (!kIsTransposed && product.accumulate) {
      for_each_sum([](Vec& sum, const float* place) { sum += load(place); });
    }
    for_each_sum([](Vec sum, float* place) { store(place, sum); });
  }
}

// The sums fill at most three quarters of the registers. A transposed strip goes in two halves.
constexpr int most_rows(int vectors, bool is_transposed) {
  return std::min(is_transposed ? 8 : 12, kRegisters * 3 / 4 / vectors);
}

// The rows are shared evenly, since a low strip does little work for each load.
template <int kVectors, bool kIsTransposed>
PRIMLIB_INLINE void multiply_panel(const Product& product, int64_t column, Prefetcher& prefetcher) {
  constexpr int kMostRows = most_rows(kVectors, kIsTransposed);
  static constexpr auto kByHeight = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_strips<kLess + 1, kVectors, kIsTransposed>...};
  }(std::make_integer_sequence<int, kMostRows>{});
  const unsigned rows = product.rows, strips = (rows + kMostRows - 1) / kMostRows;
  const unsigned height = rows / strips, taller = rows % strips;
  if (taller) kByHeight[height](product, 0, taller, column, prefetcher);
  kByHeight[height - 1](product, taller * (height + 1), strips - taller, column, prefetcher);
}

template <bool kIsTransposed>
PRIMLIB_INLINE void multiply(const Product& product, Prefetcher& prefetcher) {
  for (int64_t column = 0; column < product.columns; column += 2 * kLanes) {
    const int64_t vectors = divide_up(product.columns - column, kLanes);
    if constexpr (kRegisters > 16) {
      if (vectors == 3) return multiply_panel<3, kIsTransposed>(product, column, prefetcher);
    }
    if (vectors == 1) return multiply_panel<1, kIsTransposed>(product, column, prefetcher);
    multiply_panel<2, kIsTransposed>(product, column, prefetcher);
  }
}

// Up to the last whose filters are not zero at a position.
PRIMLIB_INLINE int64_t parts_needed(std::span<const Part> parts, int y, int x) {
  int64_t count = parts.size();
  while (count > 0 && !parts[count - 1].filters.taps().need(y, x)) --count;
  return count;
}

// Calls `product_at(position, slots)`, and multiplies what it gives: at least `rows` by `depth`.
template <bool kIsTransposed, class Function>
PRIMLIB_INLINE void multiply_all(const TileBlock& block, const Products& products, int64_t rows,
                                 int64_t depth, Function product_at) {
  Streams streams = {};
  int count = 0;
  for (const Upcoming& stream : products.streams) {
    if (stream.count) streams[count++] = stream;
  }
  const int64_t panels = std::max<int64_t>(1, products.columns / (2 * kLanes));
  const int64_t strips = panels * divide_up(rows, most_rows(2, kIsTransposed));
  // Each stretch takes a piece, so that there are enough for the many runs of plain weights.
  const int64_t steps = kIsTransposed ? depth : std::min(depth, kStrip);
  const int64_t turns = strips * (depth / steps) * kPositions / std::max(count, 1);
  Prefetcher prefetchers[] = {
      {streams[0], turns, steps}, {streams[1], turns, steps}, {streams[2], turns, steps}};
  for (int y = 0, turn = 0; y < kPoints; ++y) {
    for (int x = 0; x < kPoints; ++x, turn = turn + 1 < count ? turn + 1 : 0) {
      Product product = product_at(y * kPoints + x, block.slots(y, x));
      product.depth *= parts_needed(products.parts, y, x);
      if (product.rows == 0 || (product.depth == 0 && product.accumulate)) continue;
      multiply<kIsTransposed>(product, prefetchers[turn]);
    }
  }
}

int64_t fewest_slots(const TileBlock& block) {
  return std::max<int64_t>(block.slots(kPoints - 1, kPoints - 1).size(), 1);
}

}  // namespace

void multiply_patches(const TileBlock& block, const Products& products, bool accumulate) {
  multiply_all<false>(block, products, fewest_slots(block),
                      products.channels * products.parts.size(), [&](int position, Range slots) {
                        return Product{products.patches.from(slots.begin, 0, position),
                                       products.right.from(0, 0, position),
                                       products.sums.from(slots.begin, 0, position),
                                       slots.size(),
                                       products.columns,
                                       products.channels,
                                       accumulate};
                      });
}

void multiply_gradients(const TileBlock& block, const Products& products) {
  multiply_all<true>(block, products, products.channels, fewest_slots(block),
                     [&](int position, Range slots) {
                       return Product{products.patches.from(slots.begin, 0, position),
                                      products.right.from(slots.begin, 0, position),
                                      products.sums.from(0, 0, position),
                                      products.channels,
                                      products.columns,
                                      slots.size(),
                                      false};
                     });
}

}  // namespace primlib::winograd
