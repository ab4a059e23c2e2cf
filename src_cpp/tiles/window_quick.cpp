// The loops of window_sweep.h for the usual windows: a few taps, all unrolled, or very many.
//
// Their maxima ignore NaN. They add up what they read instead, on the adders that a maximum leaves
// idle, and give up if that sum is NaN.
#include <functional>

#include "tiles/lane_trees.h"
#include "tiles/long_sum.h"
#include "tiles/window_sweep.h"

namespace primlib {
namespace {

using Sweep = WindowSweep;
using enum Sweep::Reduction;

template <int kCount, class Combine>
PRIMLIB_INLINE Vec in_a_tree(const Vec* values, Combine combine) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    return combine(in_a_tree<kCount / 2>(values, combine),
                   in_a_tree<kCount - kCount / 2>(values + kCount / 2, combine));
  }
}

constexpr auto kLarger = [](Vec a, Vec b) { return primlib::max(a, b); };

PRIMLIB_INLINE bool has_no_nan(Vec sums) { return !__builtin_isnan(sum_of_lanes(sums)); }

// A sweep from 16 bits writes its own type or f32. If kIsExact, v has values of type T.
template <class T, bool kIsExact = false>
PRIMLIB_INLINE void write(const WindowLanes& lanes, DataType type, char* tensor, int64_t at,
                          Vec v) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  if (lanes.to_step == 2 || __builtin_expect(type == DataType::f32, kIsFloat)) {
    lanes.write(reinterpret_cast<float*>(tensor) + at, v);
  } else if constexpr (kIsExact && std::is_same_v<T, BFloat16>) {
    lanes.write_low_parts(reinterpret_cast<uint16_t*>(tensor) + at, Ints(Bits(v) >> 16));
  } else if constexpr (!kIsFloat) {
    lanes.write(reinterpret_cast<T*>(tensor) + at, v);
  } else {
    type == DataType::bf16 ? lanes.write(reinterpret_cast<BFloat16*>(tensor) + at, v)
                           : lanes.write(reinterpret_cast<Half*>(tensor) + at, v);
  }
}

struct Shape {
  Sweep::Reduction reduction;
  int taps, from_step = 1, to_step = 1;
};

template <Shape kShape, class T, bool kIsWhole>
__attribute__((flatten)) bool few_taps(const Sweep& plan, char* const* tensors, Lookahead& ahead) {
  const bool fetches = ahead.reads > 0;
  constexpr auto kReduction = kShape.reduction;
  constexpr int kTaps = kShape.taps;
  const int count = kIsWhole ? kLanes : std::min<int64_t>(plan.columns, kLanes);
  const WindowLanes lanes{kIsWhole, count, kShape.from_step, kShape.to_step};
  const T* const source = reinterpret_cast<const T*>(tensors[Sweep::kFrom]);
  const auto* const chosen = reinterpret_cast<const uint8_t*>(tensors[Sweep::kFromNumbers]);
  auto* const numbers = reinterpret_cast<uint8_t*>(tensors[Sweep::kToNumbers]);
  char* const results = tensors[Sweep::kTo];
  const int64_t last = plan.columns - count, from_stride = plan.from_stride,
                to_stride = plan.to_stride;
  const DataType to_type = plan.to_type;
  const Vec scale = splat(plan.scale);
  int64_t offsets[kTaps];
  Vec tap_numbers[kTaps], seen{};  // Numbers that are only chosen among are integers.
  unrolled<kTaps>([&](int i) {
    offsets[i] = i ? plan.taps[i].offset : 0;  // The first is always 0.
    tap_numbers[i] = splat(plan.taps[i].number);
    if (kReduction == numbered_max) tap_numbers[i] = Vec(Ints{} + int(plan.taps[i].number));
  });

  const auto reduce = [&](int64_t from, int64_t to) {
    Vec values[kTaps];
    unrolled<kTaps>([&](int i) {
      values[i] = lanes.read(source + from + offsets[i]);
      if (kReduction != routed) return;
      values[i] = lanes.read(chosen + from + offsets[i]) == tap_numbers[i] ? values[i] : Vec{};
    });
    const Vec total = in_a_tree<kTaps>(values, std::plus{});
    if (kReduction == sum || kReduction == routed) {
      return write<T>(lanes, to_type, results, to, kReduction == sum ? total * scale : total);
    }
    seen += total;
    const Vec best = in_a_tree<kTaps>(values, kLarger);
    write<T, true>(lanes, to_type, results, to, best);
    if (kReduction == Sweep::Reduction::max) return;
    Vec number = kReduction == merged_max ? splat(kInfinity) : tap_numbers[kTaps - 1];
    unrolled<kTaps>([&](int back) {
      const int i = kTaps - 1 - back;
      Vec own = tap_numbers[i];
      if (kReduction == merged_max) own = min(number, own + lanes.read(chosen + from + offsets[i]));
      number = values[i] == best ? own : number;
    });
    lanes.write_low_parts(numbers + to, kReduction == merged_max
                                            ? __builtin_convertvector(number, Ints)
                                            : Ints(number));
  };

  // A row's last vector overlaps the one before.
  for (int64_t left = plan.rows, from = 0, to = 0; left > 0;
       --left, from += from_stride, to += to_stride) {
    int64_t next = 0;
    do {
      const int64_t column = std::min(next, last);
      if (fetches) [[unlikely]]
        ahead.fetch();
      reduce(from + column * kShape.from_step, to + column * kShape.to_step);
    } while ((next += kLanes) < last + kLanes);
  }
  return has_no_nan(seen);
}

// Maxima of 16-bit floats on their bits, twice as many a vector. As integers, values of one sign
// are in order, the negative ones backwards; and NaNs lie past the infinity of their sign.
template <uint16_t kLowest>
bool maxima_of_bits(const Sweep& plan, char* const* tensors, Lookahead& lookahead) {
  typedef int16_t Signed __attribute__((vector_size(sizeof(Vec))));
  typedef uint16_t Unsigned __attribute__((vector_size(sizeof(Vec))));
  const auto* from = reinterpret_cast<const uint16_t*>(tensors[Sweep::kFrom]);
  auto* to = reinterpret_cast<uint16_t*>(tensors[Sweep::kTo]);
  const Sweep::Tap *const taps = plan.taps.data(), *const end = taps + plan.taps.size();
  const int64_t last = plan.columns - 2 * kLanes;
  Lookahead ahead = lookahead;
  for (int64_t left = plan.rows; left > 0; --left, from += plan.from_stride, to += plan.to_stride) {
    for (int64_t column = 0;; column = std::min(column + 2 * kLanes, last)) {
      ahead.fetch();
      ahead.fetch();
      Unsigned least = load_as<Unsigned>(from + column), most = least;
      Signed top = Signed(least);
      for (const Sweep::Tap* tap = taps + 1; tap < end; ++tap) {
        const auto bits = load_as<Unsigned>(from + column + tap->offset);
        const Signed value = Signed(bits);
        least = bits < least ? bits : least;
        most = bits > most ? bits : most;
        top = value > top ? value : top;
      }
      store_as(to + column, most > kLowest ? most : top < 0 ? least : Unsigned(top));
      if (column == last) break;
    }
  }
  lookahead = ahead;
  return true;
}

// Many taps on many columns. It reads a few taps at a time from end to end, as memory likes best.
template <bool kIsMax, class T>
__attribute__((flatten)) bool many_taps(const Sweep& plan, char* const* tensors, Lookahead&) {
  constexpr int kAtOnce = 4, kVectors = 1024 / kLanes;
  using Wide = Lanes<double>::type;
  const int64_t step = plan.step.offset, taps = plan.repeats, last = plan.columns - kLanes;
  Vec seen{};
  for (int64_t row = 0; row < plan.rows; ++row) {
    const T* from = reinterpret_cast<const T*>(tensors[Sweep::kFrom]) + row * plan.from_stride;
    for (int64_t first = 0; first < plan.columns; first += kVectors * kLanes) {
      const int vectors = std::min<int64_t>(divide_up(plan.columns - first, kLanes), kVectors);
      const auto each = [&](auto visit) {
        for (int v = 0; v < vectors; ++v) visit(v, std::min(first + v * kLanes, last));
      };
      Vec totals[kVectors];
      Wide earlier[kVectors];
      const auto take = [&]<int kTaps>(int64_t tap) {
        each([&](int v, int64_t column) {
          Vec values[kTaps];
          unrolled<kTaps>([&](int i) {
            __builtin_prefetch(from + (tap + i + kTaps) * step + column);
            values[i] = load(from + (tap + i) * step + column);
          });
          (kIsMax ? seen : totals[v]) += in_a_tree<kTaps>(values, std::plus{});
          if (kIsMax) totals[v] = kLarger(totals[v], in_a_tree<kTaps>(values, kLarger));
        });
      };
      each(
          [&](int v, int64_t) { totals[v] = splat(kIsMax ? -kInfinity : 0), earlier[v] = Wide{}; });
      int64_t tap = 0;
      for (; tap + kAtOnce <= taps; tap += kAtOnce) {
        take.template operator()<kAtOnce>(tap);
        if (kIsMax || (tap + kAtOnce) % (2 * kLongestRun)) continue;
        each([&](int v, int64_t) {
          earlier[v] += __builtin_convertvector(std::exchange(totals[v], Vec{}), Wide);
        });
      }
      for (; tap < taps; ++tap) take.template operator()<1>(tap);
      each([&](int v, int64_t column) {
        const Vec result =
            kIsMax ? totals[v]
                   : (totals[v] + __builtin_convertvector(earlier[v], Vec)) * plan.scale;
        write<T>({true, kLanes, 1, 1}, plan.to_type, tensors[Sweep::kTo],
                 row * plan.to_stride + column, result);
      });
    }
  }
  return has_no_nan(seen);
}

// Vectors lie along the window. The maximum reads the last vector's worth of it twice.
template <bool kIsMax, class T>
__attribute__((flatten)) bool whole_rows(const Sweep& plan, char* const* tensors, Lookahead&) {
  const int64_t length = plan.repeats;
  Vec seen{};
  for (int64_t first = 0; first < plan.rows; first += kLanes) {
    const int count = std::min<int64_t>(plan.rows - first, kLanes);
    Vec partial[kLanes] = {};
    for (int row = 0; row < count; ++row) {
      const T* from =
          reinterpret_cast<const T*>(tensors[Sweep::kFrom]) + (first + row) * plan.from_stride;
      if (kIsMax) {
        Vec best = load(from + length - kLanes), total = best;
        for (int64_t at = 0; at < length - kLanes; at += kLanes) {
          best = kLarger(best, load(from + at));
          total += load(from + at);
        }
        partial[row] = best, seen += total;
      } else if (length > kLongestRun * 2) {
        partial[row][0] =
            long_sum(length, [&](int64_t at, int lanes) { return load_lanes(from + at, lanes); });
      } else {
        Vec total = first_lanes(-length & (kLanes - 1)) ? Vec{} : load(from + length - kLanes);
        for (int64_t at = 0; at < length - kLanes; at += kLanes) total += load(from + at);
        partial[row] = total;
      }
    }
    const Vec results = kIsMax ? combine_lanes_of_each(partial, kLarger)
                               : combine_lanes_of_each(partial, std::plus{}) * plan.scale;
    write<T>({false, count, 1, 1}, plan.to_type, tensors[Sweep::kTo], first, results);
  }
  return has_no_nan(seen);
}

// Narrow rows need masks. With them, one loop serves 16-bit rows of any length.
template <class T, Shape kShape>
Sweep::QuickLoop loop_if_fits(const Sweep& plan) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  if constexpr ((kShape.reduction != merged_max || kIsFloat) &&
                (kShape.to_step == 1 || kHasMasks)) {
    if (plan.reduction != kShape.reduction || std::ssize(plan.taps) != kShape.taps) return nullptr;
    if (plan.from_step != kShape.from_step || plan.to_step != kShape.to_step) return nullptr;
    if (plan.columns >= kLanes) return few_taps < kShape, T, kIsFloat || !kHasMasks > ;
    if constexpr (kHasMasks) return few_taps<kShape, T, false>;
  }
  return nullptr;
}

template <class T, Sweep::Reduction kReduction, int kFromStep, int kToStep, int... kTaps>
void offer(const Sweep& plan, Sweep::QuickLoop& loop) {
  ((loop = loop ? loop : loop_if_fits<T, Shape{kReduction, kTaps, kFromStep, kToStep}>(plan)), ...);
}

}  // namespace

// The counts are those of windows of 2, 3, 5 and 7, along one axis or two, with their edges.
Sweep::QuickLoop quick_loop_for(const Sweep& plan) {
  Sweep::QuickLoop loop = nullptr;
  if (plan.number_type != DataType::u8) return loop;
  with_float_type(plan.from_type, [&]<class T>(T) {
    if (plan.repeats > 1) {
      const bool is_row = plan.step.offset == 1 && plan.columns == 1 && plan.repeats >= kLanes &&
                          (plan.to_stride == 1 || plan.rows == 1);
      if (is_row && plan.reduction == sum) loop = whole_rows<false, T>;
      if (is_row && plan.reduction == Sweep::Reduction::max) loop = whole_rows<true, T>;
      const bool is_wide = plan.columns > 4 * kLanes && plan.from_step == 1 && plan.to_step == 1;
      if (is_wide && plan.reduction == sum) loop = many_taps<false, T>;
      if (is_wide && plan.reduction == Sweep::Reduction::max) loop = many_taps<true, T>;
      return;
    }
    offer<T, sum, 1, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9>(plan, loop);
    offer<T, sum, 2, 1, 2, 3, 4>(plan, loop);
    offer<T, sum, 1, 2, 1, 2>(plan, loop);
    offer<T, sum, 0, 1, 1>(plan, loop);
    offer<T, Sweep::Reduction::max, 1, 1, 2, 3, 4, 5, 6, 9>(plan, loop);
    offer<T, Sweep::Reduction::max, 2, 1, 3, 4>(plan, loop);
    offer<T, numbered_max, 1, 1, 2, 3, 4, 5, 6, 9>(plan, loop);
    offer<T, numbered_max, 2, 1, 4>(plan, loop);
    offer<T, merged_max, 1, 1, 2, 3, 4, 5>(plan, loop);
    offer<T, merged_max, 2, 1, 3>(plan, loop);
    offer<T, routed, 1, 1, 1, 2, 4, 9>(plan, loop);
    offer<T, routed, 1, 2, 1, 2, 4>(plan, loop);
  });
  const bool has_words = plan.from_type == plan.to_type && plan.to_type != DataType::f32 &&
                         plan.from_step == 1 && plan.columns >= 2 * kLanes;
  if (has_words && plan.reduction == Sweep::Reduction::max && plan.taps.size() > 1) {
    return plan.to_type == DataType::bf16 ? maxima_of_bits<0xff80> : maxima_of_bits<0xfc00>;
  }
  return loop;
}

}  // namespace primlib
