// What the normalisations sum and write for each element, in the forms that ChannelGroup takes.
#pragma once

#include "tiles/moments.h"

namespace primlib {

// As `store` of both, but one shuffle takes the high halves of all the rounded values.
PRIMLIB_INLINE void store_two(BFloat16* to, Vec low, Vec high) {
  typedef uint16_t Words __attribute__((vector_size(sizeof(Vec))));
  const auto rounded = [](Vec v) {
    const Bits tie = (Bits(v) & 0x10000u) != 0 ? Bits{} + 0x8000u : Bits{} + 0x7fffu;
    return Words(v == v ? Bits(v) + tie : ~Bits{});
  };
  [&]<int... kWord>(std::integer_sequence<int, kWord...>) {
    store_as(to, __builtin_shufflevector(rounded(low), rounded(high), (2 * kWord + 1)...));
  }(std::make_integer_sequence<int, 2 * kLanes>{});
}

// The tensor that a formula writes. If it outgrows the caches, whole lines go straight to memory.
template <class T>
struct Output {
  T* data;
  bool streams;

  // Writes `value(i, lanes)` from `first + i` on.
  template <class Value>
  PRIMLIB_INLINE void fill(int64_t first, int64_t count, Value value) const {
    T* const to = data + first;
    int64_t at = 0;
    if constexpr (std::is_same_v<T, float>) {
      if (streams) {
        const int lanes = std::min<int64_t>(-(uintptr_t(to) / sizeof(T)) % kLanes, count);
        if (lanes) store_first(to, value(0, lanes), lanes);
        for (at = lanes; at + kLanes <= count; at += kLanes) stream(to + at, value(at, kLanes));
      }
    }
#if defined(PRIMLIB_AVX512)
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (has_bfloat16()) {
        for (; at + kLanes <= count; at += kLanes) store_flushed(to + at, value(at, kLanes));
      }
    }
#endif
    if constexpr (std::is_same_v<T, BFloat16> && kLanes == 16) {
      for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
        const Vec low = value(at, kLanes);
        store_two(to + at, low, value(at + kLanes, kLanes));
      }
    }
#pragma GCC unroll 2
    for (; at + kLanes <= count; at += kLanes) store(to + at, value(at, kLanes));
    if (const int lanes = count - at) store_first(to + at, value(at, lanes), lanes);
  }

  void finish() const {
    if (streams) stream_fence();
  }
};

template <class T>
struct Normalise : Output<T> {
  enum { kMean, kFactor, kShift, kNumbers };

  const T *src, *addend;
  uint8_t* mask;
  float floor;

  template <class Numbers>
  PRIMLIB_INLINE void segment(int64_t first, int64_t count, Numbers numbers_at) const {
    const auto affine = [&](int64_t at, int lanes) {
      const auto& numbers = numbers_at(at);
      return fma(load_lanes(src + first + at, lanes) - numbers[kMean], numbers[kFactor],
                 numbers[kShift]);
    };
    if (!addend && !mask) {
      return this->fill(first, count, [&](int64_t at, int lanes) {
        return max(splat(floor), affine(at, lanes));
      });
    }
    this->fill(first, count, [&](int64_t at, int lanes) {
      Vec y = affine(at, lanes);
      if (addend) y += load_lanes(addend + first + at, lanes);
      if (mask) store_lanes(mask + first + at, y <= 0.0f ? Vec{} : splat(1), lanes);
      return max(splat(floor), y);
    });
  }
};

// The terms of the forward sums.
template <class T>
struct Distances {
  const T* src;

  PRIMLIB_INLINE Terms operator()(int64_t at, int lanes, Vec pivot) const {
    const Vec distance = load_lanes(src + at, lanes) - pivot;
    return {distance, distance};
  }
};

// The terms of the backward sums: diff_dst where the ReLU let the value by, and src - mean.
template <class T>
struct Gradients {
  const T *src, *diff_dst;
  const uint8_t* mask;

  PRIMLIB_INLINE Terms operator()(int64_t at, int lanes, Vec mean) const {
    Vec gradient = load_lanes(diff_dst + at, lanes);
    if (mask) gradient = load_lanes(mask + at, lanes) != 0.0f ? gradient : Vec{};
    return {gradient, load_lanes(src + at, lanes) - mean};
  }
};

template <class T>
struct Differentiate : Output<T> {
  enum { kMean, kFactor, kSlope, kDrift, kNumbers };

  Gradients<T> gradients;
  T* diff_addend;
  bool has_global_stats;

  template <class Numbers>
  PRIMLIB_INLINE void segment(int64_t first, int64_t count, Numbers numbers_at) const {
    this->fill(first, count, [&](int64_t at, int lanes) {
      const auto& numbers = numbers_at(at);
      const auto [gradient, distance] = gradients(first + at, lanes, numbers[kMean]);
      if (diff_addend) store_lanes(diff_addend + first + at, gradient, lanes);
      if (has_global_stats) return gradient * numbers[kFactor];
      return fma(gradient, numbers[kFactor], -fma(distance, numbers[kSlope], numbers[kDrift]));
    });
  }
};

}  // namespace primlib
