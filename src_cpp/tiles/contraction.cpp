#include "tiles/contraction.h"

#include <algorithm>
#include <type_traits>

namespace primlib {
namespace {

// Sums in flight that keep two multipliers with a latency of four cycles busy.
constexpr int kSumsInFlight = 8;
// Up to this depth, prefetching and counting chains cost a tile more than a tenth of its time.
constexpr int kShallow = 16;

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
template <class T, int kRows>
struct Rows {
  T* origin;
  const int64_t* offsets;
  int64_t origin_step = 0, offsets_step = kRows;
  int64_t strided[kRows];

  PRIMLIB_INLINE Rows(T* data, int64_t stride, const int64_t* table, int64_t first)
      : origin(data), offsets(table ? table + first : strided) {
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

  template <class From>
  PRIMLIB_INLINE Vec read(const From* from, int v) const {
    return kRagged && v == kVectors - 1 ? load_first(from, lanes) : load(from);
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
#pragma GCC unroll 8
    for (int j = 0; j < kPassing; ++j) {
      const Vec passing = kHoldsA ? b_at(j) : a_at(j);
#pragma GCC unroll 8
      for (int i = 0; i < kHeld; ++i) {
        Vec& sum = kHoldsA ? sums[i][j] : sums[j][i];
        sum = multiply_add<T>(held[i], passing, sum);
      }
    }
  }

  PRIMLIB_INLINE void add_products(const Contraction& job, const float*& a, const T*& b,
                                   int64_t depth, Prefetcher::Piece& upcoming) {
    const int64_t stride = job.b.view.row_stride;
    const int64_t lead =
        stride == kPanel ? kBytesAhead / sizeof(T) / kPanels : kStepsAhead * stride;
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
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      float* to = c + c_rows[row];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) function(sums[row][v], to + v * kLanes, v);
    }
  }

  PRIMLIB_INLINE void flush(bool accumulate, const float* bias = nullptr, bool rectifies = false) {
    if (accumulate) for_each_sum([&](Vec& sum, float* to, int v) { sum += read(to, v); });
    if (bias) for_each_sum([&](Vec& sum, float*, int v) { sum += read(bias + v * kLanes, v); });
    if (rectifies) for_each_sum([](Vec& sum, float*, int) { sum = max(Vec{}, sum); });
    for_each_sum([&](Vec& sum, float* to, int v) {
      kRagged&& v == kVectors - 1 ? store_first(to, sum, lanes) : store(to, sum);
      sum = Vec{};
    });
  }

  // These three leave their last chain in the registers, and return whether c holds the others.

  PRIMLIB_INLINE bool sum_shallow(const Contraction& job, const float* a, const T* b) {
    for (int64_t k = job.depth; k > 0; --k, a += job.a.column_stride, b += job.b.view.row_stride) {
      add_product(a, b, job.b.panel_stride);
    }
    return false;
  }

  PRIMLIB_INLINE bool sum_single_steps(const Contraction& job, const Strips& strips, const float* a,
                                       const T* b) {
    const Term *term = strips.terms.data(), *end = term + strips.terms.size();
    for (bool accumulate = job.accumulate; true; accumulate = true) {
      Prefetcher::Piece upcoming = strips.prefetcher.next_piece();
      for (const Term* last = term + std::min(end - term, kLongestChain); term < last; ++term) {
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
    constexpr bool kIsF32 = std::is_same_v<T, float>;
    if (kIsF32 && strips.is_shallow) return sum_shallow(job, a, b);
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kVectors * kLanes; i += kLineBytes / sizeof(float)) {
        __builtin_prefetch(c + c_rows[row] + i, 1);
      }
    }
    if (kIsF32 && job.depth == 1) return sum_single_steps(job, strips, a, b);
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
  Rows<const float, kRows> a(static_cast<const float*>(job.a.data), job.a.row_stride, job.a_rows,
                             strips.first_row);
  Rows<float, kRows> c(job.c, job.c_row_stride, job.c_rows, strips.first_row);
  for (int64_t left = strips.count; left > 0; --left, a.next_strip(), c.next_strip()) {
    int64_t a_rows[kRows];
    for (int row = 0; row < kRows; ++row) a_rows[row] = a.offsets[row] - a.offsets[0];
    const T* b = first_b;
    for (int64_t column = first; column < end; column += width, b += b_step) {
      Tile<T, kRows, kVectors, kRagged> tile{width - (kVectors - 1) * kLanes, a_rows, c.offsets,
                                             c.origin + column};
      const bool accumulate = tile.sum(job, strips, a.origin + a.offsets[0], b);
      tile.flush(accumulate, job.bias ? job.bias + column : nullptr, job.rectifies);
    }
  }
  strips.column = end;
}

// Whole panels first, several at once where few rows leave too few sums in flight.
template <class T, int kRows, int kVectors>
PRIMLIB_INLINE void sweep_narrowing(Strips& strips) {
  if (strips.job.columns - strips.column >= kVectors * kLanes) sweep<T, kRows, kVectors>(strips);
  // Two tiles of one vector would each wait for their own sums.
  if constexpr (kVectors == 2 && kRows >= kTileRows - 1 && std::is_same_v<T, float>) {
    if (strips.job.columns - strips.column > kLanes) return sweep<T, kRows, 2, true>(strips);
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

}  // namespace

void contract_batch(const Contraction& job, std::span<const Term> terms) {
  const int64_t depth = job.depth * terms.size();
  const int64_t steps = job.b.in_pairs ? kChainSteps<Pair> : kLongestChain;
  const int64_t chains =
      divide_up(job.rows, kTileRows) * divide_up(job.columns, kPanel) * divide_up(depth, steps);
  Prefetcher prefetcher(job.upcoming, chains, std::min(depth, steps));
  const bool is_shallow = depth <= kShallow && !job.accumulate && terms.data() == kItself;
  for (int64_t row = 0; row < job.rows;) {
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
    with_type(job.b, [&]<class T>(T) { contract_strips<T>(strips, height); });
    row += height * count;
  }
}

void contract(const Contraction& job) { contract_batch(job, kItself); }

}  // namespace primlib
