#include "tiles/pooling/window_sweep.h"

#include "simd/lookup.h"
#include "tiles/pooling/window_access.h"

namespace primlib::window {
namespace {

// Where one vector of each row is read and written.
struct Place {
  int64_t read, written;
  int64_t room;  // What may be written. A later step overwrites anything past this one's end.

  PRIMLIB_INLINE int lanes() const { return std::min<int64_t>(room, kLanes); }
  PRIMLIB_INLINE void advance() { read += kLanes, written += kLanes, room -= kLanes; }
};

// Reduces a window, for the vector at each `at + offset_of(i)`. Maxima add up what they read,
// on the adders that they leave idle, and give up with false if that shows a NaN.
template <class Op, class Read, bool kMayBeLong, int kCount, class OffsetOf>
PRIMLIB_INLINE bool gather(const Tensors& tensors, const Window& window, int64_t at,
                           OffsetOf offset_of, Cell (&cells)[kCount]) {
  constexpr int kChains = kRegisters / 8;
  const Bits span = Bits{} + tensors.number_span;
  const ListedTap *tap = window.listed.data(), *const end = tap + window.listed.size();
  if (tap == end) [[unlikely]] {
    const Cell empty = Op::kSelects ? Cell{splat(-kInfinity), Ints{}} : Cell{Vec{}, Ints(span)};
    unrolled<kCount>([&](int i) { cells[i] = empty; });
    return true;
  }
  Op totals[kCount];
  Vec seen[kChains];
  Read::template each<Op, kCount>(tensors, at, offset_of, [&](int i, Cell cell) {
    totals[i].start(cell, {splat(tap->weight), Ints{} + tap->number, span, Read::kIsCareful});
    seen[i % kChains] = i < kChains ? cell.value : seen[i % kChains] + cell.value;
  });
  const auto take = [&](ListedTap next) __attribute__((always_inline)) {
    Read::template each<Op, kCount>(tensors, at + next.offset, offset_of, [&](int i, Cell cell) {
      if (Op::kSelects) cell.value = in_register(cell.value);
      totals[i].take(cell, {splat(next.weight), Ints{} + next.number, span, Read::kIsCareful});
      seen[i % kChains] += cell.value;
    });
  };
#pragma GCC unroll 1
  for (++tap; tap != end; ++tap) take(*tap);
  if (const Taps& more = window.unlisted; kMayBeLong && more.count) [[unlikely]] {
#pragma GCC unroll 1
    for (int64_t i = 1; i < more.count; ++i) {
      take({i * more.step, more.weights[i * more.weight_step],
            int32_t(more.number + i * more.number_step)});
    }
  }
  unrolled<kCount>([&](int i) { cells[i] = totals[i].result(); });
  unrolled<kChains - 1>([&](int i) { seen[0] += seen[i + 1]; });
  return !Op::kSelects || Read::kIsCareful || !has_nan(seen[0]);
}

// The two ways to reduce the height. Each gives the cells of the band's rows for kVectors vectors
// from `at` on, or gives up as `gather` does.
struct EachRow {
  static constexpr bool kSlides = false;

  template <class Op, class Read, bool kMayBeLong, int kRows, int kVectors>
  static PRIMLIB_INLINE bool reduce(const Tensors& tensors, const Band& band, const Window& window,
                                    int64_t at, Cell (&cells)[kVectors * kRows]) {
    const auto offset_of = [&](int i) { return band.read[i % kRows] + i / kRows * kLanes; };
    return gather<Op, Read, kMayBeLong>(tensors, window, at, offset_of, cells);
  }
};

template <int kKernel, int kStride>
struct Sliding {
  static constexpr bool kSlides = true;

  template <class Op, class Read, bool, int kRows, int kVectors>
  static PRIMLIB_INLINE bool reduce(const Tensors& tensors, const Band& band, const Window& window,
                                    int64_t at, Cell (&cells)[kVectors * kRows]) {
    return slide<Op, Read>(tensors, band, window, at, cells) &&
           (kVectors == 1 || slide<Op, Read>(tensors, band, window, at + kLanes, cells + kRows));
  }

  template <class Op, class Read>
  static PRIMLIB_INLINE bool slide(const Tensors& tensors, const Band& band, const Window& window,
                                   int64_t at, Cell* cells) {
    constexpr int kRead = (kSlidingRows - 1) * kStride + kKernel;
    Cell rows[kRead];
    const auto offset_of = [&](int i) { return band.read[i]; };
    if (!gather<Op, Read, false>(tensors, window, at, offset_of, rows)) return false;
    if (!Op::kSelects && band.has_row_weights) {
      unrolled<kRead>([&](int i) {
        const Vec weight = splat(band.row_weights[i]);
        rows[i].value = weight != 0 ? rows[i].value * weight : Vec{};
      });
    }
    unrolled<kRead>([&](int i) { rows[i].number += band.row_numbers[i]; });
    const Tap plain{splat(1), Ints{}, Bits{}, Read::kIsCareful};
    unrolled<kSlidingRows>([&](int row) {
      Op total;
      total.start(rows[row * kStride], plain);
      unrolled<kKernel - 1>([&](int i) {
        const Cell next = rows[row * kStride + 1 + i];
        Op::kSelects ? total.take(next, plain) : void(total.value += next.value);
      });
      cells[row] = total.result();
      if (!Op::kSelects) cells[row].value *= band.shares[row];
      cells[row].number -= int32_t(row * kStride * tensors.number_span);
    });
    return true;
  }
};

// The two ways to reduce the width. Here the window has its taps, and `take` does one vector.
template <class Op, class Height, int kRows = 4>
struct Loaded {
  static constexpr Method kMethod{0, Height::kSlides, kRows};

  template <class Read>
  static PRIMLIB_INLINE bool take(const Tensors& tensors, const Band& band, const Step&,
                                  const Window& window, Place place) {
    Cell cells[kRows];
    if (!Height::template reduce<Op, Read, true, kRows, 1>(tensors, band, window, place.read,
                                                           cells)) {
      return false;
    }
    write<Op, Read>(tensors, band, place.written, place.lanes(), cells);
    return true;
  }
};

// Here the step has them, and `take` does all of it.
template <class Op, class Height, int kVectors>
struct Shuffled {
  static constexpr int kRows = kVectors == 1 ? 8 : 4;
  static constexpr Method kMethod{kVectors, Height::kSlides, kRows};
  using Down = std::conditional_t<std::is_same_v<Op, Routed>, PartlyRouted, Op>;
  using Columns = Cell[kVectors * kRows];

  template <class Read>
  static PRIMLIB_INLINE bool take(const Tensors& tensors, const Band& band, const Step& step,
                                  const Window& window, Place place) {
    Columns columns;
    if (!Height::template reduce<Down, Read, Op::kWritesNumbers, kRows, kVectors>(
            tensors, band, window, place.read, columns)) {
      return false;
    }
    const LaneTap *taps = step.lane_taps.data(), *const end = taps + step.lane_taps.size();
    do {
      Cell cells[kRows];
      across<Read::kIsCareful>(columns, {taps, size_t(step.taps.count)}, cells);
      write<Op, Read>(tensors, band, place.written, place.lanes(), cells);
      place.advance();
    } while ((taps += step.taps.count) != end);
    return true;
  }

  static PRIMLIB_INLINE Cell pick(const Columns& columns, int row, const LaneTap& tap) {
    const Cell &low = columns[row], &high = columns[(kVectors - 1) * kRows + row];
    const auto lanes = [&](Vec a, Vec b) {
      return kVectors == 1 ? look_up(a, tap.places) : look_up(a, b, tap.places);
    };
    const Vec value = lanes(low.value, high.value);
    return {Op::kSelects      ? value
            : tap.weight != 0 ? value
                              : Vec{},
            Ints(lanes(Vec(low.number), Vec(high.number)))};
  }

  template <bool kMindsNan>
  static PRIMLIB_INLINE void across(const Columns& columns, std::span<const LaneTap> taps,
                                    Cell (&cells)[kRows]) {
    std::conditional_t<Op::kSelects, Max, Op> totals[kRows];
    unrolled<kRows>([&](int row) {
      totals[row].start(pick(columns, row, taps[0]),
                        {taps[0].weight, taps[0].number, Bits{}, kMindsNan});
    });
#pragma GCC unroll 1
    for (const LaneTap& tap : taps.subspan(1)) {
      unrolled<kRows>([&](int row) {
        totals[row].take(pick(columns, row, tap), {tap.weight, tap.number, Bits{}, kMindsNan});
      });
    }
    unrolled<kRows>([&](int row) { cells[row] = totals[row].result(); });
    if constexpr (Op::kWritesNumbers) number_maxima<kMindsNan>(columns, taps, cells);
  }

  // The columns' numbers come in no order, so the least of those that hold the maximum is sought.
  template <bool kMindsNan>
  static PRIMLIB_INLINE void number_maxima(const Columns& columns, std::span<const LaneTap> taps,
                                           Cell (&cells)[kRows]) {
    const auto choose = [&](auto update) __attribute__((always_inline)) {
#pragma GCC unroll 1
      for (const LaneTap& tap : taps) {
        unrolled<kRows>([&](int row) {
          const Cell own = pick(columns, row, tap);
          cells[row].number = update(cells[row], own.value, own.number + tap.number);
        });
      }
    };
    unrolled<kRows>([&](int row) { cells[row].number = Ints{} - 1; });
    choose([](Cell best, Vec value, Ints number) {
      const Bits least = Bits(number) < Bits(best.number) ? Bits(number) : Bits(best.number);
      return value == best.value ? Ints(least) : best.number;
    });
    if (!kMindsNan) return;
    choose([](Cell best, Vec value, Ints number) {
      return ((value != value) & (number > best.number)) ? number : best.number;
    });
  }
};

template <class Loop>
[[gnu::noinline, gnu::flatten]] void take_carefully(const Tensors& tensors, const Band& band,
                                                    const Step& step, const Window& window,
                                                    Place place) {
  Loop::template take<CarefulReader>(tensors, band, step, window, place);
}

template <class Loop, class T>
[[gnu::flatten]] void sweep(const Tensors& shared, std::span<const Band> bands) {
  constexpr bool kShuffles = Loop::kMethod.shuffled > 0;
  constexpr int kLoaded = std::max(Loop::kMethod.shuffled, 1) * kLanes;
  const Tensors tensors = shared;
  for (const Band& band : bands) {
    const int64_t last_whole = tensors.readable - band.furthest - kLoaded;
    const Window* windows = band.windows;
    for (const Stretch& stretch : *band.columns) {
      const int64_t end = stretch.end();
      for (int64_t left = stretch.repeats, read = 0, written = 0; left > 0;
           --left, read += stretch.read_advance, written += stretch.written_advance) {
        const Window* window = windows;
        for (const Step& step : stretch.steps) {
          const int64_t first = written + step.written, stop = first + step.length;
          Place place{read + step.read, first, (kHasMasks ? stop : end) - first};
          do {
            const bool is_done =
                place.read + window->reach <= last_whole &&
                Loop::template take<Reader<T>>(tensors, band, step, *window, place);
            if (!is_done) [[unlikely]] {
              take_carefully<Loop>(shared, band, step, *window, place);
            }
            place.advance();
          } while (!kShuffles && place.written < stop);
          window += !kShuffles;
        }
      }
      if (!kShuffles) windows += stretch.steps.size();
    }
  }
}

template <class Op, class T>
Sweep any_method(const Tables& tables) {
  const auto [shuffled, slides, rows] = tables.method;
  if constexpr (!Op::kSelects) {
    if (shuffled == 0 && rows == 8) return sweep<Loaded<Op, EachRow, 8>, T>;
  }
  if (!slides && shuffled == 0) return sweep<Loaded<Op, EachRow>, T>;
  if (!slides && shuffled == 1) return sweep<Shuffled<Op, EachRow, 1>, T>;
  if (!slides) return sweep<Shuffled<Op, EachRow, 2>, T>;
  if constexpr (!Op::kReadsNumbers) {
    const std::array<int64_t, 3> shape{shuffled, tables.height.kernel, tables.height.stride};
    const auto is = [&](std::array<int64_t, 3> compiled) { return shape == compiled; };
    if (is({0, 3, 1})) return sweep<Loaded<Op, Sliding<3, 1>>, T>;
    if (is({0, 3, 2})) return sweep<Loaded<Op, Sliding<3, 2>>, T>;
    if (is({0, 5, 1})) return sweep<Loaded<Op, Sliding<5, 1>>, T>;
    if (is({2, 3, 1})) return sweep<Shuffled<Op, Sliding<3, 1>, 2>, T>;
    if (is({2, 5, 1})) return sweep<Shuffled<Op, Sliding<5, 1>, 2>, T>;
  }
  throw std::logic_error("no pooling loop slides this window");
}

template <class T>
Sweep any_operator(Operator name, bool is_long, const Tables& tables) {
  if (is_long && name == Operator::sum) return sweep<Loaded<Long<Sum>, EachRow>, T>;
  if (is_long && name == Operator::routed) return sweep<Loaded<Long<Routed>, EachRow>, T>;
  if (is_long && name == Operator::partly_routed) {
    return sweep<Loaded<Long<PartlyRouted>, EachRow>, T>;
  }
  if (name == Operator::sum) return any_method<Sum, T>(tables);
  if (name == Operator::max) return any_method<Max, T>(tables);
  if (name == Operator::numbered_max) return any_method<NumberedMax<false>, T>(tables);
  if (name == Operator::routed) return any_method<Routed, T>(tables);
  if (tables.method.shuffled || tables.method.slides)
    throw std::logic_error("no such pooling loop");
  if (name == Operator::merged_max) return sweep<Loaded<NumberedMax<true>, EachRow>, T>;
  return sweep<Loaded<PartlyRouted, EachRow>, T>;
}

}  // namespace

Sweep sweep_for(Operator name, bool is_long, DataType from_type, const Tables& tables) {
  return with_type(from_type, [&]<class T>(T) -> Sweep {
    if constexpr (!std::is_integral_v<T>) {
      return any_operator<T>(name, is_long, tables);
    } else if constexpr (sizeof(T) == 1) {
      if (name == Operator::max) return sweep<Loaded<Max, EachRow>, T>;
      if (name == Operator::sum) return sweep<Loaded<Sum, EachRow>, T>;
    }
    throw std::logic_error("no such pooling loop on integers");
  });
}

}  // namespace primlib::window
