// A parallel loop that starts on the data that the previous one has left in each core's cache.
//
// Walking from the start every time, a loop over a little more than the second-level cache evicts
// each line just before the next loop wants it. So a thread begins a cache's worth before the place
// where it last ended, goes on to the end of its share, and wraps round. Places are fractions of a
// share, so they carry over from the primitive that writes a tensor to the one that reads it.
#pragma once

#include "base/thread_pool.h"

namespace primlib {

void relay_tasks(int64_t tasks, double task_nanoseconds, double task_bytes,
                 FunctionRef<int64_t, int64_t> body);

// As `parallel_for`, for tasks that each read and write about `task_bytes`, in the tensors' order.
template <class Body>
void parallel_relay(int64_t tasks, double task_nanoseconds, double task_bytes, const Body& body) {
  constexpr double kInAnyCache = 256 << 10;
  tasks* task_bytes <= kInAnyCache ? parallel_for(tasks, task_nanoseconds, body)
                                   : relay_tasks(tasks, task_nanoseconds, task_bytes, body);
}

}  // namespace primlib
