// Interpolation along a row of pixels that are narrower than a vector. Where each vector of results
// reads within two vectors of the row, as in any enlargement, shuffles pick its taps.
#pragma once

#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "simd/lookup.h"
#include "tiles/long_sum.h"

namespace primlib {

// Where a place of dst lies in src. A single tap stands twice, so that no weight is 0.
struct Taps {
  int32_t first, last;
  float first_weight, last_weight;
};

class RowInterpolation {
 public:
  RowInterpolation() = default;

  // A row of `pixels` becomes one pixel for each of `taps`. Each has `inner` values.
  RowInterpolation(std::span<const Taps> taps, int64_t pixels, int64_t inner)
      : given_(pixels * inner), length_(taps.size() * inner), steps_(divide_up(length_, kLanes)) {
    for (int64_t at = 0; Step& step : steps_) {
      const int64_t latest = std::max<int64_t>(given_ - 2 * kLanes, 0);
      int64_t start = latest;
      for (int lane = 0; lane < kLanes; ++lane, ++at) {
        const int64_t place = std::min(at, length_ - 1);
        const Taps& own = taps[place / inner];
        step.firsts[lane] = own.first * inner + place % inner;
        step.lasts[lane] = own.last * inner + place % inner;
        step.first_weights[lane] = own.first_weight;
        step.last_weights[lane] = own.last_weight;
        start = std::min<int64_t>(start, step.firsts[lane]);
      }
      step.start = start;
      step.firsts -= step.start, step.lasts -= step.start;
      if (sum_of_lanes(to_floats(step.lasts >= 2 * kLanes)) != 0) {
        steps_ = {};
        return;
      }
    }
  }

  // False if some vector reads too far apart.
  explicit operator bool() const { return !steps_.empty(); }

  void run(const float* row, bool is_linear, float* to) const {
    if (given_ >= 2 * kLanes) {
      return run(is_linear, to,
                 [=](int32_t start, int half) { return load(row + start + half * kLanes); });
    }
    const Vec low = load_lanes(row, std::min<int>(given_, kLanes));
    const Vec high = given_ > kLanes ? load_first(row + kLanes, given_ - kLanes) : Vec{};
    run(is_linear, to, [=](int32_t, int half) { return half ? high : low; });
  }

 private:
  struct Step {
    Ints firsts, lasts;  // From `start` on.
    Vec first_weights, last_weights;
    int32_t start;
  };

  template <class Read>
  PRIMLIB_INLINE void run(bool is_linear, float* to, Read read) const {
    const Step* step = steps_.data();
    for_each_vector(length_, [&](int64_t at, int lanes) {
      const Vec low = read(step->start, 0), high = read(step->start, 1);
      Vec result = look_up(low, high, step->firsts);
      if (is_linear) {
        result =
            fma(result, step->first_weights, look_up(low, high, step->lasts) * step->last_weights);
      }
      store_lanes(to + at, result, lanes);
      ++step;
    });
  }

  int64_t given_ = 0, length_ = 0;
  std::vector<Step> steps_;
};

}  // namespace primlib
