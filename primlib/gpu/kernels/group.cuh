// Merges values among the kGroup threads of a group. Thread t is in the group of column
// t % kColumns, and holds kRows values. Where a team spans several warps, shared memory needs room
// for kRows * kColumns values from each warp of the block.
#include "types.cuh"

constexpr int kTeam = kColumns * kGroup;

// Merges the values of the same column among `kLanes` neighbouring lanes.
template <int kLanes, class T, class Merge>
__device__ inline T merge_lanes(T value, Merge merge) {
#pragma unroll
  for (int distance = kColumns; distance < kLanes; distance *= 2) {
    value = merge(value, from_lane(value, distance));
  }
  return value;
}

// Gives every lane the merge of its column's `kCount` values, which `read(i)` fetches.
template <int kCount, class Read, class Merge>
__device__ inline auto merge_slots(Read read, Merge merge) {
  static_assert((kCount & (kCount - 1)) == 0);
  constexpr int kAtOnce = kCount < 32 / kColumns ? kCount : 32 / kColumns;
  const int first = threadIdx.x / kColumns % kAtOnce;
  auto value = read(first);
#pragma unroll 4
  for (int slot = kAtOnce; slot < kCount; slot += kAtOnce) value = merge(value, read(first + slot));
  return merge_lanes<kAtOnce * kColumns>(value, merge);
}

// Gives every thread of a group the merge of the group's values. The whole block must call it.
template <class T, class Merge>
__device__ inline void merge_group(T (&values)[kRows], Merge merge) {
#pragma unroll
  for (T& value : values) value = merge_lanes<(kTeam < 32 ? kTeam : 32)>(value, merge);
  if constexpr (kTeam > 32) {
    constexpr int kWarps = kTeam / 32;
    const int warp = threadIdx.x / 32, first_warp = warp / kWarps * kWarps;
    T* slots = static_cast<T*>(shared_memory()) + threadIdx.x % kColumns;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (threadIdx.x % 32 < kColumns) slots[(warp * kRows + row) * kColumns] = values[row];
    }
    __syncthreads();
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      values[row] = merge_slots<kWarps>(
          [&](int other) { return slots[((first_warp + other) * kRows + row) * kColumns]; }, merge);
    }
    __syncthreads();
  }
}
