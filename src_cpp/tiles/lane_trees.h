// Rows that take a lane each: their reductions share their shuffles, and their exceptions one test.
#pragma once

#include "simd/across.h"

namespace primlib {

// Lane i of the result combines the lanes of `vectors[i]`, neighbours first.
template <int kCount = kLanes, class Combine>
PRIMLIB_INLINE Vec combine_lanes_of_each(const Vec* vectors, Combine combine) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const Vec a = combine_lanes_of_each<kCount / 2>(vectors, combine);
    const Vec b = combine_lanes_of_each<kCount / 2>(vectors + kCount / 2, combine);
    return combine(shuffle(a, b, [](int lane) { return 2 * lane; }),
                   shuffle(a, b, [](int lane) { return 2 * lane + 1; }));
  }
}

// Calls `visit(lane)` on those of the first `lanes` that are false, which should be rare.
template <class Visit>
PRIMLIB_INLINE void for_each_false(Ints conditions, int lanes, Visit visit) {
  if (!any_lane(~conditions)) return;
#pragma GCC unroll 1
  for (int lane = 0; lane < lanes; ++lane) {
    if (!conditions[lane]) visit(lane);
  }
}

}  // namespace primlib
