// Evaluates a formula at every place of some strands, and stores its values, reduces them, or both.
#pragma once

#include "tiles/softmax_passes.h"

namespace primlib {

struct SweepOperands : SoftmaxOperands {
  float* result;  // The statistics to write.
};

// What a sweep does beside its reduction.
enum SweepAction { kStore = 1, kPrefetchX = 2, kPrefetchY = 4, kPrefetchOut = 8 };

// Walks the place of a bundle in the next piece. Strands that are not side by side mostly lie end
// to end, and are then fetched in the order of their addresses.
struct NextPiece {
  const float* data;
  int64_t step;

  PRIMLIB_INLINE NextPiece(const Floats& operand, int64_t first)
      : data(operand.strand(first) + operand.ahead),
        step(operand.line_stride * (operand.strand_stride == kLanes ? 1 : kBundle)) {}

  PRIMLIB_INLINE void fetch() {
    for (int i = 0; i < kBundleLanes; i += 64 / sizeof(float)) __builtin_prefetch(data + i);
    data += step;
  }
};

// A bundle on its way through the lines.
template <class Reduction, int kActions>
struct Bundle {
  Floats x, y, out;
  NextPiece upcoming[3];
  Vec shift[kBundle], factor[kBundle], totals[kBundle];

  PRIMLIB_INLINE Bundle(const SweepOperands& operands, int group, int64_t first)
      : x(operands.x),
        y(operands.y),
        out(operands.out),
        upcoming{{x, first}, {y, first}, {out, first}} {
    x.data = x.strand(first);
    y.data = y.strand(first);
    out.data = out.strand(first);
    unrolled<kBundle>([&](int i) {
      shift[i] = load_statistic(operands.shift, group, first + i);
      factor[i] = load_statistic(operands.sum, group, first + i);
      totals[i] = splat(Reduction::kIdentity);
    });
  }

  PRIMLIB_INLINE void advance() {
    x.data += x.line_stride;
    y.data += y.line_stride;
    out.data += out.line_stride;
  }

  // Fetches a line's worth of the next piece.
  PRIMLIB_INLINE void prefetch() {
    if (kActions & kPrefetchX) upcoming[0].fetch();
    if (kActions & kPrefetchY) upcoming[1].fetch();
    if (kActions & kPrefetchOut) upcoming[2].fetch();
  }

  PRIMLIB_INLINE SoftmaxValues values(int i) const {
    return {load(x.strand(i)), load(y.strand(i)), shift[i], factor[i]};
  }

  PRIMLIB_INLINE SoftmaxValues values(int i, int lanes) const {
    return {load_first(x.strand(i), lanes), load_first(y.strand(i), lanes), shift[i], factor[i]};
  }

  PRIMLIB_INLINE void reduce(int i, Vec value) { totals[i] = Reduction::combine(totals[i], value); }
  PRIMLIB_INLINE void reduce(int i, Vec value, Ints members) {
    reduce(i, members ? value : splat(Reduction::kIdentity));
  }

  PRIMLIB_INLINE void finish(const SweepOperands& operands, int group, int64_t first) const {
    if (std::is_same_v<Reduction, NoReduction>) return;
    store_statistics<Reduction>(totals, group, operands.result, first);
  }
};

template <class Reduction, int kActions, class Formula>
__attribute__((flatten, noinline)) void sweep_whole(const Strands& strands,
                                                    const SweepOperands& operands,
                                                    Formula formula) {
  const int64_t lines = strands.lines;
  const int group = strands.group;
  for (int64_t first = 0; first < strands.whole; first += kBundle) {
    Bundle<Reduction, kActions> bundle(operands, group, first);
    const auto take_line = [&](bool is_last) {
      Vec results[kBundle];
      bundle.prefetch();
      unrolled<kBundle>([&](int i) {
        results[i] = formula(bundle.values(i));
        if (!is_last) return bundle.reduce(i, results[i]);
        bundle.reduce(i, results[i], strands.unpadded[i]);
        results[i] = Vec(Ints(results[i]) & strands.unpadded[i]);
      });
      if (kActions & kStore)
        unrolled<kBundle>([&](int i) { store(bundle.out.strand(i), results[i]); });
    };
    for (int64_t line = 1; line < lines; ++line, bundle.advance()) take_line(false);
    take_line(true);
    bundle.finish(operands, group, first);
  }
}

// The strands that `sweep_whole` leaves, with partial loads and stores. The unused lanes of a store
// may lie over the next line, and would hold up its loads; so that line is read first.
template <class Reduction, int kActions, class Formula>
__attribute__((flatten, noinline)) void sweep_ragged(const Strands& given,
                                                     const SweepOperands& operands,
                                                     Formula formula) {
  const Strands strands = given;  // In registers, where the stores cannot alias it.
  for (int64_t first = strands.whole; first < strands.count; first += kBundle) {
    Bundle<Reduction, kActions> bundle(operands, strands.group, first);
    const auto for_each_present = [&](auto function) {
      unrolled<kBundle>([&](int i) {
        if (i < strands.count - first) function(i);
      });
    };
    Vec results[kBundle] = {}, waiting[kBundle] = {};
    const auto write = [&](const Floats& line, const Vec* values) {
      if (!(kActions & kStore)) return;
      for_each_present([&](int i) { store_first(line.strand(i), values[i], strands.lanes[i]); });
    };
    for (int64_t line = 0;; ++line, bundle.advance()) {
      for_each_present([&](int i) {
        waiting[i] = std::exchange(results[i], formula(bundle.values(i, strands.lanes[i])));
      });
      if (line > 0) write(bundle.out.from_line(-1), waiting);
      if (line + 1 == strands.lines) break;
      for_each_present([&](int i) { bundle.reduce(i, results[i]); });
    }
    for_each_present([&](int i) {
      bundle.reduce(i, results[i], first_lanes(strands.lanes[i]) & strands.unpadded[i]);
      results[i] = Vec(Ints(results[i]) & strands.unpadded[i]);
    });
    write(bundle.out, results);
    bundle.finish(operands, strands.group, first);
  }
}

template <class Reduction, int kActions = 0, class Formula>
void sweep(const Strands& strands, const SweepOperands& operands, Formula formula) {
  if (strands.whole > 0) sweep_whole<Reduction, kActions>(strands, operands, formula);
  if (strands.whole < strands.count) sweep_ragged<Reduction, kActions>(strands, operands, formula);
}

}  // namespace primlib
