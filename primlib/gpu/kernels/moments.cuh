// The mean and variance of many values, from one reading of them, with no cancellation.
//
// A thread sums a few dozen values, and their squares, as distances from a pivot that lies among
// them. It then restates the sums in f64 about an origin that all threads share, so they simply
// add.
#include "types.cuh"

struct Totals {
  double first = 0, second = 0;

  __device__ static Totals merge(Totals a, Totals b) {
    return {a.first + b.first, a.second + b.second};
  }

  // Both take one over the number of values.
  __device__ double mean(double origin, double share) const { return origin + first * share; }
  __device__ double variance(double share) const {
    const double result = (second - first * first * share) * share;
    return result < 0 ? 0 : result;
  }
};

// A pivot or an origin. An infinite one would turn an infinite mean into NaN.
__device__ inline real finite_or_zero(real value) { return value - value == 0 ? value : 0; }

// Values so large that their squares would overflow are summed times this.
constexpr real kShrinkOfSums = sizeof(real) == 4 ? 0x1p-80 : 1;

struct PivotedSums {
  real pivot = 0, first = 0, second = 0;

  __device__ void add(real value, bool is_held) {
    const real distance = is_held ? value - pivot : 0;
    first += distance;
    second += distance * distance;
  }

  // `growth` undoes a shrink of the values.
  __device__ Totals about(real origin, int count, double growth) const {
    const double shift = pivot * growth - origin, sum = first * growth;
    return {sum + count * shift, second * growth * growth + shift * (2 * sum + count * shift)};
  }
};

// Standard values are (x / 2 - mean / 2) * twice_the_factor, in which nothing overflows.
__device__ inline real twice_the_factor(double variance, real epsilon) {
  if (sizeof(real) == 8 || variance < 1e38) return 2 / sqrt(real(variance) + epsilon);
  return real(0x1p-64) / sqrt(real(variance * 0x1p-130));
}
