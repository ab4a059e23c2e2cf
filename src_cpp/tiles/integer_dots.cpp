#include "tiles/integer_dots.h"

#include <algorithm>

namespace primlib {
namespace {

// Leaves room for the weights, their magnitudes and the products on their way to the sums.
constexpr int kRowsAtOnce = 4;

PRIMLIB_INLINE Vec load_upto(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : load_first(from, count);
}

// As integers, magnitudes keep their order, and NaN is the largest.
PRIMLIB_INLINE Vec larger(Vec a, Vec b) { return Vec(Ints(a) > Ints(b) ? Ints(a) : Ints(b)); }

template <int kDistance = kLanes / 2>
PRIMLIB_INLINE Vec largest_lane(Vec v) {
  if constexpr (kDistance == 0)
    return v;
  else
    return largest_lane<kDistance / 2>(larger(v, swap_lanes<kDistance>(v)));
}

template <int kRows, int kVectors>
void tile(const IntegerDots& job, int64_t first_row, int64_t column) {
  Ints sums[kRows][kVectors] = {};
  const int8_t* a = job.a + first_row * job.a_row_stride;
  const int8_t* b = job.b + column / kPanel * job.b_panel_stride + column % kPanel * 4;
  for (int64_t k = 0; k < job.depth; k += 4, b += 4 * kPanel) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Ints factors = Ints{} + load_as<int32_t>(a + row * job.a_row_stride + k);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int64_t offset =
            v / kPanelVectors * job.b_panel_stride + v % kPanelVectors * 4 * kLanes;
        sums[row][v] += byte_dots(factors, load_as<Ints>(b + offset));
      }
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v, column += kLanes) {
    const Vec scale = job.scales_vary ? load_upto(job.scales + column, job.columns - column)
                                      : splat(job.scales ? *job.scales : 1.0f);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      store(job.c + (first_row + row) * job.c_row_stride + column,
            to_floats(sums[row][v]) * (scale * job.steps[first_row + row]));
    }
  }
}

template <int kRows>
void strip(const IntegerDots& job, int64_t row) {
  constexpr int kWide = kRows == 1 ? 4 : kPanelVectors;
  int64_t column = 0;
  for (; column + (kWide - 1) * kLanes < job.columns; column += kWide * kLanes) {
    tile<kRows, kWide>(job, row, column);
  }
  for (; column < job.columns; column += kLanes) tile<kRows, 1>(job, row, column);
}

}  // namespace

float quantise_row(const float* from, int64_t count, int8_t* to) {
  Vec peak{};
  for (int64_t i = 0; i < count; i += kLanes) {
    peak = larger(peak, abs(load_upto(from + i, count - i)));
  }
  peak = largest_lane(peak);
  const Vec factor = peak == 0.0f ? Vec{} : 127.0f / peak;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec value = load_upto(from + i, count - i);
    // The largest f32 below one half: the sum reaches the next integer from a tie, and no sooner.
    const Vec size = min(abs(value) * factor, splat(127.0f)) + 0x1.fffffep-2f;
    const Ints level = __builtin_convertvector(size, Ints);
    narrow(to + i, value < 0.0f ? -level : level);
  }
  return peak[0] / 127;
}

void integer_dots(const IntegerDots& job) {
  int64_t row = 0;
  for (; row + kRowsAtOnce <= job.rows; row += kRowsAtOnce) strip<kRowsAtOnce>(job, row);
  for (; row < job.rows; ++row) strip<1>(job, row);
}

}  // namespace primlib
