// From rows of 8-bit weights to the steps that the integer tile multiplies, in registers.
#pragma once

#include <algorithm>

#include "simd/integers.h"
#include "tiles/contraction/contraction.h"

namespace primlib {

// A panel's width of one row, or one step of a vector of columns.
constexpr int kLineValues = kLanes * kStepDepth;
static_assert(kPanel == kLineValues);
typedef uint8_t Line __attribute__((vector_size(kLineValues)));

// Up to a line of contiguous bytes, and then zeros.
PRIMLIB_INLINE Line load_ragged_line(const uint8_t* from, int64_t count) {
  return count < kLineValues ? load_first_bytes<Line>(from, count) : load_as<Line>(from);
}

template <class T = Bytes>
PRIMLIB_INLINE Vec loaded(Line line) {
  return load(reinterpret_cast<const T*>(&line));
}

template <class Source>
PRIMLIB_INLINE Line shuffle_bytes(Line a, Line b, Source) {
  return [&]<int... kByte>(std::integer_sequence<int, kByte...>) __attribute__((always_inline)) {
    return __builtin_shufflevector(a, b, Source{}(kByte)...);
  }(std::make_integer_sequence<int, kLineValues>{});
}

// Within each 16 bytes: runs of kRun from a and b in turn, from the first halves or the second.
template <int kRun, int kHalf>
PRIMLIB_INLINE Line zip(Line a, Line b) {
  constexpr int kGroup = std::min(16, kLineValues);
  return shuffle_bytes(a, b, [](int byte) {
    const int run = byte % kGroup / kRun;
    return byte / kGroup * kGroup + kHalf * kGroup / 2 + run / 2 * kRun + byte % kRun +
           run % 2 * kLineValues;
  });
}

// From a line of each row of a step, to a line for each vector of their columns.
template <int kCount>
PRIMLIB_INLINE void interleave(Line (&lines)[kCount]) {
  if constexpr (kCount == 2) {
    const Line low = zip<1, 0>(lines[0], lines[1]), high = zip<1, 1>(lines[0], lines[1]);
    lines[0] = low;
    lines[1] = high;
  } else {
    // The zips stay within 16 bytes, so each four columns first go where they will be needed.
    for (Line& line : lines) {
      line = shuffle_bytes(line, line, [](int byte) {
        return (byte / 4 % 4 * (kLanes / 4) + byte / 16) * 4 + byte % 4;
      });
    }
    const Line low01 = zip<1, 0>(lines[0], lines[1]), high01 = zip<1, 1>(lines[0], lines[1]);
    const Line low23 = zip<1, 0>(lines[2], lines[3]), high23 = zip<1, 1>(lines[2], lines[3]);
    lines[0] = zip<2, 0>(low01, low23);
    lines[1] = zip<2, 1>(low01, low23);
    lines[2] = zip<2, 0>(high01, high23);
    lines[3] = zip<2, 1>(high01, high23);
  }
}

// One step of a panel of row-major weights, each with the bits of `flip` inverted.
PRIMLIB_INLINE void load_step(const uint8_t* from, int64_t stride, uint8_t flip,
                              Line (&lines)[kStepDepth]) {
  unrolled<kStepDepth>([&](int t) { lines[t] = load_as<Line>(from + t * stride) ^ flip; });
  interleave(lines);
}

// The same where there may be fewer rows or columns. What stands for the others is arbitrary.
PRIMLIB_INLINE void load_ragged_step(const uint8_t* from, int64_t stride, uint8_t flip,
                                     int64_t rows, int64_t columns, Line (&lines)[kStepDepth]) {
  unrolled<kStepDepth>([&](int t) {
    const uint8_t* row = from + (t < rows ? t * stride : 0);
    lines[t] = load_ragged_line(row, columns) ^ flip;
  });
  interleave(lines);
}

}  // namespace primlib
