#include "tiles/contraction.h"

#include <algorithm>

namespace primlib {
namespace {

// Sums in flight that keep two multipliers with a latency of four cycles busy.
constexpr int kSumsInFlight = 8;

// Up to kTileRows rows of a job, and how far along them the tiles have come.
struct Strip {
  const Contraction& job;
  std::span<const Term> terms;
  Prefetcher& prefetcher;
  const float* a;
  float* c;
  int64_t column = 0;
};

// kRows x kVectors vectors of sums in registers. A ragged tile is one vector of fewer `lanes`.
template <class T, int kRows, int kVectors, bool kRagged>
struct Tile {
  int lanes;
  Vec sums[kRows][kVectors] = {};

  template <class From>
  PRIMLIB_INLINE Vec read(const From* from) const {
    return kRagged ? load_first(from, lanes) : load(from);
  }

  // Of a row of b and a column of a, the shorter stays in registers.
  PRIMLIB_INLINE void add_product(const float* a, int64_t row_stride, const T* b,
                                  int64_t panel_stride) {
    const auto a_at = [&](int row) { return splat(a[row * row_stride]); };
    const auto b_at = [&](int v) {
      return read(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes);
    };
    constexpr bool kHoldsA = kRows < kVectors;
    constexpr int kHeld = std::min(kRows, kVectors), kPassing = std::max(kRows, kVectors);
    Vec held[kHeld];
#pragma GCC unroll 8
    for (int i = 0; i < kHeld; ++i) held[i] = kHoldsA ? a_at(i) : b_at(i);
#pragma GCC unroll 8
    for (int j = 0; j < kPassing; ++j) {
      const Vec passing = kHoldsA ? b_at(j) : a_at(j);
#pragma GCC unroll 8
      for (int i = 0; i < kHeld; ++i) {
        Vec& sum = kHoldsA ? sums[i][j] : sums[j][i];
        sum = fma(held[i], passing, sum);
      }
    }
  }

  PRIMLIB_INLINE void add_products(const Contraction& job, const float*& a, const T*& b,
                                   int64_t depth, Prefetcher::Piece& upcoming) {
#pragma GCC unroll 2
    for (; depth > 0; --depth, a += job.a.column_stride, b += job.b.view.row_stride) {
      add_product(a, job.a.row_stride, b, job.b.panel_stride);
      upcoming.fetch();
    }
  }

  PRIMLIB_INLINE void flush(float* c, int64_t row_stride, bool accumulate) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row, c += row_stride) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        float* to = c + v * kLanes;
        const Vec sum = accumulate ? sums[row][v] + read(to) : sums[row][v];
        kRagged ? store_first(to, sum, lanes) : store(to, sum);
        sums[row][v] = Vec{};
      }
    }
  }
};

// Advances along the strip for as long as tiles of this width fit.
template <class T, int kRows, int kVectors, bool kRagged = false>
__attribute__((noinline)) void sweep(Strip& strip) {
  Contraction job = strip.job;  // A copy, which no store to c can be thought to change.
  if (job.b.panel_stride == 0) job.b.panel_stride = kPanel;
  const int width = kRagged ? job.columns - strip.column : kVectors * kLanes;
  const int64_t tiles = kRagged ? 1 : (job.columns - strip.column) / width;
  const T* b = static_cast<const T*>(job.b.view.data) + strip.column / kPanel * job.b.panel_stride +
               strip.column % kPanel;
  const float* a = strip.a;
  float* c = strip.c + strip.column;
  strip.column += tiles * width;
  for (float* end = c + tiles * width; c < end; c += width) {
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kVectors * kLanes; i += kLineBytes / sizeof(float)) {
        __builtin_prefetch(c + row * job.c_row_stride + i, 1);
      }
    }
    Tile<T, kRows, kVectors, kRagged> tile{width};
    Prefetcher::Piece upcoming = strip.prefetcher.next_piece();
    bool accumulate = job.accumulate;
    int64_t room = kLongestChain;
    for (const Term& term : strip.terms) {
      const float* a_next = a + term.a;
      const T* b_next = b + term.b;
      for (int64_t depth = job.depth; true;) {
        const int64_t chain = std::min(room, depth);
        tile.add_products(job, a_next, b_next, chain, upcoming);
        room -= chain;
        depth -= chain;
        if (depth == 0) break;
        tile.flush(c, job.c_row_stride, accumulate);
        accumulate = true;
        room = kLongestChain;
        upcoming = strip.prefetcher.next_piece();
      }
    }
    tile.flush(c, job.c_row_stride, accumulate);
    b += kVectors / kPanelVectors * job.b.panel_stride;
  }
}

// Whole panels first, several at once where few rows leave too few sums in flight.
template <class T, int kRows, int kVectors>
PRIMLIB_INLINE void sweep_narrowing(Strip& strip) {
  if (strip.job.columns - strip.column >= kVectors * kLanes) sweep<T, kRows, kVectors>(strip);
  if constexpr (kVectors > 1) {
    sweep_narrowing<T, kRows, (kVectors > kPanelVectors ? kVectors / 2 : kVectors - 1)>(strip);
  } else if (strip.column < strip.job.columns) {
    sweep<T, kRows, 1, true>(strip);
  }
}

constexpr int widest_tile(int64_t rows) {
  int vectors = kPanelVectors;
  while (rows * vectors < kSumsInFlight) vectors *= 2;
  return vectors;
}

template <class T, int kRows = kTileRows>
PRIMLIB_INLINE void contract_strip(Strip& strip, int64_t rows) {
  if (rows == kRows) return sweep_narrowing<T, kRows, widest_tile(kRows)>(strip);
  if constexpr (kRows > 1) contract_strip<T, kRows - 1>(strip, rows);
}

}  // namespace

void contract_batch(const Contraction& job, std::span<const Term> terms) {
  const int64_t strips = (job.rows + kTileRows - 1) / kTileRows;
  const int64_t depth = job.depth * terms.size();
  const int64_t chains = (depth + kLongestChain - 1) / kLongestChain;
  Prefetcher prefetcher(job.upcoming, strips * (job.columns / kPanel) * chains,
                        std::min(depth, kLongestChain));
  for (int64_t row = 0; row < job.rows;) {
    // The last two strips share their rows, since a low one does little work for each load.
    const int64_t left = job.rows - row;
    const int64_t rows = left <= kTileRows ? left : std::min<int64_t>(kTileRows, (left + 1) / 2);
    const float* a = static_cast<const float*>(job.a.data) + row * job.a.row_stride;
    Strip strip{job, terms, prefetcher, a, job.c + row * job.c_row_stride};
    with_type(job.b, [&]<class T>(T) { contract_strip<T>(strip, rows); });
    row += rows;
  }
}

void contract(const Contraction& job) {
  static constexpr Term kItself[] = {{0, 0}};
  contract_batch(job, kItself);
}

}  // namespace primlib
