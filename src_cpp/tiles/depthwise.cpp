#include "tiles/depthwise.h"

#include <algorithm>
#include <stdexcept>

#include "tiles/contraction.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

using Window = Depthwise::Window;

struct Shape {
  int kernel, stride, spread;
  bool is_gradient;

  // The inputs that so many results meet on one axis.
  constexpr int reach(int results) const {
    return ((results - 1) * stride + kernel - 1) / spread + 1;
  }
  // 16 registers hold the nine taps and only four sums. primlib/cpu/depthwise.py mirrors this.
  constexpr int tile_lines() const { return kernel == 3 && spread == 1 && kRegisters < 32 ? 2 : 4; }
  bool operator==(const Shape&) const = default;
};

// Where masks cost nothing, they are cheaper than a branch on the lanes.
constexpr bool kMasksAreFree = kLanes == 16;

// Bit i is set if `first + i * spacing` is in `range`.
template <int kCount>
PRIMLIB_INLINE unsigned inside(Range range, int64_t first, int64_t spacing) {
  unsigned bits = 0;
  unrolled<kCount>([&](int i) {
    bits |= (uint64_t(first + i * spacing - range.begin) < uint64_t(range.size())) << i;
  });
  return bits;
}

// The pixels of a plane that a tile covers, `spacing` apart. Some may be outside it.
template <int kLines, int kColumns>
struct Patch {
  float* corner;
  int64_t line_stride, column_stride;
  unsigned lines, columns = 0;  // A bit for each that is inside.

  Patch(const Plane& plane, int64_t line, int64_t column, int64_t spacing)
      : corner(plane.data + (line - plane.lines.begin) * plane.line_stride +
               (column - plane.columns.begin) * plane.column_stride),
        line_stride(plane.line_stride * spacing),
        column_stride(plane.column_stride * spacing),
        lines(inside<kLines>(plane.lines, line, spacing)) {}
};

// The sums of one vector of channels. At an edge it may have fewer `lanes`, or columns outside.
// The loops are plain, since arrays that nested lambdas capture stay in memory across branches.
template <Shape kShape, int kLines, int kColumns, bool kAtEdge>
struct Tile {
  static constexpr int kTaps = kShape.kernel, kWidth = kShape.reach(kColumns);
  // The lines of the window whose taps are in registers together, and the input's that they meet.
  static constexpr int kHeld = kTaps == 3 || kShape.spread > 1 ? kTaps : 1;
  static constexpr int kMet = ((kLines - 1) * kShape.stride + kHeld - 1) / kShape.spread + 1;
  using Input = Patch<kShape.reach(kLines), kWidth>;
  using Result = Patch<kLines, kColumns>;

  int64_t channel;
  int lanes;
  Vec results[kLines * kColumns], taps[kHeld * kTaps];

  PRIMLIB_INLINE Tile(int64_t channel, int lanes) : channel(channel), lanes(lanes) {}

  PRIMLIB_INLINE Vec read(const float* from) const {
    if (!kAtEdge) return load(from);
    return kMasksAreFree ? load_first(from, lanes) : load_lanes(from, lanes);
  }

  PRIMLIB_INLINE void add_products(Vec value, int line, int column) {
#pragma GCC unroll 8
    for (int i = 0; i < kLines * kColumns; ++i) {
      const int down = line * kShape.spread - i / kColumns * kShape.stride;
      const int across = column * kShape.spread - i % kColumns * kShape.stride;
      if (down < 0 || down >= kHeld || across < 0 || across >= kTaps) continue;
      const int tap = down * kTaps + across;
      if constexpr (kShape.is_gradient) {
        taps[tap] = fma(value, results[i], taps[tap]);
      } else {
        results[i] = fma(value, taps[tap], results[i]);
      }
    }
  }

  PRIMLIB_INLINE void add_lines(const Input& input, int first) {
    const float* line = input.corner + first * input.line_stride + channel;
    unsigned lines = input.lines >> first, columns = input.columns;
#pragma GCC unroll 16
    for (int i = 0; i < kMet; ++i, line += input.line_stride) {
      // Or GCC keeps each address and each bit on the stack.
      asm volatile("" : "+r"(line), "+r"(lines));
      if (kAtEdge) asm volatile("" : "+r"(columns));
      if (__builtin_expect(!(lines >> i & 1), 0)) continue;
      const float* pixel = line;
#pragma GCC unroll 16
      for (int j = 0; j < kWidth; ++j, pixel += input.column_stride) {
        if (kAtEdge && __builtin_expect(!(columns >> j & 1), 0)) continue;
        add_products(in_register(read(pixel)), i, j);
      }
    }
  }

  PRIMLIB_INLINE float* place(const Result& result, int i) const {
    return result.corner + channel + i / kColumns * result.line_stride +
           i % kColumns * result.column_stride;
  }

  PRIMLIB_INLINE void finish(const DepthwiseJob& job, const Result& result) {
    if (job.bias) {
      const Vec bias = read(job.bias + channel);
#pragma GCC unroll 8
      for (int i = 0; i < kLines * kColumns; ++i) results[i] += bias;
    }
    if (job.rectifies) {
#pragma GCC unroll 8
      for (int i = 0; i < kLines * kColumns; ++i) results[i] = max(Vec{}, results[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kLines * kColumns; ++i) {
      if (!kAtEdge) {
        store(place(result, i), results[i]);
      } else if (result.lines >> i / kColumns & result.columns >> i % kColumns & 1) {
        store_first(place(result, i), results[i], lanes);
      }
    }
  }

  PRIMLIB_INLINE void compute(const DepthwiseJob& job, const Input& input, const Result& result,
                              float* weights, int64_t tap_stride) {
#pragma GCC unroll 8
    for (int i = 0; i < kLines * kColumns; ++i) {
      results[i] = kShape.is_gradient ? read(place(result, i)) : Vec{};
    }
#pragma GCC unroll 1
    for (int first = 0; first < kTaps; first += kHeld) {
#pragma GCC unroll 32
      for (int t = 0; t < kHeld * kTaps; ++t) {
        if constexpr (kShape.is_gradient) {
          taps[t] = Vec{};
        } else {
          taps[t] = in_register(load(weights));
          weights += tap_stride;
          asm("" : "+r"(weights));  // Or GCC keeps each multiple of the stride on the stack.
        }
      }
      add_lines(input, first);
      if constexpr (kShape.is_gradient) {
#pragma GCC unroll 32
        for (int t = 0; t < kHeld * kTaps; ++t, weights += kPanel)
          store(weights, load(weights) + taps[t]);
      }
    }
    if constexpr (!kShape.is_gradient) finish(job, result);
  }
};

// The tiles that start in one line, at `columns` that are a tile apart. Each goes through all the
// channels, since memory is read fastest in order.
template <Shape kShape, int kLines, int kColumns>
__attribute__((noinline, flatten)) void sweep(const DepthwiseJob job, const Window window,
                                              int64_t line, Range columns) {
  using Inner = Tile<kShape, kLines, kColumns, false>;
  using Edge = Tile<kShape, kLines, kColumns, true>;
  constexpr int kArea = kShape.kernel * kShape.kernel;
  const auto input_at = [](int64_t result, int64_t padding) {
    return (result * kShape.stride - padding) / kShape.spread;
  };
  const bool is_reversed = !kShape.is_gradient && (kShape.spread > 1 || window.is_reversed);
  const int64_t tap_stride = is_reversed ? -kPanel : kPanel;
  const auto weights = [&](size_t channel) {
    return job.weights + (channel / kPanel * kArea + is_reversed * (kArea - 1)) * kPanel +
           channel % kPanel;
  };
  const int64_t spacing = window.dilation, step = kColumns * spacing;
  int64_t input_column = input_at(columns.begin, window.left);
  typename Inner::Input input(job.input, input_at(line, window.top), input_column, spacing);
  typename Inner::Result result(job.result, line, columns.begin, spacing);
  const bool has_all_lines = result.lines == (1 << kLines) - 1;
  for (int64_t column = columns.begin; column < columns.end; column += step) {
    const auto holds = [&](Range range, int64_t first, int count) {
      return first >= range.begin && first + (count - 1) * spacing < range.end;
    };
    int64_t channel = 0;
    if (has_all_lines && holds(job.input.columns, input_column, Inner::kWidth) &&
        holds(job.result.columns, column, kColumns)) {
      for (; channel + kLanes <= job.channels; channel += kLanes) {
        Inner(channel, kLanes).compute(job, input, result, weights(channel), tap_stride);
      }
    }
    if (channel < job.channels) {
      input.columns = inside<Inner::kWidth>(job.input.columns, input_column, spacing);
      result.columns = inside<kColumns>(job.result.columns, column, spacing);
      for (; channel < job.channels; channel += kLanes) {
        const int lanes = std::min<int64_t>(job.channels - channel, kLanes);
        Edge(channel, lanes).compute(job, input, result, weights(channel), tap_stride);
      }
    }
    input_column += input_at(step, 0);
    input.corner += input_at(step, 0) * job.input.column_stride;
    result.corner += step * job.result.column_stride;
  }
}

// Tiles of 4 x 2 and 2 x 2 results, a dilation apart. Forward they may stick out of the plane.
// A gradient leaves what does not fill one to single pixels, or infinities would meet zeros.
template <Shape kShape>
void cover(const DepthwiseJob& job, const Window& window) {
  const int64_t spacing = window.dilation;
  Range lines = job.result.lines, columns = job.result.columns;
  if constexpr (kShape.spread > 1) {
    lines.begin -= (lines.begin - window.top) & 1;
    columns.begin -= (columns.begin - window.left) & 1;
  }
  for (int64_t top = lines.begin; top < std::min(lines.end, lines.begin + spacing); ++top) {
    for (int64_t line = top; line < lines.end;) {
      const int64_t left = divide_up(lines.end - line, spacing);
      const int64_t height =
          left >= (kShape.is_gradient ? 4 : 3) ? kShape.tile_lines() : std::min<int64_t>(left, 2);
      for (int64_t first = columns.begin; first < std::min(columns.end, columns.begin + spacing);
           ++first) {
        Range paired{first, columns.end};
        if constexpr (kShape.is_gradient) {
          const int64_t pairs = height == 1 ? 0 : divide_up(columns.end - first, spacing) / 2;
          paired.end = first + 2 * pairs * spacing;
          for (int64_t i = 0; i < height && paired.end < columns.end; ++i) {
            sweep<kShape, 1, 1>(job, window, line + i * spacing, {paired.end, columns.end});
          }
        }
        (height == 4 ? sweep<kShape, kShape.tile_lines(), 2> : sweep<kShape, 2, 2>)(job, window,
                                                                                    line, paired);
      }
      line += height * spacing;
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
                      Shape{kKernel, 2, 1, true}>(shape);
}

}  // namespace

Depthwise::Depthwise(const Plan& plan) {
  if (plan.is_none()) return;
  const Shape shape{int(plan["kernel"].integer()), int(plan["stride"].integer()),
                    int(plan["spread"].integer()), plan["is_gradient"].flag()};
  function_ = shape.kernel == 3 ? function_for_any_stride<3>(shape)
              : shape.kernel == 5
                  ? function_for_any_stride<5>(shape)
                  : function_for<Shape{7, 1, 1, false}, Shape{7, 1, 1, true}>(shape);
  if (!function_) throw std::logic_error("no depthwise tile has this window");
  window_ = {plan["top"].integer(), plan["left"].integer(), plan["dilation"].integer(),
             plan["is_reversed"].flag()};
}

}  // namespace primlib
