// The main tile of contraction.h, for the files that instantiate it on their kinds of operand.
#pragma once

#include <algorithm>
#include <type_traits>

#include "tiles/contraction/contraction.h"

namespace primlib {
namespace {

// Sums in flight that keep two multipliers with a latency of four cycles busy.
constexpr int kSumsInFlight = 8;
// Up to this depth, prefetching and counting chains cost a tile more than they save (Zen 5).
constexpr int kShallow = 48;

// How far ahead b is fetched. Panels come from memory fastest with this much on its way (Zen 5).
constexpr int64_t kBytesAhead = 8 << 10;
// Strided rows may share a few sets of the cache. This is three latencies of the second level.
constexpr int kStepsAhead = 4;

// 24 multiplications a turn hide the cost of a loop.
constexpr int kUnrolledSteps = 4 / kPanelVectors;

constexpr Term kItself[] = {{0, 0}};

// Strips of rows of one height, and how far along them the tiles have come.
struct Strips {
  const Contraction& job;
  std::span<const Term> terms;
  Prefetcher& prefetcher;
  int64_t first_row, count;
  bool is_shallow;  // One short chain that overwrites c.
  int64_t column = 0;
};

// The rows of a strip of a or c.
template <int kRows>
struct Rows {
  const int64_t* offsets;
  int64_t origin = 0, origin_step = 0, offsets_step = kRows;
  int64_t strided[kRows];

  PRIMLIB_INLINE Rows(int64_t stride, const int64_t* table, int64_t first)
      : offsets(table ? table + first : strided) {
    if (table) return;
    for (int row = 0; row < kRows; ++row) strided[row] = (first + row) * stride;
    origin_step = kRows * stride;
    offsets_step = 0;
  }

  PRIMLIB_INLINE void next_strip() {
    origin += origin_step;
    offsets += offsets_step;
  }
};

// kRows x kVectors vectors of sums in registers. A ragged tile's last vector has fewer `lanes`.
template <class T, int kRows, int kVectors, bool kRagged>
struct Tile {
  static constexpr int kPanels = (kVectors + kPanelVectors - 1) / kPanelVectors;

  int lanes;
  const int64_t (&a_rows)[kRows];
  const int64_t* c_rows;
  float* c;
  Vec sums[kRows][kVectors] = {};

  // Vector v of a row, which lies at `from`.
  template <class From>
  PRIMLIB_INLINE Vec read(const From* from, int v) const {
    if constexpr (kRagged) {
      if (v == kVectors - 1) return load_first(from, lanes);
    }
    return load(from);
  }

  // Of a row of b and a column of a, the shorter stays in registers.
  PRIMLIB_INLINE void add_product(const float* a, const T* b, int64_t panel_stride) {
    const auto a_at = [&](int row) { return splat_bits(a + a_rows[row]); };
    const auto b_at = [&](int v) {
      return read(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes, v);
    };
    constexpr bool kHoldsA = kRows < kVectors;
    constexpr int kHeld = std::min(kRows, kVectors), kPassing = std::max(kRows, kVectors);
    Vec held[kHeld];
#pragma GCC unroll 8
    for (int i = 0; i < kHeld; ++i) held[i] = kHoldsA ? a_at(i) : b_at(i);
#pragma GCC unroll 12
    for (int j = 0; j < kPassing; ++j) {
      Vec passing = kHoldsA ? b_at(j) : a_at(j);
      if constexpr (kHoldsA && kRows > 1) passing = in_register(passing);  // Or each row loads it.
#pragma GCC unroll 8
      for (int i = 0; i < kHeld; ++i) {
        Vec& sum = kHoldsA ? sums[i][j] : sums[j][i];
        sum = multiply_add<T>(held[i], passing, sum);
      }
    }
  }

  // For a tile of one vector with more rows than there are registers to address them.
  PRIMLIB_INLINE void add_four_products(const float* a, const T* b, int64_t stride) {
    Vec held[4];
    unrolled<4>([&](int k) { held[k] = read(b + k * stride, 0); });
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      const float* values = a + a_rows[row];
      asm("" : "+r"(values));
      unrolled<4>([&](int k) { sums[row][0] = fma(splat(values[k]), held[k], sums[row][0]); });
    }
  }

  PRIMLIB_INLINE void add_products(const Contraction& job, const float*& a, const T*& b,
                                   int64_t depth, Prefetcher::Piece& upcoming) {
    const int64_t stride = job.b.view.row_stride;
    const int64_t lead =
        stride * (std::abs(stride) == kPanel ? kBytesAhead / int64_t{sizeof(T) * kPanels * kPanel}
                                             : kStepsAhead);
    if constexpr (kRows > kTileRows && kVectors == 1) {
      for (; depth >= 4 && job.a.column_stride == 1; depth -= 4, a += 4, b += 4 * stride) {
        add_four_products(a, b, stride);
        upcoming.fetch();
      }
    }
#pragma GCC unroll kUnrolledSteps
    for (; depth > 0; --depth, a += job.a.column_stride, b += stride) {
      add_product(a, b, job.b.panel_stride);
      upcoming.fetch();
      const T* ahead = b + lead;
      asm("" : "+r"(ahead));  // Or GCC spends a register on each line, and spills others.
      for (size_t i = 0; i < kVectors * kLanes; i += kLineBytes / sizeof(T)) {
        __builtin_prefetch(ahead + i / kPanel * job.b.panel_stride + i % kPanel);
      }
    }
  }

  // Calls `function(sum, place in c, vector)` for each vector.
  template <class Function>
  PRIMLIB_INLINE void for_each_sum(Function function) {
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      float* to = c + c_rows[row];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) function(sums[row][v], to + v * kLanes, v);
    }
  }

  PRIMLIB_INLINE void finish(bool accumulate, const float* bias, bool rectifies) {
    if (accumulate) for_each_sum([&](Vec& sum, float* to, int v) { sum += read(to, v); });
    if (bias) for_each_sum([&](Vec& sum, float*, int v) { sum += read(bias + v * kLanes, v); });
    if (rectifies) for_each_sum([](Vec& sum, float*, int) { sum = max(Vec{}, sum); });
  }

  PRIMLIB_INLINE void store_sums() {
    for_each_sum([&](Vec& sum, float* to, int v) {
      kRagged&& v == kVectors - 1 ? store_first(to, sum, lanes) : store(to, sum);
      sum = Vec{};
    });
  }

  PRIMLIB_INLINE void flush(bool accumulate) {
    finish(accumulate, nullptr, false);
    store_sums();
  }

  // These three leave their last chain in the registers, and return whether c holds the others.

  PRIMLIB_INLINE bool sum_shallow(const Contraction& job, const float* a, const T* b) {
    const int64_t stride = job.b.view.row_stride;
    int64_t depth = job.depth;
    if constexpr (kRows > kTileRows && kVectors == 1) {
      for (; depth >= 4 && job.a.column_stride == 1; depth -= 4, a += 4, b += 4 * stride) {
        add_four_products(a, b, stride);
      }
    }
    for (; depth > 0; --depth, a += job.a.column_stride, b += stride) {
      add_product(a, b, job.b.panel_stride);
    }
    return false;
  }

  PRIMLIB_INLINE bool sum_single_steps(const Contraction& job, const Strips& strips, const float* a,
                                       const T* b) {
    const Term *term = strips.terms.data(), *end = term + strips.terms.size();
    for (bool accumulate = job.accumulate; true; accumulate = true) {
      Prefetcher::Piece upcoming = strips.prefetcher.next_piece();
      for (const Term* last = term + std::min(end - term, kChainSteps<T>); term < last; ++term) {
        const float* column = a + term->a;
        asm("" : "+r"(column));  // Or GCC adds the term to each row.
        add_product(column, b + term->b, job.b.panel_stride);
        upcoming.fetch();
      }
      if (term == end) return accumulate;
      flush(accumulate);
    }
  }

  PRIMLIB_INLINE bool sum_deep(const Contraction& job, const Strips& strips, const float* a,
                               const T* b) {
    Prefetcher::Piece upcoming = strips.prefetcher.next_piece();
    bool accumulate = job.accumulate;
    int64_t room = kChainSteps<T>;
    for (const Term& term : strips.terms) {
      const float* a_next = a + term.a;
      const T* b_next = b + term.b;
      for (int64_t depth = job.depth; true;) {
        const int64_t chain = std::min(room, depth);
        add_products(job, a_next, b_next, chain, upcoming);
        room -= chain;
        depth -= chain;
        if (depth == 0) break;
        flush(accumulate);
        accumulate = true;
        room = kChainSteps<T>;
        upcoming = strips.prefetcher.next_piece();
      }
    }
    return accumulate;
  }

  PRIMLIB_INLINE bool sum(const Contraction& job, const Strips& strips, const float* a,
                          const T* b) {
    constexpr bool kMayBeShort = std::is_same_v<T, float>;
    if ((kMayBeShort || std::is_same_v<T, Pair>) && strips.is_shallow)
      return sum_shallow(job, a, b);
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kVectors * kLanes; i += kLineBytes / sizeof(float)) {
        __builtin_prefetch(c + c_rows[row] + i, 1);
      }
    }
    if (kMayBeShort && job.depth == 1) return sum_single_steps(job, strips, a, b);
    return sum_deep(job, strips, a, b);
  }
};

// Advances along the strips for as long as tiles of this width fit.
template <class T, int kRows, int kVectors, bool kRagged = false>
__attribute__((noinline)) void sweep(Strips& strips) {
  Contraction job = strips.job;  // A copy, which no store to c can be thought to change.
  if (job.b.panel_stride == 0) job.b.panel_stride = kPanel;
  const int64_t first = strips.column;
  const int width = kRagged ? job.columns - first : kVectors * kLanes;
  const int64_t end = kRagged ? job.columns : first + (job.columns - first) / width * width;
  const T* first_b =
      static_cast<const T*>(job.b.view.data) + first / kPanel * job.b.panel_stride + first % kPanel;
  const int64_t b_step = kVectors / kPanelVectors * job.b.panel_stride;
  Rows<kRows> a(job.a.row_stride, job.a_rows, strips.first_row);
  Rows<kRows> c(job.c_row_stride, job.c_rows, strips.first_row);
  for (int64_t strip = 0; strip < strips.count; ++strip, a.next_strip(), c.next_strip()) {
    int64_t a_rows[kRows];
    for (int row = 0; row < kRows; ++row) a_rows[row] = a.offsets[row] - a.offsets[0];
    const float* first_a = static_cast<const float*>(job.a.data) + a.origin + a.offsets[0];
    const T* b = first_b;
    for (int64_t column = first; column < end; column += width, b += b_step) {
      float* to = job.c + c.origin + column;
      Tile<T, kRows, kVectors, kRagged> tile{width - (kVectors - 1) * kLanes, a_rows, c.offsets,
                                             to};
      const bool accumulate = tile.sum(job, strips, first_a, b);
      tile.finish(accumulate, job.bias ? job.bias + column : nullptr, job.rectifies);
      tile.store_sums();
    }
  }
  strips.column = end;
}

// Whole panels first, several at once where few rows leave too few sums in flight.
template <class T, int kRows, int kVectors>
PRIMLIB_INLINE void sweep_narrowing(Strips& strips) {
  if (strips.job.columns - strips.column >= kVectors * kLanes) sweep<T, kRows, kVectors>(strips);
  // A last vector on its own would wait for its sums. Other types save the instances.
  constexpr bool kIsCommon = std::is_same_v<T, float> || std::is_same_v<T, Pair>;
  if constexpr (kVectors > 1 && kVectors <= kPanelVectors && kIsCommon) {
    const bool is_ragged = strips.job.columns - strips.column > (kVectors - 1) * kLanes;
    if (is_ragged) return sweep<T, kRows, kVectors, true>(strips);
  }
  if constexpr (kVectors > 1) {
    sweep_narrowing<T, kRows, (kVectors > kPanelVectors ? kVectors / 2 : kVectors - 1)>(strips);
  } else if (strips.column < strips.job.columns) {
    sweep<T, kRows, 1, true>(strips);
  }
}

constexpr int widest_tile(int64_t rows) {
  int vectors = kPanelVectors;
  while (rows * vectors < kSumsInFlight) vectors *= 2;
  return vectors;
}

template <class T, int kRows = kTileRows>
PRIMLIB_INLINE void contract_strips(Strips& strips, int64_t height) {
  if (height == kRows) return sweep_narrowing<T, kRows, widest_tile(kRows)>(strips);
  if constexpr (kRows > 1) contract_strips<T, kRows - 1>(strips, height);
}

// `contract_batch` on weights of type T.
template <class T>
void contract_as(const Contraction& job, std::span<const Term> terms) {
  const int64_t depth = job.depth * terms.size();
  const int64_t steps = kChainSteps<T>;
  const int64_t chains =
      divide_up(job.rows, kTileRows) * divide_up(job.columns, kPanel) * divide_up(depth, steps);
  Prefetcher prefetcher(job.upcoming, chains, std::min(depth, steps));
  const bool is_shallow = depth <= kShallow && !job.accumulate && terms.data() == kItself;
  int64_t row = 0;
  if constexpr (std::is_same_v<T, float>) {
    // A strip of one vector waits for its own sums, unless it is twice as tall.
    if (job.columns <= kLanes && job.rows >= 2 * kTileRows) {
      Strips strips{job, terms, prefetcher, 0, job.rows / (2 * kTileRows), is_shallow};
      sweep<T, 2 * kTileRows, 1, true>(strips);
      row = strips.count * 2 * kTileRows;
    }
  }
  while (row < job.rows) {
    const int64_t left = job.rows - row;
    int64_t height = kTileRows, count = left / kTileRows;
    if (left <= kTileRows) {
      height = left;
      count = 1;
    } else if (left < 2 * kTileRows) {
      // The last two strips share their rows, since a low one does little work for each load.
      height = divide_up(left, 2);
      count = left % 2 ? 1 : 2;
    } else if (left % kTileRows) {
      --count;
    }
    Strips strips{job, terms, prefetcher, row, count, is_shallow};
    contract_strips<T>(strips, height);
    row += height * count;
  }
}

}  // namespace
}  // namespace primlib
