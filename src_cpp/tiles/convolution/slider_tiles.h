// The tiles of slider.h. Each holds one vector of outputs for a piece of one line.
#pragma once

#include <algorithm>
#include <span>

#include "base/thread_pool.h"
#include "tiles/integers/contraction_of_integers.h"

namespace primlib::sliding {

// What a vector of outputs meets at a pixel: as many channels, in f32, bf16 or 8 bits;
// or one value,
// which may be a `Pair`.
enum class Reading { vectors, halves, bytes, scalars, pairs };

constexpr bool is_one_value(Reading reading) { return reading >= Reading::scalars; }

// The most pixels that a gradient sums before it adds to the weights, and the longest piece.
constexpr int kChainPixels = 64;

// Of one line of the window, as slider.h describes it.
struct Form {
  int taps, stride, spread;
  Reading reading;
  bool is_gradient = false;

  // The inputs that so many results meet.
  constexpr int64_t reach(int64_t results) const {
    return ((results - 1) * stride + taps - 1) / spread + 1;
  }
  // Whether the registers hold taps, and not the results of a piece. Forward, the window then has
  // at most three lines.
  constexpr bool holds_taps() const {
    return is_gradient ||
           (taps == 3 && (reading == Reading::vectors || reading == Reading::halves));
  }
  // Those of a whole tile. Two passes over each line of the cache would cost more than the lack of
  // registers does, except in a gradient with no stride. With enough registers that one gains by
  // taking the ends of a line half as often.
  constexpr int vectors() const {
    if (reading == Reading::halves) return 2;
    if (taps != 3 || reading != Reading::vectors) return 1;
    const bool is_dense_gradient = is_gradient && stride == 1;
    return (sizeof(Vec) < kLineBytes ? !is_dense_gradient : is_dense_gradient) ? 2 : 1;
  }
  constexpr int longest_piece() const {
    const int free = kRegisters - taps - (reading == Reading::bytes ? 4 : 1);
    const int most = reading == Reading::bytes ? 20 : 24;
    return holds_taps() ? kChainPixels : std::min(free / spread * spread, most);
  }
  bool operator==(const Form&) const = default;
};

// All is f32, but that halves make the input and the result bf16. With bytes the input is s8 or u8,
// the weights are s8, and the result is either or f32.
struct Operands {
  void* weights;  // As tiles/convolution/filter.h has them.
  const float* bias = nullptr;
  bool rectifies = false;
  const int32_t* zero_points = nullptr;  // Of the input.
  Requantisation ending = {};            // Its column scales, its factor and its zero point.
};

// A number of bytes in the input, and one in the result.
struct Offsets {
  int64_t input, result;

  Offsets operator+(Offsets other) const { return {input + other.input, result + other.result}; }
  Offsets operator-(Offsets other) const { return {input - other.input, result - other.result}; }
  Offsets operator*(int64_t times) const { return {input * times, result * times}; }
};

// Lines of results that meet the same taps. Each term is a line of one input, in bytes from the
// start of the first, and its first tap.
struct Lines {
  Offsets start;
  int64_t count;
  std::span<const Term> terms;
};

// Some columns of each line. Those outside the ranges are not touched, and the ranges begin within
// the first window and the first spread.
struct Piece {
  Offsets start;
  Range inputs, results;
};

struct Layout {
  Form form;
  int64_t tap_stride, panel_stride;  // In the weights.
  bool streams;                      // Whether aligned results go past the caches.
  const char* input;
  char* result;
  DataType input_type, result_type;
  Offsets column_step, line_step;
};

// The same piece of several lines, which share their inputs in the first-level cache.
struct Band {
  const Layout& layout;
  const Operands& operands;
  std::span<const Lines> lines;
  Piece piece;
  Offsets ahead;  // How far ahead to prefetch, if at all.
};

using Tile = void (*)(const Band& band, Range outputs);

struct Tiles {
  Tile whole, ragged;  // For whole `vectors` of outputs, and for any. They may be the same.
};

Tiles tiles_for(Form form);
Tiles byte_tiles_for(Form form);

}  // namespace primlib::sliding
