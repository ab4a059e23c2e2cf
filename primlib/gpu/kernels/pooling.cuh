// The geometry of pooling, on dense tensors of planes x spatial axes x inner values.
//
// The host defines the types real, Read, Written, TapNumber and Count, which holds every index; and
// kAxes, kWidth (the lanes of a fragment), kThreads, kIsMax and kBatch, the taps loaded at a time.
// If kKernel is not 0, every axis has that kernel, kStride and no dilation, so that loops unroll.
#include "nest.cuh"

struct Axis {
  Divisor source, result, kernel, stride, dilation;
  Divisor reach;  // the most windows that span one place
  Index before;
  Index counted_begin, counted_end;  // the places that an average counts

  __device__ Count taps() const { return kKernel ? kKernel : Count(kernel.value); }
  __device__ Count spacing() const { return kKernel ? 1 : Count(dilation.value); }
  __device__ Count in_taps(Count span) const { return kKernel ? span : dilation.quotient(span); }

  __device__ Count start_of(Count window) const {
    return window * (kKernel ? kStride : Count(stride.value)) - Count(before);
  }

  // This axis's factor of an average's divisor.
  __device__ Count counted(Count window) const {
    const auto taps_before = [&](Index place) {
      const Count distance = Count(place) - start_of(window);
      const Count count = distance > 0 ? in_taps(distance - 1) + 1 : 0;
      return count < taps() ? count : taps();
    };
    const Count count = taps_before(counted_end) - taps_before(counted_begin);
    return count > 1 ? count : 1;
  }
};

struct Arguments {
  Index fragments;   // of the tensor that is written
  Index visits;      // the taps of a window, or the windows that may span a place
  Divisor inner;     // in fragments
  Axis axes[kAxes];  // from innermost to outermost
};

struct Buffers {
  Written* written;
  const Read* read;
  TapNumber* workspace;
};

// `Divisor::take_digit`, by a divisor that may be known to the compiler.
template <int kKnown>
__device__ inline Count take_digit(Count& number, const Divisor& divisor, bool is_last) {
  const Count whole = number;
  if (is_last) return whole;
  if constexpr (kKnown == 0) {
    return divisor.take_digit(number);
  } else {
    number /= kKnown;
    return whole % kKnown;
  }
}

template <class T>
__device__ inline Fragment<T, kWidth> fragment_at(const T* tensor, Count index) {
  Fragment<T, kWidth> fragment;
  fragment.template load<true>(tensor + index * kWidth, 1, 0, kWidth);
  return fragment;
}

template <class T, class Value>
__device__ inline void store_at(T* tensor, Count index, const Value (&values)[kWidth]) {
  Fragment<T, kWidth> fragment;
  fragment.assign(values);
  fragment.template store<true>(tensor + index * kWidth, 1, 0, kWidth);
}
