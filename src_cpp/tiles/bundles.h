// Sums and maxima across lanes. Those of four vectors, a bundle, share their shuffles.
#pragma once

#include "simd/vec.h"

namespace primlib {

constexpr int kBundle = 4;

struct SumReduction {
  static constexpr float kIdentity = 0;
  static Vec combine(Vec total, Vec v) { return total + v; }
};

// Skips NaN, and gives the lowest float in place of -inf.
struct MaxReduction {
  static constexpr float kIdentity = std::numeric_limits<float>::lowest();
  static Vec combine(Vec total, Vec v) { return max(v, total); }
};

// Lane i of the result is the reduction of all lanes of totals[i % kBundle].
template <class Reduction>
PRIMLIB_INLINE Vec reduce_each(const Vec (&totals)[kBundle]) {
  const auto fold = [](Vec a, Vec b) {
    return Reduction::combine(even_lanes(a, b), odd_lanes(a, b));
  };
  Vec v = fold(fold(totals[0], totals[1]), fold(totals[2], totals[3]));
  if constexpr (kLanes > 8) v = Reduction::combine(v, swap_lanes<8>(v));
  if constexpr (kLanes > 4) v = Reduction::combine(v, swap_lanes<4>(v));
  return v;
}

}  // namespace primlib
