// Strips of a take turns on each run of a panel, which stays in the first-level cache meanwhile.
#include <algorithm>

#include "tiles/contraction/compressed_panel.h"

namespace primlib {
namespace {

// With four rows the multipliers are the limit, and registers are left for decoding.
constexpr int kStripRows = 4;
constexpr int kSumsInFlight = 8;

// The b of one run, as steps of kPanelVectors vectors: `slab(first).at(step - first, vector)`.
template <class T, bool kSubtracts>
struct RunOfCodes {
  using Step = float;
  const uint8_t* codes;
  const PanelRow& zero_points;

  // The zero point is taken from each code, and not from the sum, where it would cancel.
  struct Centred {
    Slab<T> slab;
    const PanelRow& zero_points;

    PRIMLIB_INLINE Vec at(int row, int v) const {
      return kSubtracts ? slab.at(row, v) - zero_points[v] : slab.at(row, v);
    }
  };

  PRIMLIB_INLINE Centred slab(uint64_t first) const {
    return {Slab<T>(codes + first / kSlabRows * kSlabBytes<T>), zero_points};
  }
};

struct RunOfPairs {
  using Step = Pair;
  const PanelRow* steps;

  PRIMLIB_INLINE RunOfPairs slab(int64_t first) const { return {steps + first}; }
  PRIMLIB_INLINE Vec at(int step, int v) const { return steps[step][v]; }
};

// totals += scales * (a * b). The stride of a counts bytes.
template <int kRows, class Run>
PRIMLIB_INLINE void add_strip(const char* a, int64_t a_stride, const Run& b, int64_t steps,
                              const PanelRow& scales, PanelRow* totals) {
  constexpr int kChains = std::max(1, kSumsInFlight / (kRows * kPanelVectors));
  PanelRow sums[kChains][kRows] = {};
  for (int64_t first = 0; first < steps; first += kSlabRows) {
    const auto slab = b.slab(first);
    const float* rows[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      rows[row] = reinterpret_cast<const float*>(a + row * a_stride) + first;
      asm("" : "+r"(rows[row]));  // Or GCC keeps an offset for each value, and spills them.
    }
#pragma GCC unroll 8
    for (int k = 0; k < kSlabRows; ++k) {
      Vec factors[kRows];
      unrolled<kRows>([&](int row) { factors[row] = in_register(splat_bits(rows[row] + k)); });
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        const Vec value = slab.at(k, v);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          Vec& sum = sums[k % kChains][row][v];
          sum = multiply_add<typename Run::Step>(factors[row], value, sum);
        }
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    const int row = i / kPanelVectors, v = i % kPanelVectors;
    Vec sum = sums[0][row][v];
#pragma GCC unroll 4
    for (int chain = 1; chain < kChains; ++chain) sum += sums[chain][row][v];
    totals[row][v] = fma(sum, scales[v], totals[row][v]);
  }
}

template <class Run>
PRIMLIB_INLINE void add_run(const Contraction& job, Range run, const Run& b, const PanelRow& scales,
                            PanelRow* totals) {
  constexpr int64_t kBytes = std::is_same_v<Run, RunOfPairs> ? sizeof(BFloat16) : sizeof(float);
  const int64_t stride = job.a.row_stride * kBytes, steps = run.size() * kBytes / sizeof(float);
  const char* a = static_cast<const char*>(job.a.data) + run.begin * kBytes;
  for (int64_t left = job.rows; left > 0;) {
    // The last two strips share their rows, since a low one does little for each code.
    const int height = left <= kStripRows ? left : kStripRows - (left < 2 * kStripRows - 1);
    if (height == 1) add_strip<1>(a, stride, b, steps, scales, totals);
    if (height == 2) add_strip<2>(a, stride, b, steps, scales, totals);
    if (height == 3) add_strip<3>(a, stride, b, steps, scales, totals);
    if (height == 4) add_strip<4>(a, stride, b, steps, scales, totals);
    left -= height;
    a += height * stride;
    totals += height;
  }
}

__attribute__((noinline)) void add_pairs(const Contraction& job, Range run, const PanelRow* pairs,
                                         const PanelRow& scales, PanelRow* totals) {
  add_run(job, run, RunOfPairs{pairs}, scales, totals);
}

// Each value must fit in bf16, so that the low half of its f32 is zero.
template <class Run>
PRIMLIB_INLINE void decode_to_pairs(const Run& b, int64_t depth, PanelRow* pairs) {
  for (int64_t first = 0; first < depth; first += kSlabRows) {
    const auto slab = b.slab(first);
#pragma GCC unroll 16
    for (int i = 0; i < kSlabRows / 2 * kPanelVectors; ++i) {
      const int step = i / kPanelVectors, v = i % kPanelVectors;
      const Bits low = Bits(slab.at(2 * step, v)), high = Bits(slab.at(2 * step + 1, v));
      pairs[first / 2 + step][v] = Vec(low >> 16 | high);
    }
  }
}

template <class T, bool kSubtracts>
__attribute__((noinline)) void sum_panel(const Contraction job, int64_t column, int64_t width,
                                         PanelRow* totals) {
  const uint8_t* panel = panel_at(job.b, column);
  const auto add = [&](Range run, const PanelRow& scales,
                       const PanelRow& zero_points) __attribute__((always_inline)) {
    const RunOfCodes<T, kSubtracts> b{panel + run.begin / kSlabRows * kSlabBytes<T>, zero_points};
    if (kMayMultiplyPairs && job.b.in_pairs) {
      PanelRow pairs[kLongestChain / 2];
      decode_to_pairs(b, run.size(), pairs);
      add_pairs(job, run, pairs, scales, totals);
    } else {
      add_run(job, run, b, scales, totals);
    }
  };
  for_each_run(*job.b.scaling, job.depth, column, width, add);
}

}  // namespace

void contract_codes(const Contraction& job) {
  for (int64_t column = 0; column < job.columns; column += kPanel) {
    const int64_t width = std::min<int64_t>(kPanel, job.columns - column);
    PanelRow totals[kMostRowsOnCodes];
    std::fill_n(&totals[0][0], job.rows * kPanelVectors, Vec{});
    with_codes(job.b, [&]<class T>(T, auto subtracts) {
      sum_panel<T, subtracts()>(job, column, width, totals);
    });
    for (int64_t row = 0; row < job.rows; ++row) {
      float* c = job.c + row * job.c_row_stride + column;
      for (int j = 0; j < width; j += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, width - j);
        const Vec sum = totals[row][j / kLanes];
        store_first(c + j, job.accumulate ? sum + load_first(c + j, lanes) : sum, lanes);
      }
    }
  }
}

}  // namespace primlib
