#include "tiles/rnn/integer_dots.h"

#include "simd/across.h"
#include "simd/math.h"

namespace primlib {
namespace {

PRIMLIB_INLINE Vec load_upto(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : load_first(from, count);
}

// Levels are signed here. Where the instruction wants one side unsigned, the weights are raised.
using Step = std::conditional_t<kMayRaiseBytes, RaisedBytes, Bytes>;

// One panel is a single stream, which the hardware alone fetches at half the rate (Zen 5).
constexpr int64_t kBytesAhead = 4 << 10;

// The level that is held as 0. With 16 bits it can be the zero point itself.
float origin(const LevelGrid& grid) {
  if (sizeof(Level) == 1) return grid.lowest() + 128;
  return std::clamp(grid.zero_point(), grid.lowest(), grid.lowest() + 255);
}

// Row -1 gives the sums of the columns.
template <int kRows, int kCount, int kVectors>
__attribute__((noinline)) void tile(const IntegerDots& given, int64_t first_row) {
  const IntegerDots job = given;  // A copy, which no store to c can be thought to change.
  const GatePanels& panels = job.panels;
  Vec sums[kRows][kCount * kVectors] = {};
  PanelCursors<int8_t, kCount> b(panels);
  for (int64_t k = 0; k * kStepDepth < panels.depth; ++k, b.skip(kStepDepth * kPanel)) {
    for (size_t line = 0; kRows > 1 && line < kVectors * kLanes * sizeof(Step);
         line += kLineBytes) {
      __builtin_prefetch(b.at[0] + kBytesAhead + line);
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec levels = splat_bits(job.a.levels(first_row + row) + k);
#pragma GCC unroll 16
      for (int i = 0; i < kCount * kVectors; ++i) {
        const Step* weights = reinterpret_cast<const Step*>(b.at[i / kVectors]);
        sums[row][i] = add_dots<Step>(levels, load(weights + i % kVectors * kLanes), sums[row][i]);
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kCount * kVectors; ++i) {
    const int panel = i / kVectors, column = i % kVectors * kLanes;
    const float* scales = job.scales + panel * job.scales_stride;
    const Vec scale =
        job.scales_vary ? load_upto(scales + column, panels.columns - column) : splat(*scales);
    const int64_t place = panel * panels.c_stride + column;
    const auto sum_at = [&](int row) {
      return Bits(sums[row][i]) - (kMayRaiseBytes ? 128 * job.a.sum_of_levels(first_row + row) : 0);
    };
    if (first_row < 0) store_as(job.column_sums + place, sum_at(0));
    const Bits missing = job.offset ? load_as<Bits>(job.column_sums + place) * job.offset : Bits{};
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const int64_t at = first_row + row;
      if (row == 0 && at < 0) continue;
      const Ints total = Ints(sum_at(row) + missing);
      store(panels.c + at * job.c_row_stride + place, to_floats(total) * (scale * job.a.step(at)));
    }
  }
}

}  // namespace

int32_t QuantisedRows::offset(const LevelGrid& grid) {
  return to_integers<int32_t>(splat(origin(grid) - grid.zero_point()))[0];
}

// levels_at(k) gives the levels from k on. Those past the depth become 0.
template <class Levels>
PRIMLIB_INLINE void QuantisedRows::fill(int64_t row, float step, const Levels& levels_at) const {
  using Stored = std::make_unsigned_t<Level>;
  float* header = room_ + row * stride_;
  Ints sum{};
  for (int64_t k = 0, depth = depth_; k < depth; k += kLanes) {
    Ints levels = __builtin_convertvector(levels_at(k), Ints);
    if (depth - k < kLanes) levels &= first_lanes(depth - k);
    narrow(reinterpret_cast<Stored*>(header + kLanes) + k, levels & Stored(-1));
    sum += levels;
  }
  header[0] = step;
  if (!kMayRaiseBytes) return;
  const Vec total = across_lanes(Vec(sum), [](Vec a, Vec b) { return Vec(Bits(a) + Bits(b)); });
  store_as(header + 1, Bits(total)[0]);
}

void QuantisedRows::set(int64_t row, const float* from) const {
  const int64_t count = depth_;
  Vec peak{};
  for (int64_t i = 0; i < count; i += kLanes) {
    peak = larger(peak, abs(load_upto(from + i, count - i)));
  }
  peak = largest_lane(peak);
  const Vec factor = peak == 0.0f ? Vec{} : 127.0f / peak;
  fill(row, peak[0] / 127, [&](int64_t k) {
    const Vec value = load_upto(from + k, count - k);
    // The largest f32 below one half: the sum reaches the next integer from a tie, and no sooner.
    return with_sign(min(abs(value) * factor, splat(127.0f)) + 0x1.fffffep-2f, value);
  });
}

void QuantisedRows::set(int64_t row, const float* from, const LevelGrid& given) const {
  const LevelGrid grid = given;
  const float zero = origin(grid);
  fill(row, grid.scale(), [&](int64_t k) { return grid.level(load(from + k)) - zero; });
}

void QuantisedRows::set_ones(int64_t row) const {
  fill(row, 1, [](int64_t) { return splat(1); });
}

void integer_dots(const IntegerDots& job) {
  // Leaves registers for the weights, and for the products on their way to the sums.
  constexpr int kRows = kRegisters > 16 ? kTileRows : 4;
  with_constant<kPanelVectors>(divide_up(job.panels.columns, kLanes), [&]<int kVectors> {
    if (job.panels.count > 1) {
      return with_constant<kMostPanels>(job.panels.count,
                                        [&]<int kCount> { tile<1, kCount, kVectors>(job, 0); });
    }
    for (int64_t row = -job.finds_sums, height; row < job.rows; row += height) {
      // The last two strips share their rows, since a low one does little work for each load.
      const int64_t left = job.rows - row;
      height = left <= kRows ? left : left < 2 * kRows ? (left + 1) / 2 : kRows;
      with_constant<kRows>(height, [&]<int kHeight> { tile<kHeight, 1, kVectors>(job, row); });
    }
  });
}

}  // namespace primlib
