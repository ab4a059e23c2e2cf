#include "base/relay.h"

#include <cmath>

#include "base/cpu_info.h"

namespace primlib {
namespace {

// The part of the second-level cache that a loop leaves filled with its own data (Zen 5).
constexpr double kWarmPart = 0.625;

thread_local double last_end = 0;

}  // namespace

void relay_tasks(int64_t tasks, double task_nanoseconds, double task_bytes,
                 FunctionRef<int64_t, int64_t> body) {
  const int64_t threads = std::min<int64_t>(threads_for(tasks * task_nanoseconds), tasks);
  const double share_tasks = double(tasks) / threads;
  const double warm_tasks = std::round(kWarmPart * cache_sizes().l2 / task_bytes);
  // The costs of an empty tensor may be NaN, which must never reach `last_end`.
  if (!(warm_tasks < share_tasks)) return parallel_for(tasks, task_nanoseconds, body);

  const double start = last_end = std::fmod(last_end + 1 - warm_tasks / share_tasks, 1);
  parallel_for(tasks, task_nanoseconds, [&](int64_t begin, int64_t end) {
    for (int64_t owner = 0; begin < end; ++owner) {
      const Range share = split_evenly(tasks, threads, owner);
      const int64_t offset = std::llround(start * share.size());
      while (begin < std::min(end, share.end)) {
        const int64_t first = share.begin + (begin - share.begin + offset) % share.size();
        const int64_t count = std::min({end - begin, share.end - begin, share.end - first});
        body(first, first + count);
        begin += count;
      }
    }
  });
}

}  // namespace primlib
