// Runs the bands of window_tables.h: whole windows are reduced in registers, and each result is
// written once.
#pragma once

#include <span>

#include "tiles/convert.h"
#include "tiles/pooling/window_tables.h"

namespace primlib::window {

// Those of window_operators.h.
enum class Operator { sum, max, numbered_max, merged_max, routed, partly_routed };

// From the first plane of the bands on. Numbers lie at the same places as their values.
struct Tensors {
  char *to, *to_numbers;
  const char *from, *from_numbers;
  int64_t readable;  // Vectors may be loaded past a row, but not past this many values.
  DataType to_type, from_type, number_type;
  uint32_t number_span;  // See `Tap`.
  // Unless it is 0, only the first `channels` of each `block`, a power of two, are not padding.
  int32_t channels, block;
};

using Sweep = void (*)(const Tensors&, std::span<const Band>);

// A long sum is kept in f64. Throws std::logic_error if there is no such loop.
Sweep sweep_for(Operator, bool is_long, DataType from_type, const Tables&);

}  // namespace primlib::window
