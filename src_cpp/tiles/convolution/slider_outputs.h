// What the tiles of slider.h have in common.
#pragma once

#include "tiles/convolution/slider_tiles.h"

namespace primlib::sliding {

// Keeps the compiler from holding an address for each column, which it would have to spill.
template <class T>
PRIMLIB_INLINE void step(T& place, int64_t stride) {
  T next = place + stride;
  asm("" : "+r"(next));
  place = next;
}

// One vector of outputs: on its way in from an input, and out to a result.
template <Reading kReading, bool kIsRagged>
struct Outputs {
  using Weight = std::conditional_t<kReading == Reading::bytes, int8_t, float>;
  using Factor = std::conditional_t<kReading == Reading::pairs, Pair, float>;
  using Value = std::conditional_t<kReading == Reading::halves, BFloat16, Weight>;
  using Result = std::conditional_t<kReading == Reading::halves, BFloat16, float>;

  const Layout& layout;
  const Operands& operands;
  int64_t first;
  int lanes;
  Weight* weights = static_cast<Weight*>(operands.weights) + first / kPanel * layout.panel_stride +
                    first % kPanel;
  const char* input = layout.input + (is_one_value(kReading) ? 0 : first * sizeof(Value));
  char* result = layout.result + first * size_of(layout.result_type);
  bool streams = sizeof(Vec) == kLineBytes && layout.streams && lanes == kLanes;
  Vec bias = own(operands.bias, 0), lowest = splat(operands.rectifies ? 0 : -kInfinity);

  PRIMLIB_INLINE Outputs(const Band& band, int64_t first, int64_t end)
      : layout(band.layout),
        operands(band.operands),
        first(first),
        lanes(kIsRagged ? std::min<int64_t>(end - first, kLanes) : kLanes) {}

  template <class T>
  PRIMLIB_INLINE Vec read(const T* from) const {
    return kIsRagged ? load_first(from, lanes) : load(from);
  }

  template <class T>
  PRIMLIB_INLINE Vec own(const T* values, float absent) const {
    return values ? read(values + first) : splat(absent);
  }

  PRIMLIB_INLINE Vec value_at(const char* pixel) const {
    if (is_one_value(kReading)) return splat_bits(reinterpret_cast<const float*>(pixel));
    return read(reinterpret_cast<const Value*>(pixel));
  }

  PRIMLIB_INLINE void put(char* pixel, Vec sum) const {
    Result* to = reinterpret_cast<Result*>(pixel);
    const Vec value = max(lowest, sum + bias);
    if constexpr (std::is_same_v<Result, float>) {
      if (__builtin_expect(streams, false)) return stream(to, value);
    } else if constexpr (!kIsRagged) {
      return store_flushed(to, value);
    }
    kIsRagged ? store_first(to, value, lanes) : store(to, value);
  }
};

// The sums of a piece stay in registers, and each column of one term adds to those that it meets.
template <Form kForm, class Input, int kResults>
PRIMLIB_INLINE void add_columns(const Input& input, int64_t offset, int64_t stride, Range columns,
                                const void* first_tap, int64_t tap_bytes, Vec (&sums)[kResults]) {
  constexpr int kColumns = kForm.reach(kResults);
  Vec taps[kForm.taps];
  const char* tap = static_cast<const char*>(first_tap);
#pragma GCC unroll 8
  for (int k = 0; k < kForm.taps; ++k, step(tap, tap_bytes))
    taps[k] = in_register(load_as<Vec>(tap));
  int begin = columns.begin, end = columns.end;
  asm volatile("" : "+r"(begin), "+r"(end));  // Or GCC copies the loop for each of their values.
#pragma GCC unroll 64
  for (int column = 0; column < kColumns; ++column, step(offset, stride)) {
    if (__builtin_expect(column >= end, false)) break;
    if (column < kForm.taps - 1 && __builtin_expect(column < begin, false)) continue;
    const Vec value = in_register(input.at(offset));
#pragma GCC unroll 8
    for (int k = kForm.taps - 1; k >= 0; --k) {
      const int place = column * kForm.spread - k, i = place / kForm.stride;
      if (place < 0 || place % kForm.stride || i >= kResults) continue;
      sums[i] = Input::add(value, taps[k], sums[i]);
    }
  }
}

}  // namespace primlib::sliding
