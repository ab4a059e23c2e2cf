// How the taps of a window combine. An operator `start`s on the first, and `take`s the others.
#pragma once

#include "simd/vec.h"

namespace primlib::window {

// Values, and the numbers of the taps that go with them.
struct Cell {
  Vec value;
  Ints number;
};

struct Tap {
  Vec weight;
  Ints number;
  Bits span;       // How many numbers share the tap's place on the axes that are being reduced.
  bool minds_nan;  // If not, a maximum is quicker, and the caller must rule NaN out.
};

struct Sum : Cell {
  static constexpr bool kSelects = false, kReadsNumbers = false, kWritesNumbers = false;

  PRIMLIB_INLINE void start(Cell cell, Tap tap) { value = cell.value * tap.weight; }
  PRIMLIB_INLINE void take(Cell cell, Tap tap) { value = fma(cell.value, tap.weight, value); }
  PRIMLIB_INLINE Cell result() const { return {value, Ints{}}; }
};

struct Max : Cell {
  static constexpr bool kSelects = true, kReadsNumbers = false, kWritesNumbers = false;

  PRIMLIB_INLINE void start(Cell cell, Tap) { value = cell.value; }
  PRIMLIB_INLINE void take(Cell cell, Tap tap) {
    value = tap.minds_nan ? max_or_nan(value, cell.value) : max(cell.value, value);
  }
  PRIMLIB_INLINE Cell result() const { return {value, Ints{}}; }
};

// Of equal maxima the first wins, and of NaNs the last. If kMerges, each value is itself a numbered
// maximum along the inner axes.
template <bool kMerges>
struct NumberedMax : Cell {
  static constexpr bool kSelects = true, kReadsNumbers = kMerges, kWritesNumbers = true;

  PRIMLIB_INLINE void start(Cell cell, Tap tap) {
    value = cell.value, number = cell.number + tap.number;
  }
  PRIMLIB_INLINE void take(Cell cell, Tap tap) {
    Ints wins = cell.value > value;
    if (tap.minds_nan) wins |= cell.value != cell.value;
    value = tap.minds_nan ? (wins ? cell.value : value) : max(cell.value, value);
    number = wins ? cell.number + tap.number : number;
  }
  PRIMLIB_INLINE Cell result() const { return *this; }
};

// The sum of the gradients whose maximum was this tap.
struct Routed : Sum {
  static constexpr bool kReadsNumbers = true;

  PRIMLIB_INLINE void start(Cell cell, Tap tap) {
    value = cell.number == tap.number ? cell.value : Vec{};
  }
  PRIMLIB_INLINE void take(Cell cell, Tap tap) {
    value += cell.number == tap.number ? cell.value : Vec{};
  }
};

// The same along the outer axes alone, which leaves the numbers along the inner ones. One number
// serves the whole sum: windows that chose among the same row of values chose the same one.
struct PartlyRouted : Routed {
  static constexpr bool kWritesNumbers = true;

  PRIMLIB_INLINE void start(Cell cell, Tap tap) {
    value = Vec{}, number = Ints(tap.span);  // No tap has that number.
    take(cell, tap);
  }
  PRIMLIB_INLINE void take(Cell cell, Tap tap) {
    const Ints rest = cell.number - tap.number, is_own = Bits(rest) < tap.span;
    value += is_own ? cell.value : Vec{};
    number = is_own ? rest : number;
  }
  PRIMLIB_INLINE Cell result() const { return *this; }
};

// One of those sums, for so many taps that it would drift in f32.
template <class Op>
struct Long : Op {
  using Wide = Lanes<double>::type;
  static constexpr unsigned kRun = 64;
  Wide earlier{};
  unsigned taken = 0;

  PRIMLIB_INLINE void take(Cell cell, Tap tap) {
    if (++taken % kRun == 0) [[unlikely]] {
      earlier += __builtin_convertvector(this->value, Wide);
      this->value = Vec{};
    }
    Op::take(cell, tap);
  }
  PRIMLIB_INLINE Cell result() const {
    return {__builtin_convertvector(earlier, Vec) + this->value, Op::result().number};
  }
};

}  // namespace primlib::window
