// A thread gathers one fragment of diff_src from the windows that hold it, and sums in Total.
#include "pooling.cuh"

constexpr int kReach = kKernel ? (kKernel + kStride - 1) / kStride : 0;

extern "C" __global__ void __launch_bounds__(kThreads)
    pooling_backward(const Arguments arguments, const Buffers buffers) {
  const Count index = Count(blockIdx.x) * kThreads + threadIdx.x;
  if (index >= Count(arguments.fragments)) return;

  Count plane = index, places[kAxes], last_windows[kAxes], strides[kAxes];
  Count origin = take_digit<kIsPlanar>(plane, arguments.inner, false);
  Count stride = kIsPlanar ? 1 : Count(arguments.inner.value);
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = arguments.axes[i];
    const Count windows = axis.result.value;
    places[i] = axis.source.take_digit(plane);
    const Count padded = places[i] + Count(axis.before);
    const Count last = padded < 0 ? -1 : kKernel ? padded / kStride : axis.stride.quotient(padded);
    last_windows[i] = last < windows ? last : windows - 1;
    strides[i] = stride;
    stride *= windows;
  }
  origin += plane * stride;

  Total sums[kWidth] = {};
  const Count visits = kKernel ? kBatch : Count(arguments.visits);
#pragma unroll kBatch
  for (Count visit = 0; visit < visits; ++visit) {
    Count rest = visit, at = origin, number = 0, taps = 1;
    bool is_inside = true;
    real divisor = 1;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const Axis& axis = arguments.axes[i];
      const Count window = last_windows[i] - take_digit<kReach>(rest, axis.reach, i + 1 == kAxes);
      const Count distance = window < 0 ? 0 : places[i] - axis.start_of(window);
      const Count tap = axis.in_taps(distance);
      is_inside &= (window >= 0) & (tap < axis.taps()) & (tap * axis.spacing() == distance);
      at += (window < 0 ? 0 : window) * strides[i];
      if (kIsMax) number += is_inside ? tap * taps : 0;
      if (!kIsMax) divisor *= axis.counted(window < 0 ? 0 : window);
      taps *= axis.taps();
    }
    const auto gradient = fragment_at(buffers.read, at);
    Fragment<TapNumber, kWidth> maxima = {};
    if constexpr (kIsMax) maxima = fragment_at(buffers.workspace, at);
    const real share = kIsMax ? 1 : kSame<real, float> ? __fdividef(1, divisor) : 1 / divisor;
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const bool receives = is_inside & (!kIsMax || maxima.get(lane) == number);
      sums[lane] += receives ? convert<real>(gradient.get(lane)) * share : 0;
    }
  }
  store_at(buffers.written, index, sums);
}
