#include "tiles/softmax/softmax_column_passes.h"

#include "tiles/bundles.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

// Lines of a gradient from this width on are written in vectors that straddle no cache lines.
constexpr int64_t kWide = 8 * kLanes;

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
// It reads x and y as `In`, and stores `Out` in `target`, unless that type is void.
template <class In, class Out, class Reduction, int kMostLines, bool kFetches, class Formula>
struct Sweep {
  static constexpr bool kReduces = !std::is_same_v<Reduction, NoReduction>;

  const SoftmaxSheets sheets;
  const SoftmaxOperands of;
  const SheetOperand target;
  float* const totals;

  // Takes kLines of a sheet, from `line` on. Only a lone line can be padded.
  template <int kLines, bool kIsPadded = false>
  PRIMLIB_INLINE void take(int64_t sheet, int64_t line) const {
    const In *const x = of.x.line<In>(sheet, line), *const y = of.y.line<In>(sheet, line);
    const In* const out = of.out.line<In>(sheet, line);
    const int64_t first = sheet * sheets.pitch();
    const auto take_vector = [&](int64_t at, int lanes) __attribute__((always_inline)) {
      for (int i = 0; kFetches && sheets.fetches && i < kLines; ++i) {
        __builtin_prefetch(x + i * of.x.line_stride + at + of.x.ahead, 0, 2);
        __builtin_prefetch(out + i * of.out.line_stride + at + of.out.ahead, 0, 2);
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
      if constexpr (!std::is_void_v<Out>) {
        unrolled<kLines>([&](int i) {
          Out* const to = target.line<Out>(sheet, line) + i * target.line_stride + at;
          lanes == kLanes ? store_normal(to, values[i]) : store_first(to, values[i], lanes);
        });
      }
      if (!kReduces) return;
      // A NaN may hide a maximum here, but its own term spoils the column anyway.
      unrolled<kLines - 1>(
          [&](int i) { values[0] = Reduction::combine(values[0], values[i + 1]); });
      store(totals + first + at, Reduction::combine(load(totals + first + at), values[0]));
    };
    int head = 0;
    if constexpr (kMostLines == 1 && std::is_same_v<Out, float>) {
      const auto start = reinterpret_cast<uintptr_t>(target.line<Out>(sheet, line));
      if (sheets.width >= kWide) head = -start / sizeof(float) % kLanes;
      if (head) take_vector(0, head);
    }
    for_each_vector(sheets.width - head, [&](int64_t at, int lanes) __attribute__((always_inline)) {
      take_vector(head + at, lanes);
    });
  }

  // Results go from the bottom up, since the last lines are the likeliest to be in cache.
  PRIMLIB_INLINE void take_sheet(int64_t sheet) const {
    const int64_t plain = sheets.lines - (sheets.padding > 0);
    const int64_t together = kMostLines > 1 ? plain & -kMostLines : 0;
    if (sheets.padding > 0) take<1, true>(sheet, plain);
    for (int64_t line = plain - 1; line >= together; --line) take<1>(sheet, line);
    for (int64_t line = 0; line < together; line += kMostLines)
      take<kMostLines>(sheet, kReduces ? line : together - kMostLines - line);
  }
};

template <class In, class Out, class Reduction, int kMostLines = kBundle, bool kFetches = false,
          class Formula>
[[gnu::flatten, gnu::noinline]] void sweep(const SoftmaxSheets& sheets,
                                           const SoftmaxOperands& operands, float* totals,
                                           Formula) {
  constexpr bool kReduces = !std::is_same_v<Reduction, NoReduction>;
  const Sweep<In, Out, Reduction, kMostLines, kFetches, Formula> each{
      sheets, operands, kReduces ? operands.terms : operands.out, totals};
  const int64_t count = kReduces ? sheets.statistics() : 0;
  for (int64_t at = 0; at < count; at += kLanes) store(totals + at, splat(Reduction::kIdentity));
  for (int64_t sheet = 0; sheet < sheets.count; ++sheet) each.take_sheet(sheet);
  if constexpr (kReduces) {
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
  with_formula(pass, [&](auto formula) {
    with_float_type(type, [&](auto value) { function(formula, value); });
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
      sweep<T, void, MaxReduction>(sheets, operands, operands.shift,
                                   [](const SoftmaxValues& v) { return v.x; });
    }
    using Terms = std::conditional_t<Formula::kLeavesTerms, float, void>;
    sweep<T, Terms, SumReduction, kBundle, Formula::kShifts>(
        sheets, operands, operands.sum, [](const SoftmaxValues& v) { return Formula::term(v); });
  });
}

void finish_softmax(SoftmaxPass pass, const SoftmaxSheets& sheets,
                    const SoftmaxOperands& operands) {
  SoftmaxOperands to_out = operands;
  // The unused y goes along, so that even an unoptimised build reads it in the type of x.
  if (leaves_terms(pass)) to_out.x = to_out.y = to_out.terms;
  with_formula_and_type(pass, sheets.type, [&]<class Formula, class T>(Formula, T) {
    using In = std::conditional_t<Formula::kLeavesTerms, float, T>;
    // With so little arithmetic, one stream of each operand is fastest.
    constexpr int kLines = std::is_same_v<Formula, GradientFormula> ? 1 : kBundle;
    sweep<In, T, NoReduction, kLines>(sheets, to_out, operands.sum,
                                      [](const SoftmaxValues& v) { return Formula::result(v); });
  });
}

}  // namespace primlib
