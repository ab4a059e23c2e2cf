// Sums along contiguous values that do not drift, however many there are.
#pragma once

#include <algorithm>

#include "base/thread_pool.h"
#include "simd/vec.h"

namespace primlib {

// The most terms that a sum in f32 takes before it joins a total in f64.
constexpr int64_t kLongestRun = 128;

// The first `lanes` values, and zeros after them.
template <class T>
PRIMLIB_INLINE Vec load_lanes(const T* from, int lanes) {
  return lanes == kLanes ? load(from) : load_first(from, lanes);
}

template <class T>
PRIMLIB_INLINE void store_lanes(T* to, Vec v, int lanes) {
  lanes == kLanes ? store(to, v) : store_first(to, v, lanes);
}

// Calls `function(at, lanes)` on each vector's worth of [0, count). Only the last has fewer lanes.
template <class Function>
PRIMLIB_INLINE void for_each_vector(int64_t count, Function function) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) function(at, kLanes);
  if (at < count) function(at, static_cast<int>(count & (kLanes - 1)));
}

// The sum of all lanes of `term(at, lanes)` over those vectors. Its other lanes must be zero.
template <class Term>
PRIMLIB_INLINE double long_sum(int64_t count, Term term) {
  constexpr int kChains = 4, kStep = kChains * kLanes;
  double total = 0;
  int64_t at = 0;
  while (true) {
    const int64_t end = std::min(count, at + kLongestRun * kStep);
    Vec sum{};
    if (at + kStep <= end) {
      Vec sums[kChains] = {};
      for (; at + kStep <= end; at += kStep) {
        unrolled<kChains>([&](int chain) { sums[chain] += term(at + chain * kLanes, kLanes); });
      }
      sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    for_each_vector(end - at, [&](int64_t more, int lanes) { sum += term(at + more, lanes); });
    if (at = end; end == count) return total + sum_of_lanes(sum);
    total += sum_of_lanes(sum);
  }
}

// The sum of `term(i)`, in runs so that it does not drift.
template <class Term>
PRIMLIB_INLINE auto sum_over(Range range, Term term) {
  decltype(term(0)) total{};
  for (int64_t start = range.begin; start < range.end; start += kLongestRun) {
    auto run = term(start);
    for (int64_t i = start + 1; i < std::min(range.end, start + kLongestRun); ++i) run += term(i);
    total += run;
  }
  return total;
}

}  // namespace primlib
