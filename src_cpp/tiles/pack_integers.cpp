#include "tiles/pack_integers.h"

#include <algorithm>

#include "tiles/byte_lines.h"

namespace primlib {
namespace {

// Rows that are read side by side: few enough for the hardware to follow each as a stream.
constexpr int64_t kStreams = 8;

// One step of a vector of columns, from the low bits of each lane.
PRIMLIB_INLINE void store_step(Bytes* to, Bits lanes) {
  kStepDepth == 4 ? store_as(to, lanes) : narrow(reinterpret_cast<uint16_t*>(to), Ints(lanes));
}

void pack_rows(const uint8_t* from, int64_t stride, int64_t depth, int64_t columns, uint8_t flip,
               Bytes* to) {
  const int64_t steps = divide_up(depth, kStepDepth);
  for (int64_t k = 0; k < depth; k += kStreams) {
    const uint8_t* source = from + k * stride;
    Bytes* target = to + k / kStepDepth * kPanel;
    Line lines[kStepDepth];
    const auto store_lines = [&](int step) __attribute__((always_inline)) {
      unrolled<kStepDepth>([&](int v) { store_as(target + step * kPanel + v * kLanes, lines[v]); });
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

// Transposes squares of 32-bit words, each of which holds one step or two.
void pack_columns(const uint8_t* from, int64_t stride, int64_t depth, int64_t columns, uint8_t flip,
                  Bytes* to) {
  constexpr int kWordSteps = sizeof(float) / sizeof(Bytes);
  const int64_t steps = divide_up(depth, kStepDepth);
  for (int64_t column = 0; column < columns; column += kLanes) {
    Bytes* vector = to + column / kPanel * kPanel * steps + column % kPanel;
    for (int64_t k = 0; k < depth; k += sizeof(Vec)) {
      Vec square[kLanes];
      const bool is_whole = k + int64_t{sizeof(Vec)} <= depth;
      unrolled<kLanes>([&](int j) {
        const uint8_t* source = from + std::min(column + j, columns - 1) * stride + k;
        const Bits bytes =
            is_whole ? load_as<Bits>(source) : load_first_bytes<Bits>(source, depth - k);
        square[j] = Vec(bytes ^ flip * 0x01010101u);
      });
      transpose(square);
      unrolled<kLanes * kWordSteps>([&](int i) {
        const int64_t step = k / kStepDepth + i;
        if (!is_whole && step >= steps) return;
        const Bits words = Bits(square[i / kWordSteps]);
        store_step(vector + step * kPanel, kWordSteps == 1 ? words
                                           : i % 2         ? words >> 16
                                                           : words & 0xffffu);
      });
    }
  }
}

template <class T>
float quantise_row(const T* from, int64_t depth, int8_t* to) {
  // As integers, magnitudes keep their order, and NaN is the largest.
  const auto larger = [](Ints a, Vec b) { return a > Ints(abs(b)) ? a : Ints(abs(b)); };
  const auto read = [&](int64_t k) {
    return k + kLanes <= depth ? load(from + k) : load_first(from + k, depth - k);
  };
  Ints peaks{};
  for (int64_t k = 0; k < depth; k += kLanes) peaks = larger(peaks, read(k));
  int32_t bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits = std::max(bits, peaks[lane]);
  const float peak = load_as<float>(&bits), factor = 127 / peak;
  int64_t k = 0;
  for (; k + 4 * kLanes <= depth; k += 4 * kLanes) {
    const auto at = [&](int v) { return load(from + k + v * kLanes) * factor; };
    store_byte_rows<4>({at(0), at(1), at(2), at(3)}, true, 1, 4 * kLanes,
                       [&](int) { return to + k; });
  }
  for (; k < depth; k += kLanes) store(to + k, read(k) * factor);
  return peak / 127;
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

void pack_bytes(DataType type, const View& from, int64_t depth, int64_t columns, Bytes* to) {
  const uint8_t flip = shift_into<int8_t>(type);
  const uint8_t* source = static_cast<const uint8_t*>(from.data);
  if (from.column_stride == 1) return pack_rows(source, from.row_stride, depth, columns, flip, to);
  pack_columns(source, from.column_stride, depth, columns, flip, to);
}

void expand_nibbles(DataType type, const void* from, int64_t panel_bytes, int64_t depth,
                    int64_t columns, Bytes* to) {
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
          Bits pairs = codes & 0xffu;
          if constexpr (kStepDepth == 4) pairs |= codes << 8 & 0xff0000u;
          store_step(to + (panel * steps + step + i) * kPanel + j,
                     (pairs | pairs << 4) & 0x0f0f0f0fu);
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
      steps[row] = quantise_row(source, depth, to + row * to_stride);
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
