#include "tiles/integer_dots.h"

#include "simd/math.h"

namespace primlib {
namespace {

PRIMLIB_INLINE Vec load_upto(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : load_first(from, count);
}

// As integers, magnitudes keep their order, and NaN is the largest.
PRIMLIB_INLINE Vec larger(Vec a, Vec b) { return Vec(Ints(a) > Ints(b) ? Ints(a) : Ints(b)); }

// Leaves the result in every lane.
template <int kDistance = kLanes / 2, class Combine>
PRIMLIB_INLINE Vec across_lanes(Vec v, Combine combine) {
  if constexpr (kDistance == 0)
    return v;
  else
    return across_lanes<kDistance / 2>(combine(v, swap_lanes<kDistance>(v)), combine);
}

// The two ways to sum products of bytes. Each gives the same integers.
struct SignedDots {
  // Leaves room for the weights, their magnitudes and the products on their way to the sums.
  static constexpr int kRows = 4;

  static PRIMLIB_INLINE Ints add(Ints sums, Ints levels, Ints weights) {
    return sums + byte_dots(levels, weights);
  }
  static PRIMLIB_INLINE Ints total(Ints sums, uint32_t) { return sums; }
};

#if defined(PRIMLIB_AVX512)
// The instruction wants one side unsigned, so each weight is raised by 128.
struct VnniDots {
  static constexpr int kRows = kTileRows;

  static PRIMLIB_INLINE Ints add(Ints sums, Ints levels, Ints weights) {
    return add_vnni_dots(sums, Bits(weights) ^ 0x80808080u, levels);
  }
  static PRIMLIB_INLINE Ints total(Ints sums, uint32_t sum_of_levels) {
    return Ints(Bits(sums) - 128 * sum_of_levels);
  }
};
#endif

template <class Dots, int kRows, int kCount, int kVectors>
__attribute__((noinline)) void tile(const IntegerDots& given, int64_t first_row) {
  const IntegerDots job = given;  // A copy, which no store to c can be thought to change.
  const GatePanels& panels = job.panels;
  Ints sums[kRows][kCount * kVectors] = {};
  PanelCursors<int8_t, kCount> b(panels);
  for (int64_t four = 0; 4 * four < panels.depth; ++four, b.skip(4 * kPanel)) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Ints levels = Ints{} + job.a.four_levels(first_row + row, four);
#pragma GCC unroll 16
      for (int i = 0; i < kCount * kVectors; ++i) {
        const int8_t* weights = b.at[i / kVectors] + i % kVectors * sizeof(Ints);
        sums[row][i] = Dots::add(sums[row][i], levels, load_as<Ints>(weights));
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kCount * kVectors; ++i) {
    const int panel = i / kVectors, column = i % kVectors * kLanes;
    const float* scales = job.scales + panel * job.scales_stride;
    const Vec scale =
        job.scales_vary ? load_upto(scales + column, panels.columns - column) : splat(*scales);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const int64_t at = first_row + row;
      const Ints total = Dots::total(sums[row][i], job.a.sum_of_levels(at));
      store(panels.c + at * job.c_row_stride + panel * panels.c_stride + column,
            to_floats(total) * (scale * job.a.step(at)));
    }
  }
}

template <class Dots>
void multiply(const IntegerDots& job) {
  with_constant<kPanelVectors>(divide_up(job.panels.columns, kLanes), [&]<int kVectors> {
    int64_t row = 0;
    for (; row + Dots::kRows <= job.rows; row += Dots::kRows) {
      tile<Dots, Dots::kRows, 1, kVectors>(job, row);
    }
    for (; row + 2 <= job.rows; row += 2) tile<Dots, 2, 1, kVectors>(job, row);
    if (row == job.rows) return;
    with_constant<kMostPanels>(job.panels.count,
                               [&]<int kCount> { tile<Dots, 1, kCount, kVectors>(job, row); });
  });
}

}  // namespace

void QuantisedRows::set(int64_t row, const float* from) const {
  const int64_t count = depth_;
  float* header = room_ + row * stride_;
  Vec peak{};
  for (int64_t i = 0; i < count; i += kLanes) {
    peak = larger(peak, abs(load_upto(from + i, count - i)));
  }
  peak = across_lanes(peak, [](Vec a, Vec b) { return larger(a, b); });
  const Vec factor = peak == 0.0f ? Vec{} : 127.0f / peak;
  Ints sum{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec value = load_upto(from + i, count - i);
    // The largest f32 below one half: the sum reaches the next integer from a tie, and no sooner.
    const Vec size = min(abs(value) * factor, splat(127.0f)) + 0x1.fffffep-2f;
    const Ints levels = __builtin_convertvector(with_sign(size, value), Ints);
    narrow(reinterpret_cast<int8_t*>(header + kLanes) + i, levels);
    sum += levels;
  }
  header[0] = peak[0] / 127;
  const Vec total = across_lanes(Vec(sum), [](Vec a, Vec b) { return Vec(Bits(a) + Bits(b)); });
  store_as(header + 1, Bits(total)[0]);
}

void integer_dots(const IntegerDots& job) {
#if defined(PRIMLIB_AVX512)
  if (has_vnni()) return multiply<VnniDots>(job);
#endif
  multiply<SignedDots>(job);
}

}  // namespace primlib
