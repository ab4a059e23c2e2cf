#include "tiles/integers/pack_integers.h"

#include <algorithm>

#include "simd/across.h"
#include "simd/small_weights.h"
#include "tiles/integers/byte_lines.h"

namespace primlib {
namespace {

// Rows that are read side by side: few enough for the hardware to follow each as a stream.
constexpr int64_t kStreams = 8;

void pack_rows(const uint8_t* from, int64_t stride, int64_t depth, int64_t columns, uint8_t flip,
               LoadedBytes* to) {
  const int64_t steps = divide_up(depth, kStepDepth);
  for (int64_t k = 0; k < depth; k += kStreams) {
    const uint8_t* source = from + k * stride;
    LoadedBytes* target = to + k / kStepDepth * kPanel;
    Line lines[kStepDepth];
    const auto store_lines = [&](int step) __attribute__((always_inline)) {
      unrolled<kStepDepth>(
          [&](int v) { store_as(target + step * kPanel + v * kLanes, loaded(lines[v])); });
    };
    int64_t j = 0;
    for (; k + kStreams <= depth && j + kPanel <= columns; j += kPanel, target += steps * kPanel) {
      unrolled<kStreams / kStepDepth>([&](int step) {
        load_step(source + step * kStepDepth * stride + j, stride, flip, lines);
        store_lines(step);
      });
    }
    for (; j < columns; j += kPanel, target += steps * kPanel) {
      for (int t = 0; t < std::min(kStreams, depth - k); t += kStepDepth) {
        load_ragged_step(source + t * stride + j, stride, flip, depth - k - t, columns - j, lines);
        store_lines(t / kStepDepth);
      }
    }
  }
}

void pack_columns(const uint8_t* from, int64_t stride, int64_t depth, int64_t columns, uint8_t flip,
                  LoadedBytes* to) {
  const int64_t steps = divide_up(depth, kStepDepth);
  for (int64_t column = 0; column < columns; column += kLanes) {
    LoadedBytes* vector = to + column / kPanel * kPanel * steps + column % kPanel;
    const uint8_t* first = from + column * stride;
    Vec square[kLanes];
    int64_t k = 0;
    for (; column + kLanes <= columns && k + kLineValues <= depth; k += kLineValues) {
      const uint8_t* source = first + k;
      unrolled<kLanes>([&](int j) {
        square[j] = loaded(load_as<Line>(source) ^ flip);
        source += stride;
        asm("" : "+r"(source));  // Or GCC spends a register on each column, and spills.
      });
      transpose(square);
      unrolled<kLanes>([&](int i) { store_as(vector + (k / kStepDepth + i) * kPanel, square[i]); });
    }
    for (; k < depth; k += kLineValues) {
      unrolled<kLanes>([&](int j) {
        const uint8_t* source = first + (column + j < columns ? j * stride : 0) + k;
        square[j] = loaded(load_ragged_line(source, depth - k) ^ flip);
      });
      transpose(square);
      unrolled<kLanes>([&](int i) {
        if (k / kStepDepth + i < steps) store_as(vector + (k / kStepDepth + i) * kPanel, square[i]);
      });
    }
  }
  // What was here before must not decide whether the panel counts as small.
  if (kGainsBySmallWeights && divide_up(columns, kLanes) % kPanelVectors) {
    LoadedBytes* last = to + columns / kPanel * kPanel * steps + kLanes;
    for (int64_t step = 0; step < steps; ++step) store_as(last + step * kPanel, Vec{});
  }
}

// Calls `function(k, four vectors from k)` along a row, with zeros past its end.
template <class T, class Function>
PRIMLIB_INLINE void in_fours(const T* from, int64_t count, Function function) {
  std::array<Vec, 4> four;
  int64_t k = 0;
  for (; k + 4 * kLanes <= count; k += 4 * kLanes) {
    unrolled<4>([&](int v) { four[v] = load(from + k + v * kLanes); });
    function(k, four);
  }
  if (k == count) return;
  for (int v = 0; v < 4; ++v) {
    four[v] =
        load_first(from + k + v * kLanes, std::clamp<int64_t>(count - k - v * kLanes, 0, kLanes));
  }
  function(k, four);
}

template <class T>
__attribute__((flatten)) float peak_of(const T* from, int64_t count) {
  Vec peaks{};
  in_fours(from, count, [&](int64_t, const std::array<Vec, 4>& v) {
    peaks = larger(peaks, larger(larger(abs(v[0]), abs(v[1])), larger(abs(v[2]), abs(v[3]))));
  });
  return largest_lane(peaks)[0];
}

template <class T>
__attribute__((flatten)) void round_row(const T* from, int64_t count, float factor,
                                        const T* upcoming, int8_t* to) {
  in_fours(from, count, [&](int64_t k, const std::array<Vec, 4>& v) {
    for (size_t i = 0; i < 4 * kLanes; i += kLineBytes / sizeof(T))
      __builtin_prefetch(upcoming + k + i);
    store_four(to + k, {v[0] * factor, v[1] * factor, v[2] * factor, v[3] * factor});
  });
}

template <class Function>
PRIMLIB_INLINE void with_byte_type(DataType type, Function function) {
  type == DataType::s8 ? function(int8_t{}) : function(uint8_t{});
}

}  // namespace

void pack_levels(DataType type, const View& from, int64_t rows, int64_t depth, int32_t shift,
                 Level* to, int64_t to_stride) {
  const int64_t stride = from.column_stride, padded = divide_up(depth, kStepDepth) * kStepDepth;
  with_byte_type(type, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* __restrict source = static_cast<const T*>(from.data) + row * from.row_stride;
      Level* __restrict target = to + row * to_stride;
      if (padded > depth) store_as(target + padded - kStepDepth, 0);
      for (int64_t k = 0; k < depth; ++k) target[k] = source[k * stride] + shift;
    }
  });
}

void pack_bytes(DataType type, const View& from, int64_t depth, int64_t columns, LoadedBytes* to) {
  const uint8_t flip = shift_into<int8_t>(type);
  const uint8_t* source = static_cast<const uint8_t*>(from.data);
  if (from.column_stride == 1) return pack_rows(source, from.row_stride, depth, columns, flip, to);
  pack_columns(source, from.column_stride, depth, columns, flip, to);
}

void widen_panels(const Bytes* from, int64_t panel_stride, int64_t steps, int64_t columns,
                  LoadedBytes* to) {
  for (int64_t column = 0; column < columns; column += kPanel, from += panel_stride) {
    for (int64_t i = 0; i < steps * kPanel; i += kLanes, to += kLanes) store_as(to, load(from + i));
  }
}

void expand_nibbles(DataType type, const void* from, int64_t panel_bytes, int64_t depth,
                    int64_t columns, LoadedBytes* to) {
  constexpr int kWordSteps = 8 / kStepDepth;
  const int64_t steps = divide_up(depth, kStepDepth);
  const uint32_t flip = nibble_shift(type) * 0x11111111u;
  for (int64_t panel = 0; panel * kPanel < columns; ++panel) {
    const uint8_t* source = static_cast<const uint8_t*>(from) + panel * panel_bytes;
    for (int64_t step = 0; step < steps; step += kWordSteps) {
      for (int j = 0; j < kPanel; j += kLanes, source += sizeof(Bits)) {
        const Bits words = load_as<Bits>(source) ^ flip;
        unrolled<kWordSteps>([&](int i) {
          if (step + i >= steps) return;
          const Bits codes = words >> 4 * kStepDepth * i;
          Bits values = (codes & 0xfu) | (codes << 12 & 0xf0000u);
          if constexpr (kStepDepth == 4) {
            const Bits pairs = (codes & 0xffu) | (codes << 8 & 0xff0000u);
            values = (pairs | pairs << 4) & 0x0f0f0f0fu;
          }
          store_as(to + (panel * steps + step + i) * kPanel + j, values);
        });
      }
    }
  }
}

void quantise_rows(DataType type, const View& from, int64_t rows, int64_t depth, int8_t* to,
                   int64_t to_stride, float* steps) {
  with_float_type(type, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* source = static_cast<const T*>(from.data) + row * from.row_stride;
      const float peak = peak_of(source, depth);
      steps[row] = peak / 127;
      round_row(source, depth, 127 / peak, source + from.row_stride, to + row * to_stride);
    }
  });
}

void sum_rows(DataType type, const View& from, int64_t rows, int64_t depth, int32_t* sums) {
  const uint8_t flip = shift_into<uint8_t>(type);
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* source = static_cast<const uint8_t*>(from.data) + row * from.row_stride;
    Bits total{};
    int64_t k = 0;
    for (; k + int64_t{sizeof(Bits)} <= depth; k += sizeof(Bits)) {
      total += sums_of_bytes(load_as<Bits>(source + k) ^ flip * 0x01010101u);
    }
    if (k < depth) {
      total += sums_of_bytes(load_first_bytes<Bits>(source + k, depth - k) ^ flip * 0x01010101u);
      k += sizeof(Bits);
    }
    uint32_t sum = -uint32_t(k) * flip;
    for (int lane = 0; lane < kLanes; ++lane) sum += total[lane];
    sums[row] = sum;
  }
}

}  // namespace primlib
