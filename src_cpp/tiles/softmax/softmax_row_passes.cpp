#include "tiles/softmax/softmax_row_passes.h"

#include "base/arithmetic.h"
#include "simd/bfloat_runs.h"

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
    const Vec reduced = reduce_each<Reduction>({four[0], four[1], four[2], four[3]});
    std::memcpy(statistics + row, &reduced, kBundle * sizeof(float));
  }
}

// One row of each of three batches, on its way through their passes.
template <class T, class Formula, int kPasses>
struct RowsInStep {
  using Behind = std::conditional_t<Formula::kLeavesTerms, float, T>;

  const T *ahead_x, *x, *y;
  const Behind* behind_x;
  const T* behind_y;
  float* terms;
  T* out;
  Vec shift, behind_shift, factor;
  Vec peak = splat(MaxReduction::kIdentity), total{};

  template <int kCount>
  struct Outputs {
    Vec terms[kCount], results[kCount];
  };

  // What the passes are the first to touch.
  PRIMLIB_INLINE void fetch(int64_t at) const {
    if (std::is_same_v<Formula, GradientFormula>) return;  // Its own loads run far enough ahead.
    if (kPasses & kShifts) fetch_ahead(ahead_x + at);
    if (kPasses & kResults) fetch_ahead(out + at);
    if (Formula::kShifts || !(kPasses & kSums)) return;
    fetch_ahead(x + at);
    fetch_ahead(y + at);
  }

  // Takes kCount vectors from `at`. Of a lone vector, only the `fresh` lanes join the sum.
  template <int kCount>
  PRIMLIB_INLINE Outputs<kCount> read(int64_t at, int lanes = kLanes, Ints fresh = ~Ints{}) {
    Outputs<kCount> outputs;
    Vec values[kCount];
    unrolled<kCount>([&](int i) {
      const auto of = [&](const auto* row) {
        return lanes == kLanes ? load_in_run(row + at + i * kLanes) : load_first(row + at, lanes);
      };
      if (i * sizeof(T) * kLanes % kLineBytes == 0) fetch(at + i * kLanes);
      values[i] = lanes == kLanes ? of(ahead_x) : fresh ? of(ahead_x) : peak;
      outputs.terms[i] = Formula::term({of(x), of(y), shift, Vec{}});
      outputs.results[i] = Formula::result({of(behind_x), of(behind_y), behind_shift, factor});
    });
    // A NaN may hide a maximum here, but its own term spoils the row anyway.
    Vec highest = values[0], sum = Vec(Ints(outputs.terms[0]) & fresh);
    unrolled<kCount - 1>([&](int i) {
      highest = max(values[i + 1], highest);
      sum += outputs.terms[i + 1];
    });
    peak = max(highest, peak);
    total += sum;
    return outputs;
  }

  template <int kCount>
  PRIMLIB_INLINE void write(const Outputs<kCount>& outputs, int64_t at, int lanes = kLanes) const {
    if constexpr (std::is_same_v<Formula, GradientFormula> && kCount == 4 && (kPasses & kResults)) {
      const auto store_two = [&](int i) {
        return try_store_two(out + at + i * kLanes, outputs.results + i);
      };
      if (store_two(0) && store_two(2)) return;
    }
    unrolled<kCount>([&](int i) {
      const int64_t place = at + i * kLanes;
      if (kPasses & kResults) {
        lanes == kLanes ? store_normal(out + place, outputs.results[i])
                        : store_first(out + place, outputs.results[i], lanes);
      }
      if ((kPasses & kSums) && Formula::kLeavesTerms) {
        store_lanes(terms + place, outputs.terms[i], lanes);
      }
    });
  }
};

// The batches have one shape, and are copies that no store can alias.
template <class T, class Formula, int kPasses>
[[gnu::flatten, gnu::noinline]] void run_passes(const RowBatch& given_ahead,
                                                const RowBatch& given_now,
                                                const RowBatch& given_behind) {
  const RowBatch ahead = given_ahead, now = given_now, behind = given_behind;
  using Rows = RowsInStep<T, Formula, kPasses>;
  const auto statistic = [ways = now.ways](const float* all, int64_t row) {
    return ways == 1 ? splat(all[row]) : load(all + row * kLanes);
  };
  Vec peaks[RowBatch::kMostRows + kBundle], totals[RowBatch::kMostRows + kBundle];
  const auto for_each_row = [&](auto take) {
    // The batches share their strides too, which spares registers.
    const auto at = [](const RowOperand& of, const RowOperand& like) {
      return RowOperand{of.data, like.stride_bytes};
    };
    const RowOperand ahead_x = at(ahead.x, now.x), behind_y = at(behind.y, now.y);
    const RowOperand behind_x =
        Formula::kLeavesTerms ? at(behind.terms, now.terms) : at(behind.x, now.x);
    for (int64_t row = 0; row < now.count; ++row) {
      Rows rows{ahead_x.row<T>(row),
                now.x.row<T>(row),
                now.y.row<T>(row),
                behind_x.row<typename Rows::Behind>(row),
                behind_y.row<T>(row),
                now.terms.row<float>(row),
                behind.out.row<T>(row),
                statistic(now.shift, row),
                statistic(behind.shift, row),
                statistic(behind.sum, row)};
      take(rows);
      if (kPasses & kShifts) peaks[row] = rows.peak;
      if (kPasses & kSums) totals[row] = rows.total;
    }
  };
  if (now.length < kLanes) {
    const int lanes = now.length & (kLanes - 1);
    const Ints fresh = first_lanes(lanes);
    for_each_row([=](auto& rows) { rows.write(rows.template read<1>(0, lanes, fresh), 0, lanes); });
  } else {
    // The last vector steps back to be whole, so it is read before its neighbour is written.
    const int64_t last = now.length - kLanes;
    const int64_t fours = (now.length % kLanes ? last : now.length) & -(4 * kLanes);
    const Ints fresh = ~first_lanes(-now.length & (kLanes - 1));
    for_each_row([=](auto& rows) {
      int64_t at = 0;
      for (; at < fours; at += 4 * kLanes) rows.write(rows.template read<4>(at), at);
      if (at > last) return;
      const auto end = rows.template read<1>(last, kLanes, fresh);
#pragma GCC unroll 1
      for (; at < last; at += kLanes) rows.write(rows.template read<1>(at), at);
      rows.write(end, last);
    });
  }
  if (kPasses & kShifts) reduce_rows<MaxReduction>(peaks, now.count, now.ways, ahead.shift);
  if (kPasses & kSums) reduce_rows<SumReduction>(totals, now.count, now.ways, now.sum);
}

template <class T, class Formula>
void advance(const RowBatch* ahead, const RowBatch* now, const RowBatch* behind) {
  constexpr int kAhead = Formula::kShifts ? kShifts : 0;
  const auto keeps_step = [&](const RowBatch* batch) {
    return batch && now && batch->count == now->count && batch->length == now->length;
  };
  if constexpr (!Formula::kShifts) {
    if (ahead) std::fill_n(ahead->shift, std::max<int64_t>(statistics_of(*ahead), kBundle), 0.0f);
  } else if (ahead && !keeps_step(ahead)) {
    run_passes<T, Formula, kShifts>(*ahead, *ahead, *ahead);
  }
  if (behind && !keeps_step(behind)) run_passes<T, Formula, kResults>(*behind, *behind, *behind);
  if (!now) return;
  // With nothing ahead, finding the same shifts again is cheaper than one more loop in the build.
  const RowBatch& next = keeps_step(ahead) ? *ahead : *now;
  keeps_step(behind) ? run_passes<T, Formula, kAhead | kSums | kResults>(next, *now, *behind)
                     : run_passes<T, Formula, kAhead | kSums>(next, *now, *now);
}

}  // namespace

void advance_softmax(SoftmaxPass pass, const RowBatch* ahead, const RowBatch* now,
                     const RowBatch* behind) {
  const RowBatch* const any = now ? now : ahead ? ahead : behind;
  with_float_type(any->type, [&]<class T>(T) {
    with_formula(pass, [&]<class Formula>(Formula) { advance<T, Formula>(ahead, now, behind); });
  });
}

void softmax_of_rows(SoftmaxPass pass, const SoftmaxRows& rows, Outlet& outlet) {
  const int64_t pitch = divide_up(rows.length, kLanes) * kLanes;
  const int64_t batch = outlet.streams() ? kBatchFloats / 2 : kBatchFloats;
  const int64_t height = std::clamp<int64_t>(batch / pitch, 1, RowBatch::kMostRows);
  alignas(64) float terms[kLongestRow], statistics[3][2][RowBatch::kMostRows * kLanes];
  RowBatch batches[3];
  RowBatch *ahead = nullptr, *now = nullptr, *behind = nullptr;
  for (int64_t turn = 0; turn * height < rows.count || ahead || now; ++turn) {
    behind = std::exchange(now, std::exchange(ahead, nullptr));
    if (turn * height < rows.count) {
      auto& [shift, sum] = statistics[turn % 3];
      batches[turn % 3] = {
          rows.slice(turn * height, height), {terms, pitch * int64_t{sizeof(float)}}, shift, sum};
      ahead = &batches[turn % 3];
    }
    if (behind) behind->write_through(outlet);
    advance_softmax(pass, ahead, now, behind);
    for (int64_t at = 0, end = now ? statistics_of(*now) : 0; at < end; at += kLanes) {
      const Vec sums = load_lanes(now->sum + at, std::min<int64_t>(end - at, kLanes));
      store(now->sum + at, softmax_factor(pass, sums));
    }
  }
}

}  // namespace primlib
