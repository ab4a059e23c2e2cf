// What the kernels of the selective inner product have in common. The host defines kThreads.
#include "types.cuh"

// A matrix whose rows are contiguous.
struct Rows {
  Index offset, stride;

  template <class T>
  __device__ T* row(T* buffer, Index index) const {
    return buffer + offset + index * stride;
  }
};

__device__ inline Index thread_count() { return Index(gridDim.x) * kThreads; }
__device__ inline Index least(Index a, Index b) { return a < b ? a : b; }

// How many of `count` rising values are below `limit`. It stays within them even if they fall.
__device__ inline Index count_below(const int* values, Index count, Index limit) {
  Index first = 0;
  while (count > 0) {
    const Index half = count / 2;
    const bool is_below = values[first + half] < limit;
    first += is_below ? half + 1 : 0;
    count = is_below ? count - half - 1 : half;
  }
  return first;
}

template <int kLanes, class T>
__device__ inline Fragment<T, kLanes> whole_fragment(const T* first) {
  Fragment<T, kLanes> fragment;
  fragment.template load<true>(first, 1, 0, kLanes);
  return fragment;
}
