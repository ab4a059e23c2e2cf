#include "tiles/softmax_column_passes.h"

#include "tiles/bundles.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

// What a sweep does beside its reduction.
enum Action { kStore = 1, kFetch = 2 };

struct NoReduction {
  static constexpr float kIdentity = 0;
  static Vec combine(Vec total, Vec) { return total; }
};

template <class Reduction, int kDistance = 1>
PRIMLIB_INLINE Vec reduce_in_groups(Vec v, int group) {
  if constexpr (kDistance < kLanes) {
    if (group == kDistance) return v;
    return reduce_in_groups<Reduction, 2 * kDistance>(
        Reduction::combine(v, swap_lanes<kDistance>(v)), group);
  }
  return v;
}

// Gives every column the reduction of its group.
template <class Reduction, int kGroup = 2>
[[gnu::noinline]] void join_groups(float* totals, int64_t count, int group) {
  if constexpr (kGroup < kBundle * kLanes) {
    if (group > kGroup) return join_groups<Reduction, 2 * kGroup>(totals, count, group);
  }
  constexpr int kSpan = std::max(kGroup, kLanes);
  for (float* const end = totals + count; totals < end; totals += kSpan) {
    Vec v = load(totals);
    for (int at = kLanes; at < kSpan; at += kLanes) v = Reduction::combine(v, load(totals + at));
    v = reduce_in_groups<Reduction>(v, kGroup);
    for (int at = 0; at < kSpan; at += kLanes) store(totals + at, v);
  }
}

// Evaluates a formula at every place, and stores its values, reduces them to `totals`, or both.
template <class T, class Reduction, int kActions, class Formula>
struct Sweep {
  static constexpr bool kReduces = !std::is_same_v<Reduction, NoReduction>;

  const SoftmaxSheets sheets;
  const SoftmaxOperands of;
  float* const totals;

  // Takes kLines of a sheet, from `line` on. Only a lone line can be padded.
  template <int kLines, bool kIsPadded = false>
  PRIMLIB_INLINE void take(int64_t sheet, int64_t line) const {
    const T *const x = of.x.line<T>(sheet, line), *const y = of.y.line<T>(sheet, line);
    T* const out = of.out.line<T>(sheet, line);
    const int64_t first = sheet * sheets.pitch();
    for_each_vector(sheets.width, [&](int64_t at, int lanes) __attribute__((always_inline)) {
      if ((kActions & kFetch) && sheets.fetches) {
        for (int i = 0; i < kLines; ++i) {
          __builtin_prefetch(x + i * of.x.line_stride + at + of.x.ahead, 0, 2);
          __builtin_prefetch(out + i * of.out.line_stride + at + of.out.ahead, 0, 2);
        }
      }
      Vec values[kLines];
      unrolled<kLines>([&](int i) {
        values[i] = Formula{}({load_lanes(x + i * of.x.line_stride + at, lanes),
                               load_lanes(y + i * of.y.line_stride + at, lanes),
                               load(of.shift + first + at), load(of.sum + first + at)});
      });
      if (kIsPadded) {
        const Ints place = (lane_indices() + static_cast<int>(at)) & (sheets.group - 1);
        values[0] = place < sheets.group - sheets.padding ? values[0] : splat(Reduction::kIdentity);
      }
      if (kActions & kStore) {
        unrolled<kLines>([&](int i) {
          T* const to = out + i * of.out.line_stride + at;
          lanes == kLanes ? store_normal(to, values[i]) : store_first(to, values[i], lanes);
        });
      }
      if (!kReduces) return;
      // A NaN may hide a maximum here, but its own term spoils the column anyway.
      unrolled<kLines - 1>(
          [&](int i) { values[0] = Reduction::combine(values[0], values[i + 1]); });
      store(totals + first + at, Reduction::combine(load(totals + first + at), values[0]));
    });
  }

  // Results go from the bottom up, since the last lines are the likeliest to be in cache.
  template <int kLines>
  PRIMLIB_INLINE void take_sheet(int64_t sheet) const {
    const int64_t plain = sheets.lines - (sheets.padding > 0), together = plain & -kLines;
    if (sheets.padding > 0) take<1, true>(sheet, plain);
    for (int64_t line = together; line < plain; ++line) take<1>(sheet, line);
    for (int64_t line = 0; line < together; line += kLines)
      take<kLines>(sheet, kReduces ? line : together - kLines - line);
  }
};

// With little arithmetic, one line at a time is faster.
template <class T, class Reduction, int kActions, int kLines = kBundle, class Formula>
[[gnu::flatten, gnu::noinline]] void sweep(const SoftmaxSheets& sheets,
                                           const SoftmaxOperands& operands, float* totals,
                                           Formula) {
  const Sweep<T, Reduction, kActions, Formula> each{sheets, operands, totals};
  const int64_t count = each.kReduces ? sheets.statistics() : 0;
  for (int64_t at = 0; at < count; at += kLanes) store(totals + at, splat(Reduction::kIdentity));
  for (int64_t sheet = 0; sheet < sheets.count; ++sheet) each.template take_sheet<kLines>(sheet);
  if constexpr (!std::is_same_v<Reduction, NoReduction>) {
    if (sheets.group > 1) join_groups<Reduction>(totals, count, sheets.group);
  }
}

// A sheet of so few lines takes one pass for its gradient in f32: each column fits the registers.
constexpr int kFewLines = 6;

template <int kLines = 1>
[[gnu::flatten, gnu::noinline]] void gradient_in_registers(const SoftmaxSheets sheets,
                                                           const SoftmaxOperands of) {
  if constexpr (kLines < kFewLines) {
    if (sheets.lines > kLines) return gradient_in_registers<kLines + 1>(sheets, of);
  }
  const Ints unpadded = (lane_indices() & (sheets.group - 1)) < sheets.group - sheets.padding;
  const auto kept = [=](Vec v, int line) {
    return line < kLines - 1 ? v : Vec(Ints(v) & unpadded);
  };
  for (int64_t sheet = 0; sheet < sheets.count; ++sheet) {
    for_each_vector(sheets.width, [&](int64_t at, int lanes) {
      Vec x[kLines], y[kLines], sum{};
      unrolled<kLines>([&](int i) {
        x[i] = load_lanes(of.x.line<float>(sheet, i) + at, lanes);
        y[i] = load_lanes(of.y.line<float>(sheet, i) + at, lanes);
        sum += kept(GradientFormula::term({x[i], y[i], Vec{}, Vec{}}), i);
      });
      sum = reduce_in_groups<SumReduction>(sum, sheets.group);
      unrolled<kLines>([&](int i) {
        const Vec result = GradientFormula::result({x[i], y[i], Vec{}, sum});
        store_lanes(of.out.line<float>(sheet, i) + at, kept(result, i), lanes);
      });
    });
  }
}

// Calls `function(Formula{}, T{})`.
template <class Function>
void with_formula_and_type(SoftmaxPass pass, DataType type, Function function) {
  with_formula(pass, [&]<class Formula>(Formula formula) {
    if constexpr (std::is_same_v<Formula, GradientFormula>) {
      with_float_type(type, [&](auto value) { function(formula, value); });
    } else {
      function(formula, float{});
    }
  });
}

}  // namespace

bool try_softmax_in_one_pass(SoftmaxPass pass, const SoftmaxSheets& sheets,
                             const SoftmaxOperands& operands) {
  if (pass != SoftmaxPass::backward || sheets.type != DataType::f32) return false;
  if (sheets.lines > kFewLines || sheets.group > kLanes) return false;
  gradient_in_registers(sheets, operands);
  return true;
}

void measure_softmax(SoftmaxPass pass, const SoftmaxSheets& sheets,
                     const SoftmaxOperands& operands) {
  with_formula_and_type(pass, sheets.type, [&]<class Formula, class T>(Formula, T) {
    if constexpr (Formula::kShifts) {
      sweep<T, MaxReduction, 0>(sheets, operands, operands.shift,
                                [](const SoftmaxValues& v) { return v.x; });
    }
    constexpr int kActions = (Formula::kLeavesTerms ? kStore : 0) | (Formula::kShifts ? kFetch : 0);
    sweep<T, SumReduction, kActions>(sheets, operands, operands.sum,
                                     [](const SoftmaxValues& v) { return Formula::term(v); });
  });
}

void finish_softmax(SoftmaxPass pass, const SoftmaxSheets& sheets,
                    const SoftmaxOperands& operands) {
  SoftmaxOperands to_out = operands;
  if (leaves_terms(pass)) to_out.x = to_out.out;
  with_formula_and_type(pass, sheets.type, [&]<class Formula, class T>(Formula, T) {
    constexpr int kLines = std::is_same_v<Formula, GradientFormula> ? 1 : kBundle;
    sweep<T, NoReduction, kStore, kLines>(
        sheets, to_out, operands.sum, [](const SoftmaxValues& v) { return Formula::result(v); });
  });
}

}  // namespace primlib
