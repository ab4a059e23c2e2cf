// Checks a selection, and finds the row of each entry. Each block gives a verdict: the number of
// entries, or -1 if it met a fault.
#include "group.cuh"
#include "selection.cuh"

struct Arguments {
  Index rows, columns, capacity;
};

struct Buffers {
  const int *offsets, *indices;
  int *row_of, *verdicts;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    selection_check(const Arguments arguments, const Buffers buffers) {
  const auto [rows, columns, capacity] = arguments;
  const int count = buffers.offsets[rows];
  bool is_valid = buffers.offsets[0] == 0 && count <= capacity;
  for (Index row = thread_index(); row < rows; row += thread_count()) {
    is_valid &= buffers.offsets[row] <= buffers.offsets[row + 1];
  }
  for (Index entry = thread_index(); entry < least(count, capacity); entry += thread_count()) {
    is_valid &= buffers.indices[entry] >= 0 && buffers.indices[entry] < columns;
    buffers.row_of[entry] = count_below(buffers.offsets + 1, rows, entry + 1);
  }
  int verdict[] = {is_valid ? count : -1};
  merge_group(verdict, [](int a, int b) { return a < b ? a : b; });
  if (threadIdx.x == 0) buffers.verdicts[blockIdx.x] = verdict[0];
}
