// Finds where each column starts among entries that are sorted by column.
#include "selection.cuh"

struct Arguments {
  Index rows, columns;
};

struct Buffers {
  const int *offsets, *sorted_columns;
  int* starts;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    selection_starts(const Arguments arguments, const Buffers buffers) {
  const Index column = thread_index(), count = buffers.offsets[arguments.rows];
  if (column > arguments.columns) return;
  buffers.starts[column] = count_below(buffers.sorted_columns, count, column);
}
