#include "tiles/winograd_few_tiles.h"

namespace primlib::winograd {
namespace {

// The six passes over a vector of filters fetch the nine lines of a later one.
constexpr int kFetchesAStep = 2;
// Enough that each of the kChunk runs of plain weights gets a piece of the prefetcher.
constexpr int kPiecesAPass = 3;

// Four tiles that cover a map of 5 to 7 pixels a side are narrow, whole, low, and both.
constexpr bool is_needed_if_cut(int y, int x, int64_t slot) {
  return (y < kPoints - 1 || slot <= 1) && (x < kPoints - 1 || slot == 1 || slot == 2);
}

// One vector of columns at row kY of the positions.
template <int kY, bool kIsCut>
__attribute__((noinline)) void multiply_row(Spectrum patches, Square taps, int64_t stride,
                                            int64_t depth, Spectrum to, bool accumulate,
                                            Prefetcher& prefetcher) {
  const float* a = patches.data + kY * kPoints * patches.position_stride;
  float* c = to.data + kY * kPoints * to.position_stride;
  Vec sums[kPoints][kFewTiles] = {};
  const int64_t stretch = divide_up(depth, kPiecesAPass);
  for (; depth > 0; depth -= stretch) {
    Prefetcher::Piece upcoming = prefetcher.next_piece();
    for (int64_t k = std::min(depth, stretch); k > 0; --k, ++a, taps.data += stride) {
      Line<kTaps> row;
#pragma GCC unroll 3
      for (int x = 0; x < kTaps; ++x) {
        row[x] = evaluate({load(taps.at(0, x)), load(taps.at(1, x)), load(taps.at(2, x))}, kY);
      }
#pragma GCC unroll 6
      for (int x = 0; x < kPoints; ++x) {
        const Vec b = evaluate(row, x);
        const float* position = a + x * patches.position_stride;
#pragma GCC unroll 4
        for (int i = 0; i < kFewTiles; ++i) {
          if (kIsCut && !is_needed_if_cut(kY, x, i)) continue;
          sums[x][i] = fma(b, splat(position[i * kChunk]), sums[x][i]);
        }
      }
      for (int i = 0; i < kFetchesAStep; ++i) upcoming.fetch();
    }
  }
#pragma GCC unroll 6
  for (int x = 0; x < kPoints; ++x, c += to.position_stride) {
#pragma GCC unroll 4
    for (int i = 0; i < kFewTiles; ++i) {
      if (kIsCut && !is_needed_if_cut(kY, x, i)) continue;
      store(c + i * kChunk, accumulate ? sums[x][i] + load(c + i * kChunk) : sums[x][i]);
    }
  }
}

template <bool kIsCut>
constexpr std::array kRows = {multiply_row<0, kIsCut>, multiply_row<1, kIsCut>,
                              multiply_row<2, kIsCut>, multiply_row<3, kIsCut>,
                              multiply_row<4, kIsCut>, multiply_row<5, kIsCut>};

bool is_cut(const TileBlock& block) {
  const Range high = block.slots(kPoints - 1, 0), wide = block.slots(0, kPoints - 1);
  return high.end <= 2 && wide.begin >= 1 && wide.end <= 3;
}

}  // namespace

void multiply_few_tiles(const TileBlock& block, const Spectrum& patches, const FilterRows& filters,
                        int64_t depth, int64_t columns, const Spectrum& sums, bool accumulate,
                        const Upcoming& upcoming) {
  const auto& rows = is_cut(block) ? kRows<true> : kRows<false>;
  Prefetcher prefetcher(upcoming, divide_up(columns, kLanes) * kPoints * kPiecesAPass,
                        divide_up(depth, kPiecesAPass) * kFetchesAStep);
  for (int64_t column = 0; column < columns; column += kLanes) {
    Square taps = filters.first;
    taps.data += column;
    for (const auto multiply : rows) {
      multiply(patches, taps, filters.stride, depth, {sums.data + column, sums.position_stride},
               accumulate, prefetcher);
    }
  }
}

}  // namespace primlib::winograd
