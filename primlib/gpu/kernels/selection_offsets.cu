// Finds where each row starts, from the row of each entry. Each block gives a verdict: whether the
// rows that it met are in order and in range.
#include "group.cuh"
#include "selection.cuh"

struct Arguments {
  Index rows, count;
};

struct Buffers {
  const int* row_of;
  int *offsets, *verdicts;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    selection_offsets(const Arguments arguments, const Buffers buffers) {
  const auto [rows, count] = arguments;
  for (Index row = thread_index(); row <= rows; row += thread_count()) {
    buffers.offsets[row] = count_below(buffers.row_of, count, row);
  }
  int verdict[] = {1};
  for (Index entry = thread_index(); entry < count; entry += thread_count()) {
    const int row = buffers.row_of[entry], lowest = entry > 0 ? buffers.row_of[entry - 1] : 0;
    verdict[0] &= lowest <= row && row < rows;
  }
  merge_group(verdict, [](int a, int b) { return a & b; });
  if (threadIdx.x == 0) buffers.verdicts[blockIdx.x] = verdict[0];
}
