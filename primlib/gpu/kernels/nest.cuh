// The indexer for every layout: a nest of strided loops that several tensors share.
#include "types.cuh"

// Divides by a multiplication; exact for all values below 2^63.
struct Divisor {
  Index value;
  unsigned long long multiplier;
  Index shift;

  __device__ Index quotient(Index dividend) const {
    return (__umul64hi(dividend, multiplier) + dividend) >> shift;
  }

  // Several times faster, where both numbers are below 2^31.
  __device__ int quotient(int dividend) const {
    const unsigned long long product = 1ULL * unsigned(dividend) * (unsigned(multiplier >> 32) + 1);
    return (unsigned(product >> 32) + dividend) >> int(shift);
  }

  // Divides `number`, and returns the remainder.
  template <class Count>
  __device__ Count take_digit(Count& number) const {
    const Count whole = number;
    number = quotient(whole);
    return whole - number * Count(value);
  }
};

// A number for each tensor, in elements.
template <int kTensors>
struct PerTensor {
  Index of[kTensors];

  __device__ static PerTensor ones() {
    PerTensor result;
#pragma unroll
    for (Index& value : result.of) value = 1;
    return result;
  }

  __device__ PerTensor plus(Index count, const PerTensor& strides) const {
    PerTensor sum;
#pragma unroll
    for (int i = 0; i < kTensors; ++i) sum.of[i] = of[i] + count * strides.of[i];
    return sum;
  }
};

// The loops run from innermost to outermost.
template <int kLoops, int kTensors>
struct Nest {
  Index count;
  PerTensor<kTensors> origin;
  Divisor sizes[kLoops];
  PerTensor<kTensors> strides[kLoops];

  struct Place {
    Index counters[kLoops];
    PerTensor<kTensors> offsets;
  };

  __device__ Place locate(Index index) const {
    Place place;
    place.offsets = origin;
#pragma unroll
    for (int loop = 0; loop < kLoops; ++loop) {
      const Index outer = loop + 1 < kLoops ? sizes[loop].quotient(index) : 0;
      place.counters[loop] = index - outer * sizes[loop].value;
      place.offsets = place.offsets.plus(place.counters[loop], strides[loop]);
      index = outer;
    }
    return place;
  }
};

// `count`, held to the range from 0 to `limit`.
__device__ inline int at_most(Index count, int limit) {
  return count < 0 ? 0 : count < limit ? int(count) : limit;
}
