#include "tiles/depthwise.h"

#include <algorithm>
#include <stdexcept>

#include "tiles/contraction.h"
#include "tiles/long_sum.h"
#include "tiles/pack_integers.h"

namespace primlib {
namespace {

using Window = Depthwise::Window;

struct Shape {
  int kernel, stride, spread;
  bool is_gradient = false, reads_bytes = false;

  // The inputs that so many results meet on one axis.
  constexpr int reach(int results) const {
    return ((results - 1) * stride + kernel - 1) / spread + 1;
  }
  // The columns of results that one column of the input meets.
  constexpr int open() const { return (kernel - 1) / stride + 1; }
  constexpr int registers(int lines) const { return open() * lines + reach(lines); }
  constexpr int most_lines() const {
    int lines = 4;
    while (lines > spread && registers(lines) > kRegisters) lines -= spread;
    return lines;
  }
  bool operator==(const Shape&) const = default;
};

// Where masks cost nothing, every strip has them.
constexpr bool kMasksAreFree = kLanes == 16;

// A gradient adds to the weights after so many columns. primlib/cpu/depthwise.py mirrors this.
constexpr int kChainColumns = 28;

PRIMLIB_INLINE bool holds(Range range, int64_t index) {
  return __builtin_expect(uint64_t(index - range.begin) < uint64_t(range.size()), true);
}

// Every `spacing`-th pixel of a plane, counted from one that may lie outside it.
Plane lattice(const Plane& plane, int64_t line, int64_t column, int64_t spacing) {
  const auto inside = [&](Range range, int64_t origin) {
    const auto steps_to = [&](int64_t end) {
      return divide_up(std::max<int64_t>(end - origin, 0), spacing);
    };
    return Range{steps_to(range.begin), steps_to(range.end)};
  };
  return {plane.at(line, column),      plane.type,
          inside(plane.lines, line),   inside(plane.columns, column),
          plane.line_stride * spacing, plane.column_stride * spacing};
}

// Strips take one vector from each pixel, which the hardware cannot foresee. So those of one line
// share the fetching of the next line's pixels, in the order of memory.
struct Ahead {
  char *input = nullptr, *result = nullptr;
};

// Bit i is set if line i is inside.
unsigned bits_of(Range lines) {
  const auto below = [](int64_t end) { return (1u << std::clamp<int64_t>(end, 0, 16)) - 1; };
  return below(lines.end) - below(lines.begin);
}

// Keeps the compiler from holding an address for each line, which it would have to spill.
PRIMLIB_INLINE void step(char*& pixel, int64_t stride) {
  pixel += stride;
  asm("" : "+r"(pixel));
}

template <int kLines>
PRIMLIB_INLINE void fetch(char*& first, const Plane& plane) {
  char* line = first;
#pragma GCC unroll 16
  for (int i = 0; i < kLines; ++i, step(line, plane.line_stride)) __builtin_prefetch(line, 0, 2);
  first += kLanes * size_of(plane.type);
}

// One vector of channels on its way in from an input, and out to a result. Unless it is ragged, it
// has all its lanes.
template <bool kReadsBytes, bool kIsRagged>
struct Channels {
  int lanes;
  const DepthwiseJob& job;
  Vec bias, lowest;
  Vec scales = {}, zeros = {};
  Ints pattern = {};
  bool is_rescaled = job.ending.factor != 1 || job.ending.zero_point != 0;

  PRIMLIB_INLINE Channels(const DepthwiseJob& job, int64_t first, int lanes)
      : lanes(lanes),
        job(job),
        bias(job.bias ? read(job.bias + first) : Vec{}),
        lowest(splat(job.rectifies ? 0 : -kInfinity)) {
    if constexpr (kReadsBytes) {
      // An unsigned byte in the last bits of 2^23 adds its value to that.
      const int shift = shift_into<uint8_t>(job.input.type);
      pattern = Ints(splat(0x1p23f)) | shift;
      zeros = (job.zero_points ? read(job.zero_points + first) : Vec{}) + (0x1p23f + shift);
      scales = job.ending.column_scales ? read(job.ending.column_scales + first) : splat(1);
    }
  }

  template <class T>
  PRIMLIB_INLINE Vec read(const T* from) const {
    return kMasksAreFree ? load_first(from, lanes)
           : kIsRagged   ? load_lanes(from, lanes)
                         : load(from);
  }

  PRIMLIB_INLINE Vec value_at(const char* pixel) const {
    if (!kReadsBytes) return read(reinterpret_cast<const float*>(pixel));
    const uint8_t* from = reinterpret_cast<const uint8_t*>(pixel);
    const bool is_whole = !kMasksAreFree && (!kIsRagged || lanes == kLanes);
    return Vec((is_whole ? widen(from) : widen_first(from, lanes)) ^ pattern) - zeros;
  }

  template <int kCount>
  PRIMLIB_INLINE void finish(char* pixel, unsigned lines, const Vec (&sums)[kCount]) const {
    const int64_t stride = job.result.line_stride;
    std::array<Vec, 4> values{};
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      values[i] = max(lowest, (kReadsBytes ? rounded_product(sums[i], scales) : sums[i]) + bias);
    }
    if (kReadsBytes && job.result.type != DataType::f32) {
      if (is_rescaled) {
        const Vec factor = splat(job.ending.factor);
#pragma GCC unroll 4
        for (int i = 0; i < kCount; ++i) {
          values[i] = rounded_product(values[i], factor) + job.ending.zero_point;
        }
      }
      return store_byte_rows<1>(values, job.result.type == DataType::s8, kCount,
                                kMasksAreFree || kIsRagged ? lanes : kLanes,
                                [&](int i) { return pixel + i * stride; });
    }
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i, step(pixel, stride)) {
      if (!(lines >> i & 1)) continue;
      float* to = reinterpret_cast<float*>(pixel);
      kMasksAreFree ? store_first(to, values[i], lanes)
                    : store_lanes(to, values[i], kIsRagged ? lanes : kLanes);
    }
  }
};

// One vector of channels in kLines lines of results. It moves along them one column of the input at
// a time, and keeps the results which that column meets in registers, the oldest first.
//
// Only an edge strip may have lines outside the planes; forward it leaves them out, since zero
// times an infinite weight is NaN. The input of a gradient may have padding in any strip.
//
// The loops are plain, since arrays that nested lambdas capture stay in memory across branches.
template <Shape kShape, int kLines, bool kAtEdge>
struct Strip {
  static constexpr int kTaps = kShape.kernel, kArea = kTaps * kTaps;
  static constexpr int kOpen = kShape.open(), kMet = kShape.reach(kLines);
  static constexpr bool kHoldsTaps = kShape.registers(kLines) + kArea < kRegisters - 2;

  const Plane &input, &result;
  unsigned input_lines, result_lines;
  Channels<kShape.reads_bytes, kAtEdge> channels;
  Vec* taps;
  Vec open[kOpen][kLines] = {};

  template <int kCount>
  PRIMLIB_INLINE void read_column(char* pixel, int64_t stride, unsigned lines,
                                  Vec (&values)[kCount]) const {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i, step(pixel, stride)) {
      values[i] = __builtin_expect(lines >> i & 1, true) ? channels.value_at(pixel) : Vec{};
    }
  }

  PRIMLIB_INLINE void add_products(const Vec (&values)[kMet], Vec (&results)[kLines], int across) {
    if (!kHoldsTaps) asm volatile("" : "+r"(taps));
#pragma GCC unroll 8
    for (int down = 0; down < kTaps; ++down) {
      Vec tap = taps[down * kTaps + across];
      if (!kHoldsTaps && kLines > kShape.spread) tap = in_register(tap);
#pragma GCC unroll 4
      for (int line = 0; line < kLines; ++line) {
        const int place = line * kShape.stride + down, met = place / kShape.spread;
        if (place % kShape.spread) continue;
        if constexpr (kShape.is_gradient) {
          tap = fma(values[met], results[line], tap);
        } else if (!kAtEdge || __builtin_expect(input_lines >> met & 1, true)) {
          results[line] = fma(values[met], tap, results[line]);
        }
      }
      if constexpr (kShape.is_gradient) taps[down * kTaps + across] = tap;
    }
  }

  // `phase` is the column's place within a stride.
  PRIMLIB_INLINE void add_column(char* pixel, int phase, int64_t oldest) {
    Vec values[kMet];
    read_column(pixel, input.line_stride, kAtEdge || kShape.is_gradient ? input_lines : ~0u,
                values);
#pragma GCC unroll 8
    for (int i = 0; i < kOpen; ++i) {
      const int across = phase + (kOpen - 1 - i) * kShape.stride;
      // Forward, sums for columns outside are harmless, and cheaper than a branch.
      if (across < kTaps && (!kShape.is_gradient || holds(result.columns, oldest + i))) {
        add_products(values, open[i], across);
      }
    }
  }

  PRIMLIB_INLINE void add_taps_to(float* weights) {
#pragma GCC unroll 9
    for (int i = 0; i < kArea; ++i, weights += kPanel) {
      store(weights, load(weights) + std::exchange(taps[i], Vec{}));
    }
  }

  PRIMLIB_INLINE void slide(int64_t channel, float* weights, Ahead& ahead) {
    const bool fetches = !kAtEdge && ahead.input;
    const int64_t first = divide_up(result.columns.begin, kShape.spread);
    int64_t column = first * kShape.stride, oldest = first * kShape.spread - (kOpen - 1);
    char* from = input.at(0, column) + channel * size_of(input.type);
    char* to = result.at(0, oldest) + channel * size_of(result.type);
    for (int room = kChainColumns + kOpen - 1; oldest < result.columns.end; --room) {
      if constexpr (kShape.is_gradient) {
        if (__builtin_expect(room == 0, false)) {
          add_taps_to(weights);
          room = kChainColumns;
        }
        if (holds(result.columns, oldest + kOpen - 1)) {
          read_column(to + (kOpen - 1) * result.column_stride, result.line_stride, ~0u,
                      open[kOpen - 1]);
        }
      }
#pragma GCC unroll 2
      for (int phase = 0; phase < kShape.stride; ++phase, ++column, from += input.column_stride) {
        if (!holds(input.columns, column)) continue;
        if (fetches) fetch<kLines * kShape.stride / kShape.spread>(ahead.input, input);
        add_column(from, phase, oldest);
      }
#pragma GCC unroll 2
      for (int i = 0; i < kShape.spread; ++i, ++oldest, to += result.column_stride) {
        if (!holds(result.columns, oldest)) continue;
        if (fetches) fetch<kLines>(ahead.result, result);
        const unsigned lines = kShape.spread > 1 && kAtEdge ? result_lines : ~0u;
        if (!kShape.is_gradient) channels.finish(to, lines, open[i]);
      }
#pragma GCC unroll 32
      for (int i = 0; i < kOpen * kLines; ++i) {
        const int next = i / kLines + kShape.spread;
        open[i / kLines][i % kLines] = next < kOpen ? open[next][i % kLines] : Vec{};
      }
    }
    if constexpr (kShape.is_gradient) add_taps_to(weights);
  }
};

// The strips that start in line 0 of the job's planes, for some of its channels.
template <Shape kShape, int kLines, bool kAtEdge>
__attribute__((noinline, flatten)) void sweep(const DepthwiseJob job, Range channels,
                                              const Window window) {
  using Weight = std::conditional_t<kShape.reads_bytes, int8_t, float>;
  constexpr int kArea = kShape.kernel * kShape.kernel;
  const unsigned input_lines = bits_of(job.input.lines), result_lines = bits_of(job.result.lines);
  Ahead ahead;
  if (window.prefetches) {
    const int64_t first = job.result.columns.begin;
    ahead = {job.input.at(kShape.reach(kLines), first * kShape.stride / kShape.spread),
             job.result.at(kLines, first)};
  }
  for (int64_t channel = channels.begin; channel < channels.end; channel += kLanes) {
    const int64_t first = channel / kPanel * kArea * kPanel + channel % kPanel;
    const Weight* tap =
        static_cast<const Weight*>(job.weights) + first + window.is_reversed * (kArea - 1) * kPanel;
    Vec taps[kArea];
#pragma GCC unroll 9
    for (int i = 0; i < kArea; ++i, tap += window.is_reversed ? -kPanel : kPanel) {
      taps[i] = kShape.is_gradient ? Vec{} : load(tap);
    }
    const int lanes = std::min<int64_t>(channels.end - channel, kLanes);
    Strip<kShape, kLines, kAtEdge>{
        job.input, job.result, input_lines, result_lines, {job, channel, lanes}, taps}
        .slide(channel, static_cast<float*>(job.weights) + first, ahead);
  }
}

// Planes with no dilation, whose first windows start at (0, 0).
template <Shape kShape, int kLines = kShape.most_lines()>
void cover_lines(DepthwiseJob job, const Window& window) {
  constexpr int kFewest = kShape.spread;
  const auto descend = [&](int lines) {
    job.input.descend(lines * kShape.stride / kShape.spread);
    job.result.descend(lines);
  };
  const int64_t whole = kMasksAreFree ? job.channels : job.channels / kLanes * kLanes;
  while (job.result.lines.end > 0) {
    const auto has = [](Range lines, int count) { return lines.begin <= 0 && lines.end >= count; };
    const bool is_inside = has(job.result.lines, kLines) &&
                           (kShape.is_gradient || has(job.input.lines, kShape.reach(kLines)));
    // A single line of a gradient stores as often as it multiplies.
    if constexpr (kShape.is_gradient && kLines > 2) {
      if (!is_inside) return cover_lines<kShape, kLines - 1>(job, window);
    }
    if (is_inside) sweep<kShape, kLines, false>(job, {0, whole}, window);
    const Range rest{is_inside ? whole : 0, job.channels};
    for (int line = 0; line < (is_inside ? kLines : kFewest); line += kFewest, descend(kFewest)) {
      if (rest.size() > 0) sweep<kShape, kFewest, true>(job, rest, window);
    }
  }
}

// Results that lie a dilation apart meet inputs that do too.
template <Shape kShape>
void cover(const DepthwiseJob& job, const Window& window) {
  const int64_t spacing = window.dilation;
  const auto starts = [&](Range results, int64_t padding) {
    const int64_t first = results.begin - ((results.begin - padding) & (kShape.spread - 1));
    return Range{first, std::min(results.end, first + spacing)};
  };
  const Range tops = starts(job.result.lines, window.top);
  const Range lefts = starts(job.result.columns, window.left);
  for (int64_t top = tops.begin; top < tops.end; ++top) {
    for (int64_t left = lefts.begin; left < lefts.end; ++left) {
      DepthwiseJob part = job;
      part.input = lattice(job.input, (top * kShape.stride - window.top) / kShape.spread,
                           (left * kShape.stride - window.left) / kShape.spread, spacing);
      part.result = lattice(job.result, top, left, spacing);
      if (window.prefetches && spacing == 1) {
        const int64_t lines = part.input.lines.begin + kShape.most_lines();
        part.input.fetch_lines(kShape.reach(lines), job.channels);
        part.result.fetch_lines(lines, job.channels);
      }
      cover_lines<kShape>(part, window);
    }
  }
}

// primlib/cpu/depthwise.py mirrors these.
template <Shape... kShapes>
auto function_for(Shape shape) {
  void (*function)(const DepthwiseJob&, const Window&) = nullptr;
  ((function = shape == kShapes ? cover<kShapes> : function), ...);
  return function;
}

template <int kKernel>
auto function_for_any_stride(Shape shape) {
  return function_for<Shape{kKernel, 1, 1, false}, Shape{kKernel, 2, 1, false},
                      Shape{kKernel, 1, 2, false}, Shape{kKernel, 1, 1, true},
                      Shape{kKernel, 2, 1, true}, Shape{kKernel, 1, 1, false, true},
                      Shape{kKernel, 2, 1, false, true}>(shape);
}

}  // namespace

Depthwise::Depthwise(const Plan& plan) {
  if (plan.is_none()) return;
  const Shape shape{int(plan["kernel"].integer()), int(plan["stride"].integer()),
                    int(plan["spread"].integer()), plan["is_gradient"].flag(),
                    plan["reads_bytes"].flag()};
  function_ = shape.kernel == 3   ? function_for_any_stride<3>(shape)
              : shape.kernel == 5 ? function_for_any_stride<5>(shape)
                                  : function_for_any_stride<7>(shape);
  if (!function_) throw std::logic_error("no depthwise tile has this window");
  window_ = {plan["top"].integer(), plan["left"].integer(), plan["dilation"].integer(),
             plan["is_reversed"].flag(), plan["prefetches"].flag()};
}

}  // namespace primlib
