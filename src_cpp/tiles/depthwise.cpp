#include "tiles/depthwise.h"

#include <algorithm>
#include <stdexcept>

#include "tiles/contraction.h"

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
  bool operator==(const Shape&) const = default;
};

alignas(kLineBytes) constexpr float kZeros[DepthwiseJob::kMostChannels] = {};

// Where the channels of kLines x kColumns pixels start.
template <int kLines, int kColumns>
struct Patch {
  float* pixels[kLines][kColumns];

  // Pixels beyond the plane are at `outside`. Returns whether there are none.
  PRIMLIB_INLINE bool locate(const Plane& plane, int64_t line, int64_t column, int64_t spacing,
                             float* outside) {
    line -= plane.lines.begin;
    column -= plane.columns.begin;
    const auto holds = [&](int i, int j) {
      return (uint64_t(line + i * spacing) < uint64_t(plane.lines.size())) &
             (uint64_t(column + j * spacing) < uint64_t(plane.columns.size()));
    };
    unrolled<kLines>([&](int i) {
      float* start = plane.data + (line + i * spacing) * plane.line_stride;
      unrolled<kColumns>([&](int j) {
        pixels[i][j] = holds(i, j) ? start + (column + j * spacing) * plane.column_stride : outside;
      });
    });
    return holds(0, 0) && holds(kLines - 1, kColumns - 1);
  }
};

template <Shape kShape, int kLines, int kColumns>
struct Tile {
  static constexpr int kTaps = kShape.kernel;
  // The lines of the window whose inputs fit in the registers together.
  static constexpr int kHeld = kShape.spread > 1 || (kTaps == 3 && kRegisters == 32) ? kTaps : 1;

  Patch<kShape.reach(kLines), kShape.reach(kColumns)> input;
  Patch<kLines, kColumns> result;
  int64_t input_shift, result_shift;  // From both patches to where the tile is now.

  // One vector of channels; if it is ragged, of fewer `lanes`.
  template <bool kRagged>
  PRIMLIB_INLINE void compute(const DepthwiseJob& job, float* weights, int64_t tap_stride,
                              int64_t channel, int lanes) const {
    const auto read = [&](const float* at) { return kRagged ? load_first(at, lanes) : load(at); };
    const auto write = [&](float* at, Vec v) {
      kRagged ? store_first(at, v, lanes) : store(at, v);
    };
    const auto for_each_result = [&](auto function) {
      unrolled<kLines>([&](int i) { unrolled<kColumns>([&](int j) { function(i, j); }); });
    };
    const int64_t input_index = input_shift + channel, result_index = result_shift + channel;
    Vec results[kLines][kColumns] = {};
    if constexpr (kShape.is_gradient) {
      for_each_result(
          [&](int i, int j) { results[i][j] = read(result.pixels[i][j] + result_index); });
    }
#pragma GCC unroll 1
    for (int first = 0; first < kTaps; first += kHeld) {
      Vec taps[kHeld * kTaps] = {};
      unrolled<kHeld * kTaps>([&](int t) {
        if constexpr (!kShape.is_gradient) taps[t] = load(weights + t * tap_stride);
        for_each_result([&](int i, int j) {
          const int line = i * kShape.stride + t / kTaps, column = j * kShape.stride + t % kTaps;
          if (line % kShape.spread || column % kShape.spread) return;
          const float* pixel = input.pixels[first + line / kShape.spread][column / kShape.spread];
          Vec& sum = kShape.is_gradient ? taps[t] : results[i][j];
          sum = fma(read(pixel + input_index), kShape.is_gradient ? results[i][j] : taps[t], sum);
        });
      });
      if constexpr (kShape.is_gradient) {
        unrolled<kHeld * kTaps>(
            [&](int t) { write(weights + t * kPanel, load(weights + t * kPanel) + taps[t]); });
      }
      weights += kHeld * kTaps * tap_stride;
    }
    if constexpr (!kShape.is_gradient) {
      if (job.bias) {
        const Vec bias = read(job.bias + channel);
        for_each_result([&](int i, int j) { results[i][j] += bias; });
      }
      if (job.rectifies)
        for_each_result([&](int i, int j) { results[i][j] = max(Vec{}, results[i][j]); });
      for_each_result(
          [&](int i, int j) { write(result.pixels[i][j] + result_index, results[i][j]); });
    }
  }
};

// The tiles that start in one line, at `columns` that are a tile apart. Each goes through all the
// channels, since memory is read fastest in order.
template <Shape kShape, int kLines, int kColumns>
__attribute__((noinline, flatten)) void sweep(const DepthwiseJob job, const Window window,
                                              int64_t line, Range columns) {
  constexpr int kArea = kShape.kernel * kShape.kernel;
  const auto input_at = [](int64_t result, int64_t padding) {
    return (result * kShape.stride - padding) / kShape.spread;
  };
  const bool is_reversed = !kShape.is_gradient && window.is_reversed;
  float* first_tap = job.weights + (is_reversed ? (kArea - 1) * kPanel : 0);
  const int64_t tap_stride = is_reversed ? -kPanel : kPanel, step = kColumns * window.dilation;
  const int64_t input_width = (kShape.reach(kColumns) - 1) * window.dilation;
  alignas(kLineBytes) float discarded[DepthwiseJob::kMostChannels];
  Tile<kShape, kLines, kColumns> tile;
  bool is_inside = false;
  for (int64_t column = columns.begin; column < columns.end; column += step) {
    const int64_t input_column = input_at(column, window.left);
    if (is_inside && input_column + input_width < job.input.columns.end &&
        column + step - window.dilation < job.result.columns.end) {
      tile.input_shift += input_at(step, 0) * job.input.column_stride;
      tile.result_shift += step * job.result.column_stride;
    } else {
      tile.input_shift = tile.result_shift = 0;
      is_inside = tile.input.locate(job.input, input_at(line, window.top), input_column,
                                    window.dilation, const_cast<float*>(kZeros));
      is_inside &= tile.result.locate(job.result, line, column, window.dilation, discarded);
    }
    asm("" : : "r"(&tile) : "memory");  // Or GCC holds the patches in registers, and spills them.
    const auto weights = [&](size_t channel) {
      return first_tap + channel / kPanel * kArea * kPanel + channel % kPanel;
    };
    int64_t channel = 0;
    for (; channel + kLanes <= job.channels; channel += kLanes) {
      tile.template compute<false>(job, weights(channel), tap_stride, channel, kLanes);
      asm("" : : : "memory");
    }
    if (channel < job.channels) {
      tile.template compute<true>(job, weights(channel), tap_stride, channel,
                                  job.channels - channel);
    }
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
      const int64_t height = left >= (kShape.is_gradient ? 4 : 3) ? 4 : std::min<int64_t>(left, 2);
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
        (height == 4 ? sweep<kShape, 4, 2> : sweep<kShape, 2, 2>)(job, window, line, paired);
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
