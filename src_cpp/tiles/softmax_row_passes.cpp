#include "tiles/softmax_row_passes.h"

#include "base/arithmetic.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

// Three batches and their terms stay in any L1.
constexpr int64_t kBatchFloats = 2048;

enum Passes { kShifts = 1, kSums = 2, kResults = 4 };

int64_t statistics_of(const SoftmaxRows& rows) {
  return rows.ways == 1 ? rows.count : rows.count * kLanes;
}

// `totals` has room to be filled up to whole bundles.
template <class Reduction>
[[gnu::noinline]] void reduce_rows(Vec* totals, int64_t count, int ways, float* statistics) {
  if (ways > 1) {
    for (int64_t row = 0; row < count; ++row) {
      store(statistics + row * kLanes, reduce_in_ways<Reduction>(totals[row], ways));
    }
    return;
  }
  std::fill_n(totals + count, kBundle - 1, totals[0]);
  for (int64_t row = 0; row < count; row += kBundle) {
    const Vec* four = totals + row;
    store_statistics<Reduction>({four[0], four[1], four[2], four[3]}, kLanes, statistics, row);
  }
}

// One row of each of three batches, on its way through their passes.
template <class Formula, int kPasses>
struct RowsInStep {
  const float *ahead_x, *x, *y, *behind_x, *behind_y;
  float *terms, *out;
  Vec shift, behind_shift, factor;
  Vec peak = splat(MaxReduction::kIdentity), total{};

  // Takes kCount vectors from `at`. A lone vector may have fewer lanes.
  template <int kCount>
  PRIMLIB_INLINE void take(int64_t at, int lanes = kLanes) {
    Vec values[kCount], new_terms[kCount], results[kCount];
    unrolled<kCount>([&](int i) {
      const auto read = [&](const float* row) { return load_lanes(row + at + i * kLanes, lanes); };
      values[i] = read(ahead_x);
      new_terms[i] = Formula::term({read(x), read(y), shift, Vec{}});
      results[i] = Formula::result({read(behind_x), read(behind_y), behind_shift, factor});
    });
    if (kPasses & kShifts) peak = reduced<MaxReduction>(peak, values, lanes);
    if (kPasses & kSums) total = reduced<SumReduction>(total, new_terms, lanes);
    unrolled<kCount>([&](int i) {
      const int64_t place = at + i * kLanes;
      if (kPasses & kResults) store_part(out + place, results[i], lanes);
      if ((kPasses & kSums) && Formula::kLeavesTerms) store_part(terms + place, new_terms[i], lanes);
    });
  }

  static PRIMLIB_INLINE void store_part(float* to, Vec v, int lanes) {
    lanes == kLanes ? store(to, v) : store_first(to, v, lanes);
  }

  template <class Reduction, int kCount>
  static PRIMLIB_INLINE Vec reduced(Vec so_far, const Vec (&values)[kCount], int lanes) {
    if (lanes < kLanes) return first_lanes(lanes) ? Reduction::combine(so_far, values[0]) : so_far;
    if constexpr (kCount == 1) return Reduction::combine(so_far, values[0]);
    // A NaN may hide a maximum here, but its own term spoils the row anyway.
    Vec together = values[0];
    unrolled<kCount - 1>([&](int i) { together = Reduction::combine(together, values[i + 1]); });
    return Reduction::combine(so_far, together);
  }
};

// The batches have one shape, and are copies that no store can alias.
template <class Formula, int kPasses>
[[gnu::flatten, gnu::noinline]] void run_passes(const RowBatch& given_ahead,
                                                const RowBatch& given_now,
                                                const RowBatch& given_behind) {
  const RowBatch ahead = given_ahead, now = given_now, behind = given_behind;
  const int64_t whole = now.length & -kLanes, fours = now.length & -(4 * kLanes);
  const int rest = now.length & (kLanes - 1), group = now.ways == 1 ? kLanes : 1;
  Vec peaks[RowBatch::kMostRows + kBundle], totals[RowBatch::kMostRows + kBundle];
  for (int64_t row = 0; row < now.count; ++row) {
    RowsInStep<Formula, kPasses> rows{ahead.x.row(row),
                                      now.x.row(row),
                                      now.y.row(row),
                                      (Formula::kLeavesTerms ? behind.terms : behind.x).row(row),
                                      behind.y.row(row),
                                      now.terms.row(row),
                                      behind.out.row(row),
                                      load_statistic(now.shift, group, row),
                                      load_statistic(behind.shift, group, row),
                                      load_statistic(behind.sum, group, row)};
    int64_t at = 0;
    for (; at < fours; at += 4 * kLanes) rows.template take<4>(at);
#pragma GCC unroll 1
    for (; at < whole; at += kLanes) rows.template take<1>(at);
    if (rest) rows.template take<1>(at, rest);
    if (kPasses & kShifts) peaks[row] = rows.peak;
    if (kPasses & kSums) totals[row] = rows.total;
  }
  if (kPasses & kShifts) reduce_rows<MaxReduction>(peaks, now.count, now.ways, ahead.shift);
  if (kPasses & kSums) reduce_rows<SumReduction>(totals, now.count, now.ways, now.sum);
}

template <class Formula>
void advance(const RowBatch* ahead, const RowBatch* now, const RowBatch* behind) {
  constexpr int kAhead = Formula::kShifts ? kShifts : 0;
  const auto keeps_step = [&](const RowBatch* batch) {
    return batch && now && batch->count == now->count && batch->length == now->length;
  };
  if constexpr (!Formula::kShifts) {
    if (ahead) std::fill_n(ahead->shift, std::max<int64_t>(statistics_of(*ahead), kBundle), 0.0f);
  } else if (ahead && !keeps_step(ahead)) {
    run_passes<Formula, kShifts>(*ahead, *ahead, *ahead);
  }
  if (behind && !keeps_step(behind)) run_passes<Formula, kResults>(*behind, *behind, *behind);
  if (!now) return;
  // With nothing ahead, finding the same shifts again is cheaper than one more loop in the build.
  const RowBatch& next = keeps_step(ahead) ? *ahead : *now;
  keeps_step(behind) ? run_passes<Formula, kAhead | kSums | kResults>(next, *now, *behind)
                     : run_passes<Formula, kAhead | kSums>(next, *now, *now);
}

}  // namespace

void advance_softmax(SoftmaxPass pass, const RowBatch* ahead, const RowBatch* now,
                     const RowBatch* behind) {
  with_formula(pass, [&]<class Formula>(Formula) { advance<Formula>(ahead, now, behind); });
}

void softmax_of_rows(SoftmaxPass pass, const SoftmaxRows& rows) {
  const int64_t pitch = divide_up(rows.length, kLanes) * kLanes;
  const int64_t height = std::clamp<int64_t>(kBatchFloats / pitch, 1, RowBatch::kMostRows);
  alignas(64) float terms[kLongestRow], statistics[3][2][RowBatch::kMostRows * kLanes];
  RowBatch batches[3];
  const RowBatch *ahead = nullptr, *now = nullptr, *behind = nullptr;
  for (int64_t turn = 0; turn == 0 || ahead || now; ++turn) {
    behind = std::exchange(now, std::exchange(ahead, nullptr));
    if (turn * height < rows.count) {
      auto& [shift, sum] = statistics[turn % 3];
      batches[turn % 3] = {rows.slice(turn * height, height), {terms, pitch}, shift, sum};
      ahead = &batches[turn % 3];
    }
    advance_softmax(pass, ahead, now, behind);
    for (int64_t at = 0, end = now ? statistics_of(*now) : 0; at < end; at += kLanes) {
      const Vec sums = load_lanes(now->sum + at, std::min<int64_t>(end - at, kLanes));
      store(now->sum + at, softmax_factor(pass, sums));
    }
  }
}

}  // namespace primlib
