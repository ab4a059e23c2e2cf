// One vector of outputs in the tiles of slider.h: on its way in from an input, and out to a result.
#pragma once

#include "simd/integers.h"
#include "tiles/pack_integers.h"
#include "tiles/slider_tiles.h"

namespace primlib::sliding {

// Keeps the compiler from holding an address for each column, which it would have to spill.
template <class T>
PRIMLIB_INLINE void step(T& place, int64_t stride) {
  T next = place + stride;
  asm("" : "+r"(next));
  place = next;
}

template <Reading kReading, bool kIsRagged>
struct Outputs {
  static constexpr bool kReadsBytes = kReading == Reading::bytes;
  using Weight = std::conditional_t<kReadsBytes, int8_t, float>;

  const Layout& layout;
  const Operands& operands;
  int64_t first;
  int lanes;
  Weight* weights = static_cast<Weight*>(operands.weights) + first / kPanel * layout.panel_stride +
                    first % kPanel;
  const char* input = layout.input + (kReading == Reading::scalars ? 0 : first * sizeof(Weight));
  char* result = layout.result + first * size_of(layout.result_type);
  bool streams = sizeof(Vec) == kLineBytes && layout.streams && lanes == kLanes;
  Vec bias = own(operands.bias, 0), lowest = splat(operands.rectifies ? 0 : -kInfinity);
  Vec zeros = {};
  Ints pattern = {};

  PRIMLIB_INLINE Outputs(const Band& band, int64_t first, int64_t end)
      : layout(band.layout),
        operands(band.operands),
        first(first),
        lanes(kIsRagged ? std::min<int64_t>(end - first, kLanes) : kLanes) {
    if constexpr (kReadsBytes) {
      // An unsigned byte in the last bits of 2^23 adds its value to that.
      const int shift = shift_into<uint8_t>(layout.input_type);
      pattern = Ints(splat(0x1p23f)) | shift;
      zeros = own(operands.zero_points, 0) + (0x1p23f + shift);
    }
  }

  template <class T>
  PRIMLIB_INLINE Vec read(const T* from) const {
    return kIsRagged ? load_first(from, lanes) : load(from);
  }

  template <class T>
  PRIMLIB_INLINE Vec own(const T* values, float absent) const {
    return values ? read(values + first) : splat(absent);
  }

  PRIMLIB_INLINE Vec value_at(const char* pixel) const {
    if (kReading == Reading::scalars) return splat(load_as<float>(pixel));
    if (kReading == Reading::vectors) return read(reinterpret_cast<const float*>(pixel));
    const uint8_t* from = reinterpret_cast<const uint8_t*>(pixel);
    return Vec((kIsRagged ? widen_first(from, lanes) : widen(from)) ^ pattern) - zeros;
  }

  PRIMLIB_INLINE void put(char* pixel, Vec sum) const {
    float* to = reinterpret_cast<float*>(pixel);
    const Vec value = max(lowest, sum + bias);
    if (__builtin_expect(streams, false)) return stream(to, value);
    kIsRagged ? store_first(to, value, lanes) : store(to, value);
  }

  // The results of a piece.
  template <int kCount>
  PRIMLIB_INLINE void put(char* pixel, Range results, const Vec (&sums)[kCount]) const {
    const Vec scales = kReadsBytes ? own(operands.ending.column_scales, 1) : Vec{};
    const int64_t stride = layout.column_step.result;
    if (!kReadsBytes || layout.result_type == DataType::f32) {
#pragma GCC unroll 32
      for (int i = 0; i < kCount; ++i, step(pixel, stride)) {
        if (i >= results.end) break;
        if (i == 0 && results.begin > 0) continue;
        put(pixel, kReadsBytes ? rounded_product(sums[i], scales) : sums[i]);
      }
      return;
    }
    const float factor = operands.ending.factor, zero_point = operands.ending.zero_point;
    const bool is_rescaled = factor != 1 || zero_point != 0;
    const bool is_signed = layout.result_type == DataType::s8;
#pragma GCC unroll 8
    for (int i = 0; i < kCount; i += 4, step(pixel, 4 * stride)) {
      if (i >= results.end) break;
      std::array<Vec, 4> four;
      unrolled<4>([&](int k) {
        four[k] = max(lowest, rounded_product(sums[std::min(i + k, kCount - 1)], scales) + bias);
      });
      if (is_rescaled) {
        unrolled<4>([&](int k) { four[k] = rounded_product(four[k], splat(factor)) + zero_point; });
      }
      store_byte_rows<1>(four, is_signed, std::min<int>(results.end - i, 4), lanes,
                         [&](int k) { return pixel + k * stride; });
    }
  }
};

}  // namespace primlib::sliding
