// Interpolation or, if kBackward, its gradient. A thread gathers one fragment of a dense result.
#include "operands.cuh"

// One axis, as in primlib/ops/resampling.py.
struct Ruler {
  Index source, result, start;
  Index stride;  // of the tensor that is read
  Divisor step, unit;

  __device__ Index end() const { return (source - 1) * unit.value; }

  __device__ Index position(Index place) const {
    const Index unbounded = place * step.value + start;
    return unbounded < 0 ? 0 : unbounded < end() ? unbounded : end();
  }

  // The first place of dst whose position is `least` or more.
  __device__ Index first_reaching(Index least) const {
    if (least <= 0 || least <= start) return 0;
    const Index place = step.quotient(least - start + step.value - 1);
    return least > end() || place > result ? result : place;
  }

  // Adds `term(offset)`, weighted, for each index that the result's `index` reads.
  template <class Term>
  __device__ void gather(Index index, real (&sums)[kWidth], Term term) const {
    Index from, to;
    if (kBackward) {
      from = first_reaching(kLinear ? (index - 1) * unit.value + 1 : index * unit.value);
      to = first_reaching((index + 1) * unit.value);
    } else {
      from = unit.quotient(position(index));
      to = from + 1 + (kLinear && position(index) > from * unit.value);
    }
    real run[kWidth] = {};
    for (Index read = from; read < to; ++read) {
      const Index gap =
          position(kBackward ? read : index) - (kBackward ? index : read) * unit.value;
      const real weight = kLinear ? real(unit.value - (gap < 0 ? -gap : gap)) / unit.value : 1;
      real terms[kWidth] = {};
      term(read * stride, terms);
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        // A gradient's sum may be long, so it joins the total in runs.
        run[lane] += weight * terms[lane];
        if (read + 1 == to || (kBackward && read % 128 == 0))
          sums[lane] += run[lane], run[lane] = 0;
      }
    }
  }
};

struct Arguments {
  Nest<5, 1> fragments;  // inner, width, height, depth and outer; the offset is in the input
  Ruler rulers[3];
};

extern "C" __global__ void __launch_bounds__(kThreads)
    resample(const Arguments arguments, const Buffers buffers) {
  const Index index = thread_index();
  if (index >= arguments.fragments.count) return;
  const auto place = arguments.fragments.locate(index);
  real results[kWidth] = {};
  arguments.rulers[0].gather(place.counters[3], results, [&](Index z, real(&plane)[kWidth]) {
    arguments.rulers[1].gather(place.counters[2], plane, [&](Index y, real(&row)[kWidth]) {
      arguments.rulers[2].gather(place.counters[1], row, [&](Index x, real(&values)[kWidth]) {
        Inputs<> given;
        given.load(buffers, {0, place.offsets.of[0] + z + y + x}, {}, 0, kWidth);
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) given.read(lane, values + lane);
      });
    });
  });
  store_output(results, buffers, {index * kWidth, 0}, {}, 0, kWidth);
}
