#include "tiles/contraction_in_groups.h"

#include <algorithm>

namespace primlib {
namespace {

constexpr int kSums = kRegisters * 3 / 4;

enum Formula { kGroups, kGradient, kLanesOfDepth };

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

// Lane j of the result, for j < kCount, is the sum of all lanes of `sums[j]`.
template <int kCount>
PRIMLIB_INLINE Vec lane_sums(const Vec* sums) {
  Vec four[kFewColumns] = {};
  unrolled<kCount>([&](int j) { four[j] = sums[j]; });
  Vec total = group_sums<kFewColumns>(four);
  if constexpr (kLanes >= 8) total += swap_lanes<4>(total);
  if constexpr (kLanes >= 16) total += swap_lanes<8>(total);
  return total;
}

// Fills each group of `spread[k]` with the group's k-th lane of `v`.
template <int kSpan, int kMember = 0>
PRIMLIB_INLINE void spread_members(Vec v, Vec* spread) {
  spread[kMember] = shuffle(v, v, [](int lane) { return lane / kSpan * kSpan + kMember; });
  if constexpr (kMember + 1 < kSpan) spread_members<kSpan, kMember + 1>(v, spread);
}

// kRows x kVectors x kSpan sums in registers. A ragged tile is one vector of fewer `lanes`.
template <int kSpan, Formula kFormula, int kRows, int kVectors, bool kRagged>
struct Tile {
  static constexpr int kRowStride = kFormula == kLanesOfDepth ? kLanes : kPanel;

  int lanes;
  Vec sums[kRows][kVectors][kSpan] = {};

  PRIMLIB_INLINE Vec read(const float* from) const {
    return kRagged ? load_first(from, lanes) : load(from);
  }

  PRIMLIB_INLINE Vec read_factor(const float* from) const {
    return kFormula == kLanesOfDepth ? load(from) : read(from);
  }

  PRIMLIB_INLINE void add_product(const float* a, const int64_t* a_rows, const float* b) {
    unrolled<kVectors>([&](int v) __attribute__((always_inline)) {
      Vec values[kRows], factors[kSpan];
      if constexpr (kFormula == kGradient) spread_members<kSpan>(read(b + v * kLanes), factors);
      unrolled<kRows>([&](int row) { values[row] = read_factor(a + a_rows[row] + v * kLanes); });
      unrolled<kSpan>([&](int k) __attribute__((always_inline)) {
        const Vec factor =
            kFormula == kGradient ? factors[k] : read_factor(b + k * kRowStride + v * kLanes);
        unrolled<kRows>(
            [&](int row) { sums[row][v][k] = fma(values[row], factor, sums[row][v][k]); });
      });
    });
  }

  PRIMLIB_INLINE void flush(const Contraction& job, const int64_t* c_rows, int64_t column) {
    const auto finish = [&](Vec sum, float* to, int v) __attribute__((always_inline)) {
      if (job.accumulate) sum += read(to);
      if (job.bias) sum += read(job.bias + column + v * kLanes);
      if (job.rectifies) sum = max(Vec{}, sum);
      kRagged ? store_first(to, sum, lanes) : store(to, sum);
    };
    unrolled<kRows>([&](int row) __attribute__((always_inline)) {
      unrolled<kVectors>([&](int v) __attribute__((always_inline)) {
        float* to = job.c + c_rows[row] + column + v * kLanes;
        if constexpr (kFormula == kGradient) {
          unrolled<kSpan>([&](int k) { finish(sums[row][v][k], to + k * kPanel, v); });
        } else if constexpr (kFormula == kLanesOfDepth) {
          finish(lane_sums<kSpan>(sums[row][v]), to, v);
        } else {
          finish(group_sums<kSpan>(sums[row][v]), to, v);
        }
      });
    });
  }
};

// Covers the columns of `count` strips from `first_row` on.
template <int kSpan, Formula kFormula, int kRows>
__attribute__((noinline, flatten)) void sweep(const Contraction job, std::span<const Term> terms,
                                              int64_t first_row, int64_t count) {
  constexpr int kWidest = kSpan == 1 ? 2 : 1;
  for (int64_t row = first_row; count > 0; --count, row += kRows) {
    int64_t a_rows[kRows];
    unrolled<kRows>([&](int i) { a_rows[i] = job.a_rows[row + i] - job.a_rows[row]; });
    const float* a = static_cast<const float*>(job.a.data) + job.a_rows[row];
    size_t column = 0;
    const auto compute = [&](auto tile) {
      const float* b = static_cast<const float*>(job.b.view.data) +
                       column / kPanel * job.b.panel_stride + column % kPanel;
      for (const Term& term : terms) {
        const float* values = a + column + term.a;
        asm("" : "+r"(values));  // Or GCC adds the term to each row.
        tile.add_product(values, a_rows, b + term.b);
      }
      tile.flush(job, job.c_rows + row, column);
      column += tile.lanes;
    };
    const auto left = [&] { return job.columns - int64_t(column); };
    while (kFormula != kLanesOfDepth && left() >= kWidest * kLanes) {
      compute(Tile<kSpan, kFormula, kRows, kWidest, false>{kWidest * kLanes});
    }
    while (left() > 0) {
      compute(Tile<kSpan, kFormula, kRows, 1, true>{int(std::min<int64_t>(left(), kLanes))});
    }
  }
}

template <int kSpan, Formula kFormula, int kRows = std::min(kTileRows, kSums / kSpan)>
void sweep_rows(const Contraction& job, std::span<const Term> terms, int64_t first_row = 0) {
  const int64_t count = (job.rows - first_row) / kRows;
  if (count > 0) sweep<kSpan, kFormula, kRows>(job, terms, first_row, count);
  if constexpr (kRows > 1) {
    sweep_rows<kSpan, kFormula, (kRows + 1) / 2>(job, terms, first_row + count * kRows);
  }
}

template <Formula kFormula, int kSpan = (kFormula == kLanesOfDepth ? kFewColumns : kLanes / 2)>
void in_chains(const Contraction& job, std::span<const Term> terms, int span) {
  if constexpr (kSpan > 1) {
    constexpr int kNext = kFormula == kLanesOfDepth ? kSpan - 1 : kSpan / 2;
    if (span < kSpan) return in_chains<kFormula, kNext>(job, terms, span);
  }
  // With a span of 1 the two formulas are the same.
  constexpr auto sweep_all =
      sweep_rows<kSpan, (kFormula == kGradient && kSpan == 1 ? kGroups : kFormula)>;
  Contraction chain = job;
  chain.bias = nullptr;
  chain.rectifies = false;
  for (; terms.size() > kLongestChain; terms = terms.subspan(kLongestChain)) {
    sweep_all(chain, terms.first(kLongestChain), 0);
    chain.accumulate = true;
  }
  chain.bias = job.bias;
  chain.rectifies = job.rectifies;
  sweep_all(chain, terms, 0);
}

}  // namespace

void contract_in_groups(const Contraction& job, std::span<const Term> terms, int span) {
  in_chains<kGroups>(job, terms, span);
}

void correlate_in_groups(const Contraction& job, std::span<const Term> terms, int span) {
  in_chains<kGradient>(job, terms, span);
}

void contract_in_lanes(const Contraction& job, std::span<const Term> terms) {
  in_chains<kLanesOfDepth>(job, terms, job.columns);
}

}  // namespace primlib
