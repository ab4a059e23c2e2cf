// Evaluates a formula at every place of some strands, and stores its values, reduces them, or both.
#pragma once

#include "tiles/strands.h"

namespace primlib {

struct SweepOperands {
  Floats x, y, out;    // `out` may be exactly x or y.
  const float *a, *b;  // Statistics to read.
  float* result;       // Statistics to write.
};

// What a formula sees. Whatever it leaves unused is never loaded.
struct SweepValues {
  Vec x, y, a, b;
};

// What a sweep does beside its reduction.
enum SweepAction { kStore = 1, kPrefetchX = 2, kPrefetchY = 4, kPrefetchOut = 8 };

// A bundle on its way through the lines.
template <class Reduction, int kActions>
struct Bundle {
  Floats x, y, out;
  Vec a[kBundle], b[kBundle], totals[kBundle];

  PRIMLIB_INLINE Bundle(const SweepOperands& operands, int group, int64_t first)
      : x(operands.x), y(operands.y), out(operands.out) {
    x.data = x.strand(first);
    y.data = y.strand(first);
    out.data = out.strand(first);
    unrolled<kBundle>([&](int i) {
      a[i] = load_statistic(operands.a, group, first + i);
      b[i] = load_statistic(operands.b, group, first + i);
      totals[i] = splat(Reduction::kIdentity);
    });
  }

  PRIMLIB_INLINE void advance(int64_t lines, int lanes = 0) {
    x.data += lines * x.line_stride + lanes;
    y.data += lines * y.line_stride + lanes;
    out.data += lines * out.line_stride + lanes;
  }

  PRIMLIB_INLINE void prefetch(int i) const {
    if (kActions & kPrefetchX) __builtin_prefetch(x.strand(i) + x.ahead);
    if (kActions & kPrefetchY) __builtin_prefetch(y.strand(i) + y.ahead);
    if (kActions & kPrefetchOut) __builtin_prefetch(out.strand(i) + out.ahead);
  }

  PRIMLIB_INLINE SweepValues values(int i) const {
    return {load(x.strand(i)), load(y.strand(i)), a[i], b[i]};
  }

  PRIMLIB_INLINE SweepValues values(int i, int lanes) const {
    return {load_first(x.strand(i), lanes), load_first(y.strand(i), lanes), a[i], b[i]};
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

// The last line may overlap the one before, so it is read first and stored last.
template <class Reduction, int kActions, class Formula>
__attribute__((flatten, noinline)) void sweep_whole(const Strands strands, const SweepOperands operands, Formula formula) {
  Ints kept[kBundle], members[kBundle];
  unrolled<kBundle>([&](int i) {
    kept[i] = strands.place_in_group(i) < strands.group - strands.padding;
    members[i] = kept[i] & (strands.place_in_group(i) >= strands.missing);
  });
  for (int64_t first = 0, end = strands.whole(); first < end; first += kBundle) {
    Bundle<Reduction, kActions> bundle(operands, strands.group, first);
    Vec last[kBundle], results[kBundle];
    bundle.advance(strands.lines - 1, -strands.missing);
    const Floats last_out = bundle.out;
    unrolled<kBundle>([&](int i) {
      bundle.prefetch(i);
      last[i] = formula(bundle.values(i));
      bundle.reduce(i, last[i], members[i]);
    });
    bundle.advance(1 - strands.lines, strands.missing);
    for (int64_t line = 1; line < strands.lines; ++line, bundle.advance(1)) {
      unrolled<kBundle>([&](int i) {
        bundle.prefetch(i);
        results[i] = formula(bundle.values(i));
        bundle.reduce(i, results[i]);
      });
      if (kActions & kStore) unrolled<kBundle>([&](int i) { store(bundle.out.strand(i), results[i]); });
    }
    if (kActions & kStore) {
      unrolled<kBundle>([&](int i) { store(last_out.strand(i), Vec(Ints(last[i]) & kept[i])); });
    }
    bundle.finish(operands, strands.group, first);
  }
}

// The strands that `sweep_whole` leaves, with partial loads and stores.
template <class Reduction, int kActions, class Formula>
__attribute__((flatten, noinline)) void sweep_ragged(const Strands strands, const SweepOperands operands, Formula formula) {
  int lanes[2][kBundle];
  Ints members[2][kBundle];
  const int64_t start = strands.whole();
  for (int64_t first = start; first < strands.count; first += kBundle) {
    if (first == start || first + kBundle > strands.count) {
      for (int i = 0; i < kBundle; ++i) {
        for (const bool last : {false, true}) {
          lanes[last][i] = strands.lanes(first + i, last);
          members[last][i] = first_lanes(lanes[last][i]) & (strands.place_in_group(i) < strands.group - last * strands.padding);
        }
      }
    }
    Bundle<Reduction, kActions> bundle(operands, strands.group, first);
    for (int64_t line = 1; line <= strands.lines; ++line, bundle.advance(1)) {
      const bool last = line == strands.lines;
      Vec results[kBundle];
      unrolled<kBundle>([&](int i) {
        bundle.prefetch(i);
        results[i] = formula(bundle.values(i, lanes[last][i]));
        bundle.reduce(i, results[i], members[last][i]);
      });
      if (kActions & kStore) {
        unrolled<kBundle>([&](int i) {
          store_first(bundle.out.strand(i), Vec(Ints(results[i]) & members[last][i]), lanes[last][i]);
        });
      }
    }
    bundle.finish(operands, strands.group, first);
  }
}

template <class Reduction, int kActions = 0, class Formula>
void sweep(const Strands& strands, const SweepOperands& operands, Formula formula) {
  const int64_t whole = strands.whole();
  if (whole > 0) sweep_whole<Reduction, kActions>(strands, operands, formula);
  if (whole < strands.count) sweep_ragged<Reduction, kActions>(strands, operands, formula);
}

}  // namespace primlib
