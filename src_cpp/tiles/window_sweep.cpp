#include "tiles/window_sweep.h"

#include <span>

#include "tiles/long_sum.h"

namespace primlib {
namespace {

using Sweep = WindowSweep;

// Vectors of results in flight: enough to hide the latency of a maximum.
constexpr int kSlots = 4;

struct Reduction {
  static constexpr bool kReadsNumbers = false, kWritesNumbers = false, kIsLong = false;
};

struct Sum : Reduction {
  Vec total{};

  explicit Sum(const Sweep&) {}
  PRIMLIB_INLINE void take(Vec value, Vec, float) { total += value; }
  PRIMLIB_INLINE Vec result(float scale) const { return total * scale; }
};

struct LongSum : Sum {
  static constexpr bool kIsLong = true;
  Lanes<double>::type earlier{};

  using Sum::Sum;
  PRIMLIB_INLINE void set_aside() {
    earlier += __builtin_convertvector(std::exchange(total, Vec{}), Lanes<double>::type);
  }
  PRIMLIB_INLINE Vec result(float scale) const {
    return (__builtin_convertvector(earlier, Vec) + total) * scale;
  }
};

// The gradients of the windows whose maximum was this tap.
struct Routed : Sum {
  static constexpr bool kReadsNumbers = true;

  using Sum::Sum;
  PRIMLIB_INLINE void take(Vec value, Vec chosen, float tap) {
    total = chosen == tap ? total + value : total;
  }
};

struct Max : Reduction {
  Vec best = splat(-kInfinity);

  explicit Max(const Sweep&) {}
  PRIMLIB_INLINE void take(Vec value, Vec, float) { best = max_or_nan(best, value); }
  PRIMLIB_INLINE Vec result(float) const { return best; }
};

// Of equal maxima the first wins, and of NaNs the last.
struct NumberedMax : Max {
  static constexpr bool kWritesNumbers = true;
  Vec number;

  explicit NumberedMax(const Sweep& sweep)
      : Max(sweep), number(splat(sweep.taps.empty() ? 0 : sweep.taps[0].number)) {}
  PRIMLIB_INLINE void take(Vec value, Vec, float tap) {
    const Ints wins = (value > best) | (value != value);
    best = wins ? value : best;
    number = wins ? splat(tap) : number;
  }
};

// The same, where each value is a numbered maximum along other axes, so that they come in no order.
struct MergedMax : Max {
  static constexpr bool kReadsNumbers = true, kWritesNumbers = true;
  Vec number = splat(kInfinity);

  using Max::Max;
  PRIMLIB_INLINE void take(Vec value, Vec own, float tap) {
    const Vec other = own + tap;
    const Ints stays = (value < best) | ((value == best) & (number < other)) |
                       ((best != best) & ((value == value) | (other < number)));
    best = stays ? best : value;
    number = stays ? number : other;
  }
};

// Hands out the vectors of each row in turn. A row's last overlaps the one before, and the very
// last is handed out again and again.
struct Cursor {
  int64_t rows_left, last_column, from_row = 0, to_row = 0, column = 0;

  PRIMLIB_INLINE void advance(int64_t from_stride, int64_t to_stride) {
    if (column < last_column) {
      column = std::min(column + kLanes, last_column);
    } else if (--rows_left > 0) {
      column = 0;
      from_row += from_stride;
      to_row += to_stride;
    }
  }
};

template <class Reduction, class T, bool kIsPlain>
__attribute__((flatten)) void reduce(const Sweep& plan, char* const* tensors) {
  const int count = kIsPlain ? kLanes : std::min<int64_t>(plan.columns, kLanes);
  const WindowLanes lanes{count == kLanes, count, kIsPlain ? 1 : int(plan.from_step),
                          kIsPlain ? 1 : int(plan.to_step)};
  const T* const source = reinterpret_cast<const T*>(tensors[Sweep::kFrom]);
  char *const results = tensors[Sweep::kTo], *const numbers = tensors[Sweep::kToNumbers];
  const char* const chosen = tensors[Sweep::kFromNumbers];
  const std::span<const Sweep::Tap> taps = plan.taps;
  const int64_t from_stride = plan.from_stride, to_stride = plan.to_stride;
  const bool has_byte_numbers = plan.number_type == DataType::u8;

  for (Cursor cursor{plan.rows, plan.columns - count}; cursor.rows_left > 0;) {
    Reduction slots[kSlots] = {Reduction(plan), Reduction(plan), Reduction(plan), Reduction(plan)};
    const T* from[kSlots];
    int64_t to[kSlots];
    unrolled<kSlots>([&](int i) {
      from[i] = source + cursor.from_row + cursor.column * lanes.from_step;
      to[i] = cursor.to_row + cursor.column * lanes.to_step;
      cursor.advance(from_stride, to_stride);
    });
    const auto take = [&](Sweep::Tap tap) {
      unrolled<kSlots>([&](int i) {
        Vec own{};
        if constexpr (Reduction::kReadsNumbers) {
          const int64_t at = from[i] - source + tap.offset;
          own = has_byte_numbers ? lanes.read(reinterpret_cast<const uint8_t*>(chosen) + at)
                                 : lanes.read(reinterpret_cast<const int32_t*>(chosen) + at);
        }
        slots[i].take(lanes.read(from[i] + tap.offset), own, tap.number);
      });
    };
    for (const Sweep::Tap tap : taps) take(tap);
    for (int64_t more = 1; more < plan.repeats; ++more) {
      take({more * plan.step.offset, taps[0].number + more * plan.step.number});
      if constexpr (Reduction::kIsLong) {
        if (more % (kLongestRun / 2) == 0) unrolled<kSlots>([&](int i) { slots[i].set_aside(); });
      }
    }
    Vec values[kSlots];
    unrolled<kSlots>([&](int i) { values[i] = slots[i].result(plan.scale); });
    const auto write_all = [&]<class To>(To* first) {
      unrolled<kSlots>([&](int i) { lanes.write(first + to[i], values[i]); });
    };
    with_float_type(plan.to_type, [&]<class To>(To) { write_all(reinterpret_cast<To*>(results)); });
    if constexpr (Reduction::kWritesNumbers) {
      unrolled<kSlots>([&](int i) { values[i] = slots[i].number; });
      has_byte_numbers ? write_all(reinterpret_cast<uint8_t*>(numbers))
                       : write_all(reinterpret_cast<int32_t*>(numbers));
    }
  }
}

// Adds each gradient to the tap that its number names, in f32. Here it is `to` that has the
// windows, at any step. A number past the last tap counts as the last.
template <class T, class Number>
void scatter(const Sweep& plan, char* const* tensors) {
  const Sweep::Tap* const taps = plan.taps.data();
  const uint32_t last_tap = plan.taps.size() - 1;
  const int64_t step = plan.to_step;
  for (int64_t row = 0; row < plan.rows; ++row) {
    const int64_t first = row * plan.from_stride;
    const T* from = reinterpret_cast<const T*>(tensors[Sweep::kFrom]) + first;
    const Number* numbers = reinterpret_cast<const Number*>(tensors[Sweep::kFromNumbers]) + first;
    float* to = reinterpret_cast<float*>(tensors[Sweep::kTo]) + row * plan.to_stride;
    const auto add = [&](const float* values, int64_t count) {
#pragma GCC unroll 2
      for (int64_t i = 0; i < count; ++i, to += step) {
        to[taps[std::min<uint32_t>(*numbers++, last_tap)].offset] += values[i];
      }
    };
    if constexpr (std::is_same_v<T, float>) {
      add(from, plan.columns);
    } else {
      for_each_vector(plan.columns, [&](int64_t at, int lanes) {
        float values[kLanes];
        store(values, load_lanes(from + at, lanes));
        add(values, lanes);
      });
    }
  }
}

template <class Reduction, class T>
auto loop_for(const Sweep& plan) {
  const bool is_plain = plan.columns >= kLanes && plan.from_step == 1 && plan.to_step == 1;
  return is_plain ? reduce<Reduction, T, true> : reduce<Reduction, T, false>;
}

}  // namespace

WindowSweep::WindowSweep(const Plan& plan)
    : reduction(static_cast<Reduction>(plan["reduction"].integer())),
      rows(plan["rows"]["size"].integer()),
      columns(plan["columns"]["size"].integer()),
      to_stride(plan["rows"]["strides"].integers()[kTo]),
      from_stride(plan["rows"]["strides"].integers()[kFrom]),
      to_step(plan["columns"]["strides"].integers()[kTo]),
      from_step(plan["columns"]["strides"].integers()[kFrom]),
      repeats(plan["repeats"].integer()),
      scale(plan["scale"].real()),
      to_type(data_type(plan["to_dtype"])),
      from_type(data_type(plan["from_dtype"])),
      number_type(data_type(plan["number_dtype"])) {
  const auto tap_of = [](const Plan& tap) {
    return Tap{tap.items()[0].integer(), static_cast<float>(tap.items()[1].integer())};
  };
  for (const Plan& tap : plan["taps"].items()) taps.push_back(tap_of(tap));
  step = tap_of(plan["step"]);

  quick_loop = quick_loop_for(*this);
  with_float_type(from_type, [&]<class T>(T) {
    if (reduction == Reduction::sum) loop = loop_for<Sum, T>(*this);
    if (reduction == Reduction::max) loop = loop_for<Max, T>(*this);
    if (reduction == Reduction::numbered_max) loop = loop_for<NumberedMax, T>(*this);
    if (reduction == Reduction::merged_max) loop = loop_for<MergedMax, float>(*this);
    if (reduction == Reduction::routed) loop = loop_for<Routed, T>(*this);
    if (reduction == Reduction::scatter) {
      loop = number_type == DataType::u8 ? scatter<T, uint8_t> : scatter<T, int32_t>;
    }
    if (reduction == Reduction::sum && repeats > kLongestRun) loop = loop_for<LongSum, T>(*this);
  });
}

}  // namespace primlib
