// What the normalisations sum and write for each element, in the forms that ChannelGroup takes.
#pragma once

#include "tiles/moments.h"
#include "tiles/outlet.h"

namespace primlib {

// The tensor that a formula writes, and whether it outgrows the caches.
template <class T>
struct Output {
  T* data;
  bool streams;
  int64_t lead;  // From an element to one that will be read next, from memory.
};

template <class T>
struct Normalise : Output<T> {
  enum { kMean, kFactor, kShift, kNumbers };

  const T *src, *addend;
  uint8_t* mask;
  float floor;
  float shrink;  // See `measure_sets`. The means are times that.

  template <class Numbers>
  PRIMLIB_INLINE void segment(Outlet& outlet, int64_t first, int64_t count,
                              Numbers numbers_at) const {
    const auto affine = [&](int64_t at, int lanes) {
      const auto& numbers = numbers_at(at);
      const Vec distance = fma(load_lanes(src + first + at, lanes), splat(shrink), -numbers[kMean]);
      return fma(distance, numbers[kFactor], numbers[kShift]);
    };
    const T* const upcoming = src + first + this->lead;
    if (!addend && !mask) {
      return outlet.fill(
          this->data + first, count,
          [&](int64_t at, int lanes) { return max(splat(floor), affine(at, lanes)); }, upcoming);
    }
    outlet.fill(
        this->data + first, count,
        [&](int64_t at, int lanes) {
          Vec y = affine(at, lanes);
          if (addend) y += load_lanes(addend + first + at, lanes);
          if (mask) store_lanes(mask + first + at, y <= 0.0f ? Vec{} : splat(1), lanes);
          return max(splat(floor), y);
        },
        upcoming);
  }
};

// The terms of the forward sums.
template <class T>
struct Distances {
  const T* src;
  float shrink;

  PRIMLIB_INLINE void fetch_ahead_of(int64_t at) const { fetch_ahead(src + at); }

  PRIMLIB_INLINE Terms operator()(int64_t at, int lanes, Vec pivot) const {
    const Vec distance = fma(load_lanes(src + at, lanes), splat(shrink), -pivot);
    return {distance, distance};
  }
};

// The terms of the backward sums: diff_dst where the ReLU let the value by, and src - mean.
template <class T>
struct Gradients {
  const T *src, *diff_dst;
  const uint8_t* mask;

  PRIMLIB_INLINE void fetch_ahead_of(int64_t at) const {
    fetch_ahead(src + at);
    fetch_ahead(diff_dst + at);
  }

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
  PRIMLIB_INLINE void segment(Outlet& outlet, int64_t first, int64_t count,
                              Numbers numbers_at) const {
    const int64_t upcoming = first + this->lead;
    outlet.fill(
        this->data + first, count,
        [&](int64_t at, int lanes) {
          const auto& numbers = numbers_at(at);
          const auto [gradient, distance] = gradients(first + at, lanes, numbers[kMean]);
          if (diff_addend) store_lanes(diff_addend + first + at, gradient, lanes);
          if (has_global_stats) return gradient * numbers[kFactor];
          return fma(gradient, numbers[kFactor], -fma(distance, numbers[kSlope], numbers[kDrift]));
        },
        gradients.src + upcoming, gradients.diff_dst + upcoming);
  }
};

}  // namespace primlib
