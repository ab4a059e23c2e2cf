#include "tiles/contraction/contraction_in_groups.h"

#include <algorithm>

namespace primlib {
namespace {

constexpr int kQuads = kLanes / 4;

struct Form {
  int width;    // Of a narrow product; 0 for many groups.
  int factors;  // The vectors of b that each vector of a meets.
  bool is_gradient;
};

// Lane j of the result is the sum of the lanes of j's group in `sums[j % kSpan]`.
template <int kSpan, int kDistance = 1>
PRIMLIB_INLINE Vec group_sums(Vec* sums) {
  if constexpr (kDistance == kSpan) {
    return sums[0];
  } else {
    constexpr auto own = [](int lane) { return lane & kDistance ? lane + kLanes : lane; };
    constexpr auto other = [](int lane) { return decltype(own){}(lane) ^ kDistance; };
    unrolled<kSpan / kDistance / 2>([&](int i) {
      const Vec low = sums[2 * i], high = sums[2 * i + 1];
      sums[i] = shuffle(low, high, own) + shuffle(low, high, other);
    });
    return group_sums<kSpan, 2 * kDistance>(sums);
  }
}

// From the sums of each factor to one value for each column.
template <Form kForm>
PRIMLIB_INLINE Vec gathered(Vec* sums) {
  if constexpr (kForm.width == 0) {
    return group_sums<kForm.factors>(sums);
  } else {
    Vec four[4] = {};
    unrolled<kForm.factors>([&](int k) { four[k] = sums[k]; });
    Vec total = group_sums<4>(four);
    if constexpr (kForm.width >= 8) total += swap_lanes<4>(total);
    if constexpr (kForm.width >= 16) total += swap_lanes<8>(total);
    if constexpr (kForm.width > 4) return total;
    return shuffle(total, total, [](int lane) { return lane % kQuads * 4 + lane / kQuads; });
  }
}

// The reverse for many groups: each lane of one factor gets the value of its column.
template <Form kForm, int kFactor>
PRIMLIB_INLINE Vec spread(Vec columns) {
  return shuffle(columns, columns,
                 [](int lane) { return lane / kForm.factors * kForm.factors + kFactor; });
}

// kRows x kVectors x factors sums in registers. A ragged tile is one vector of fewer `columns`.
template <Form kForm, int kRows, int kVectors, bool kRagged>
struct Tile {
  static constexpr int kFactorStride = kForm.width ? kLanes : kPanel;

  int columns;
  Vec sums[kRows][kVectors][kForm.factors] = {};

  PRIMLIB_INLINE Vec read(const float* from) const {
    return kRagged ? load_first(from, columns) : load(from);
  }

  PRIMLIB_INLINE Vec read_a(const float* a) const {
    return kForm.width == 0 ? read(a) : kForm.width == 4 ? load_quad_to_all(a) : load(a);
  }

  // Calls `function(k, factor)` on each.
  template <int kFactor = 0, class Function>
  PRIMLIB_INLINE void for_each_factor(const float* b, Function function) const {
    if constexpr (kForm.is_gradient) {
      if (kRegisters < 32) asm volatile("" : "+r"(b));  // Reads b again: no register can hold it.
      function(kFactor, spread<kForm, kFactor>(read(b)));
    } else {
      // With one factor, b may be the gradient of dst, which has no padding.
      const float* factor = b + kFactor * kFactorStride;
      function(kFactor,
               in_register(kForm.width == 0 && kForm.factors == 1 ? read(factor) : load(factor)));
    }
    if constexpr (kFactor + 1 < kForm.factors) for_each_factor<kFactor + 1>(b, function);
  }

  // Of the rows and the factors, the fewer stay in registers.
  PRIMLIB_INLINE void add_product(const float* a, const int64_t* a_rows, const float* b, int v) {
    Vec held[std::min(kRows, kForm.factors)];
    if constexpr (kRows < kForm.factors) {
      unrolled<kRows>([&](int row) { held[row] = in_register(read_a(a + a_rows[row])); });
      for_each_factor(b, [&](int k, Vec factor) __attribute__((always_inline)) {
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row)
          sums[row][v][k] = fma(held[row], factor, sums[row][v][k]);
      });
    } else {
      for_each_factor(b, [&](int k, Vec factor) { held[k] = factor; });
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        Vec value = read_a(a + a_rows[row]);
        if (kForm.factors > 1) value = in_register(value);
#pragma GCC unroll 8
        for (int k = 0; k < kForm.factors; ++k)
          sums[row][v][k] = fma(value, held[k], sums[row][v][k]);
      }
    }
  }

  PRIMLIB_INLINE void flush(const Contraction& job, const int64_t* c_rows, int64_t column) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int64_t first = column + i % kVectors * kLanes;
      float* to = job.c + c_rows[i / kVectors] + first;
      Vec* parts = sums[i / kVectors][i % kVectors];
      if constexpr (kForm.is_gradient) {
#pragma GCC unroll 8
        for (int k = 0; k < kForm.factors; ++k, to += kFactorStride) {
          store(to, job.accumulate ? parts[k] + load(to) : parts[k]);
        }
      } else {
        Vec sum = gathered<kForm>(parts);
        if (job.accumulate) sum += read(to);
        if (job.bias) sum += read(job.bias + first);
        if (job.rectifies) sum = max(Vec{}, sum);
        kRagged ? store_first(to, sum, columns) : store(to, sum);
      }
    }
  }

  PRIMLIB_INLINE void compute(const Contraction& job, std::span<const Term> terms, int64_t row,
                              const int64_t* a_rows, size_t column, Prefetcher::Piece upcoming) {
    const float* a = static_cast<const float*>(job.a.data) + job.a_rows[row] + column;
    const float* b = static_cast<const float*>(job.b.view.data) +
                     column / kPanel * job.b.panel_stride + column % kPanel;
    if constexpr (!kForm.is_gradient) {
      unrolled<kRows>([&](int i) { __builtin_prefetch(job.c + job.c_rows[row + i] + column, 1); });
    }
    for (const Term& term : terms) {
      const float *a_term = a + term.a, *b_term = b + term.b;
      asm("" : "+r"(a_term), "+r"(b_term));  // Or GCC adds the term to each row.
      add_product(a_term, a_rows, b_term, 0);
      if constexpr (kVectors == 2) add_product(a_term + kLanes, a_rows, b_term + kLanes, 1);
      if (kForm.factors > 1) upcoming.fetch();
    }
    flush(job, job.c_rows + row, column);
  }
};

// Covers the columns of `count` strips from `row` on.
template <Form kForm, int kRows>
__attribute__((noinline)) void sweep(const Contraction job, std::span<const Term> terms,
                                     Prefetcher& prefetcher, int64_t row, int64_t count) {
  constexpr int kVectors = kForm.width == 0 && kForm.factors == 1 ? 2 : 1;
  // Only AVX-512 has masks that cost nothing.
  constexpr bool kHasWholeTile = kVectors > 1 || (kLanes < 16 && kForm.width != kLanes);
  for (; count > 0; --count, row += kRows) {
    int64_t a_rows[kRows], column = 0;
    unrolled<kRows>([&](int i) { a_rows[i] = job.a_rows[row + i] - job.a_rows[row]; });
    for (; kHasWholeTile && column + kVectors * kLanes <= job.columns;
         column += kVectors * kLanes) {
      Tile<kForm, kRows, kVectors, false> tile{kLanes};
      tile.compute(job, terms, row, a_rows, column, prefetcher.next_piece());
    }
    for (; column < job.columns; column += kLanes) {
      Tile<kForm, kRows, 1, true> tile{int(std::min<int64_t>(job.columns - column, kLanes))};
      tile.compute(job, terms, row, a_rows, column, prefetcher.next_piece());
    }
  }
}

template <Form kForm, int kRows = std::min(kTileRows, kRegisters * 3 / 4 / kForm.factors)>
void sweep_rows(const Contraction& job, std::span<const Term> terms, Prefetcher& prefetcher,
                int64_t first_row = 0) {
  const int64_t count = (job.rows - first_row) / kRows;
  if (count > 0) sweep<kForm, kRows>(job, terms, prefetcher, first_row, count);
  if constexpr (kRows > 1) {
    sweep_rows<kForm, kRows / 2>(job, terms, prefetcher, first_row + count * kRows);
  }
}

template <Form kForm>
void in_chains(const Contraction& job, std::span<const Term> terms) {
  const int64_t count = terms.size(), vectors = divide_up(job.columns, kLanes);
  Prefetcher prefetcher(job.upcoming,
                        divide_up(job.rows, kTileRows) * vectors * divide_up(count, kLongestChain),
                        std::min(count, kLongestChain));
  Contraction chain = job;
  chain.bias = nullptr;
  chain.rectifies = false;
  for (; terms.size() > kLongestChain; terms = terms.subspan(kLongestChain)) {
    sweep_rows<kForm>(chain, terms.first(kLongestChain), prefetcher);
    chain.accumulate = true;
  }
  chain.bias = job.bias;
  chain.rectifies = job.rectifies;
  sweep_rows<kForm>(chain, terms, prefetcher);
}

// Finds the form with so many factors: for groups and quads they halve, else they fall by one.
template <Form kForm>
void with_factors(const Contraction& job, std::span<const Term> terms, int64_t factors) {
  constexpr int kFewest = kForm.width == 4 && kLanes > 4 ? 2 : 1;
  constexpr int kFewer = kForm.width == kLanes ? kForm.factors - 1 : kForm.factors / 2;
  if constexpr (kFewer >= kFewest) {
    // With one factor, the gradient has the same formula.
    constexpr Form kNext{kForm.width, kFewer, kForm.is_gradient && kFewer > 1};
    if (factors <= kFewer) return with_factors<kNext>(job, terms, factors);
  }
  in_chains<kForm>(job, terms);
}

}  // namespace

void contract_in_groups(const Contraction& job, std::span<const Term> terms, int span) {
  with_factors<Form{0, kLanes / 2, false}>(job, terms, span);
}

void correlate_in_groups(const Contraction& job, std::span<const Term> terms, int span) {
  with_factors<Form{0, kLanes / 2, true}>(job, terms, span);
}

void contract_narrow(const Contraction& job, std::span<const Term> terms, int width) {
  if (width == kLanes) return with_factors<Form{kLanes, 4, false}>(job, terms, job.columns);
  with_factors<Form{4, 4, false}>(job, terms, divide_up(job.columns, kQuads));
}

}  // namespace primlib
