// Stages whose formula holds a power, with a loop of its own for each of the usual exponents: the
// general case takes twenty times as long as a product.
#pragma once

#include "simd/math.h"
#include "tiles/stages/stage_loop.h"

namespace primlib {

using Power = Vec (*)(Vec x, float exponent);

inline Vec first_power(Vec x, float) { return x; }
inline Vec second_power(Vec x, float) { return x * x; }
inline Vec third_power(Vec x, float) { return x * x * x; }
inline Vec reciprocal(Vec x, float) { return 1.0f / x; }
inline Vec reciprocal_square(Vec x, float) { return second_power(1.0f / x, 0); }
inline Vec any_power(Vec x, float exponent) { return pow(x, exponent); }

// Unlike sqrt, pow gives 0 for -0 and infinity for -infinity.
inline Vec root(Vec x, float) { return x == -kInfinity ? -x : abs(sqrt(x)); }
inline Vec reciprocal_root(Vec x, float) { return 1.0f / root(x, 0); }

// `Formula<power>::apply` is the formula.
template <template <Power> class Formula>
void power_stage(const StageBlock& block, float exponent) {
  if (exponent == 1) return stage<Formula<first_power>::apply>(block);
  if (exponent == 2) return stage<Formula<second_power>::apply>(block);
  if (exponent == 3) return stage<Formula<third_power>::apply>(block);
  if (exponent == -1) return stage<Formula<reciprocal>::apply>(block);
  if (exponent == -2) return stage<Formula<reciprocal_square>::apply>(block);
  if (exponent == 0.5f) return stage<Formula<root>::apply>(block);
  if (exponent == -0.5f) return stage<Formula<reciprocal_root>::apply>(block);
  stage<Formula<any_power>::apply>(block);
}

}  // namespace primlib
