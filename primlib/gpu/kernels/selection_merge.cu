// One pass of a stable sort of the entries by column: merges each kWays sorted runs into one.
// A thread finds the place of its own entry by a binary search of every run.
#include "selection.cuh"

struct Arguments {
  Index rows;
  Index run;  // a power of two; at 1 the entries are in their own order, and are not read
};

struct Buffers {
  const int *offsets, *columns, *entries;
  int *merged_columns, *merged_entries;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    selection_merge(const Arguments arguments, const Buffers buffers) {
  const Index count = buffers.offsets[arguments.rows], run = arguments.run, mine = thread_index();
  if (mine >= count) return;
  const Index first = mine & -(run * kWays);
  const int column = buffers.columns[mine];
  // The searches advance together, so that their loads overlap.
  unsigned before[kWays] = {};
  for (Index step = run; step > 0; step /= 2) {
#pragma unroll
    for (int way = 0; way < kWays; ++way) {
      const Index reach = before[way] + step, other = first + way * run + reach - 1;
      const bool exists = reach <= run && other < count;
      const int theirs = buffers.columns[exists ? other : mine];
      if (exists && theirs < column + (other < mine)) before[way] = reach;
    }
  }
  Index place = first;
#pragma unroll
  for (int way = 0; way < kWays; ++way) place += before[way];
  buffers.merged_columns[place] = column;
  buffers.merged_entries[place] = run == 1 ? mine : buffers.entries[mine];
}
