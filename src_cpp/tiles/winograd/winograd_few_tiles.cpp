#include "tiles/winograd/winograd_few_tiles.h"

namespace primlib::winograd {
namespace {

constexpr bool kIsPossible = kRegisters > kFewTiles * kPoints && kLanes == kStrip;

// The six passes over a vector of filters fetch the nine lines of a later one, with a margin for
// the ends of the runs of plain weights.
constexpr int kFetchesAStep = 3;

// Four tiles that cover a map of 5 to 7 pixels a side are narrow, whole, low, and both.
constexpr bool is_needed_if_cut(int y, int x, int64_t slot) {
  return (y < kPoints - 1 || slot <= 1) && (x < kPoints - 1 || slot == 1 || slot == 2);
}

// One vector of columns at row kY of the positions.
template <int kY, bool kIsCut>
__attribute__((noinline)) void multiply_row(Spectra patches, Square taps, int64_t stride,
                                            int64_t depth, float* to, bool accumulate,
                                            Prefetcher& prefetcher) {
  float* c = to + kY * kPoints * kStrip;
  Vec sums[kPoints][kFewTiles] = {};
  for (int64_t first = 0; first < depth; first += kStrip) {
    Prefetcher::Piece upcoming = prefetcher.next_piece();
    const float* a = patches.at(0, first, kY * kPoints);
    for (int64_t k = std::min(depth - first, kStrip); k > 0; --k, ++a, taps.data += stride) {
      Line<kTaps> row;
#pragma GCC unroll 3
      for (int x = 0; x < kTaps; ++x) {
        row[x] = evaluate({load(taps.at(0, x)), load(taps.at(1, x)), load(taps.at(2, x))}, kY);
      }
#pragma GCC unroll 6
      for (int x = 0; x < kPoints; ++x) {
        const Vec b = evaluate(row, x);
#pragma GCC unroll 4
        for (int i = 0; i < kFewTiles; ++i) {
          if (kIsCut && !is_needed_if_cut(kY, x, i)) continue;
          sums[x][i] = fma(b, splat(a[i * kSpectrum + x * kStrip]), sums[x][i]);
        }
      }
      for (int i = 0; i < kFetchesAStep; ++i) upcoming.fetch();
    }
  }
#pragma GCC unroll 6
  for (int x = 0; x < kPoints; ++x, c += kStrip) {
#pragma GCC unroll 4
    for (int i = 0; i < kFewTiles; ++i) {
      if (kIsCut && !is_needed_if_cut(kY, x, i)) continue;
      store(c + i * kSpectrum, accumulate ? sums[x][i] + load(c + i * kSpectrum) : sums[x][i]);
    }
  }
}

template <bool kIsCut>
constexpr std::array kRows = {multiply_row<0, kIsCut>, multiply_row<1, kIsCut>,
                              multiply_row<2, kIsCut>, multiply_row<3, kIsCut>,
                              multiply_row<4, kIsCut>, multiply_row<5, kIsCut>};

bool is_cut(const TileBlock& block) {
  const Range high = block.slots(kPoints - 1, 1), wide = block.slots(1, kPoints - 1);
  return high.end <= 2 && wide.begin >= 1 && wide.end <= 3;
}

// Rows of filters whose gradients are summed together.
constexpr int kRowsAbreast = 4;

PRIMLIB_INLINE void sum_row_of_positions(const TileBlock& block, const float* patches,
                                         const float* gradients, int y,
                                         Line<kTaps> (&halfway)[kRowsAbreast][kPoints]) {
  Line<kPoints> sums[kRowsAbreast] = {};
  const Range slots = block.slots(y, 1);
  for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
    const int64_t first = slot * kSpectrum + y * kPoints * kStrip;
#pragma GCC unroll 6
    for (int x = 0; x < kPoints; ++x) {
      const Vec b = in_register(load(gradients + first + x * kStrip));
      const float* a = patches + first + x * kStrip;
      unrolled<kRowsAbreast>([&](int row) { sums[row][x] = fma(splat(a[row]), b, sums[row][x]); });
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < kRowsAbreast; ++row) halfway[row][y] = interpolate<kTaps>(sums[row]);
}

}  // namespace

void multiply_few_tiles(const TileBlock& block, Spectra patches, const FilterRows& filters,
                        int64_t depth, float* sums, bool accumulate, const Upcoming& upcoming) {
  if constexpr (kIsPossible) {
    Prefetcher prefetcher(upcoming, kPoints * divide_up(depth, kStrip), kStrip * kFetchesAStep);
    for (const auto multiply : is_cut(block) ? kRows<true> : kRows<false>) {
      multiply(patches, filters.first, filters.stride, depth, sums, accumulate, prefetcher);
    }
  }
}

uint64_t sum_few_gradients(const TileBlock& block, const float* patches, int64_t rows,
                           const float* gradients, int64_t columns, const FilterRows& filters) {
  const auto [to, stride, _] = filters;
  uint64_t not_finite = 0;
  for (int64_t first = 0; kIsPossible && first < rows; first += kRowsAbreast) {
    Line<kTaps> halfway[kRowsAbreast][kPoints];
#pragma GCC unroll 1
    for (int y = 0; y < kPoints; ++y) {
      sum_row_of_positions(block, patches + first, gradients, y, halfway);
    }
    for (int64_t row = first; row < std::min(first + kRowsAbreast, rows); ++row) {
      const Vec sum =
          finish_filter(halfway[row - first], nullptr, columns, to.data + row * stride, to);
      not_finite |= uint64_t{!is_finite(sum)} << row;
    }
  }
  return not_finite;
}

}  // namespace primlib::winograd
