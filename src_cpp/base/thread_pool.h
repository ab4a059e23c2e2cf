// The process's one thread pool. OpenMP is no option: it hangs after fork.
//
// The caller works too. Workers start at first need, spin briefly between jobs and then sleep. A
// caller that finds the pool busy, as a nested loop does, runs alone. Workers take on the caller's
// floating-point mode, and the first exception that any thread throws is rethrown to the caller.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/function_ref.h"

namespace primlib {

inline constexpr int kMaxThreads = 1024;

// Counts the caller. Loops that are already running keep the threads that they have.
void set_num_threads(int count);
int num_threads();

// The least work that pays for one more thread: about twice the cost of a dispatch.
inline constexpr double kNanosecondsPerThread = 1500;

// How many threads to spend on work that would take one thread roughly this long.
inline int threads_for(double nanoseconds) {
  if (nanoseconds < 2 * kNanosecondsPerThread) return 1;
  return static_cast<int>(std::min<double>(num_threads(), nanoseconds / kNanosecondsPerThread));
}

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// The `part`-th of `parts` consecutive ranges that cover [0, count) and differ by at most one.
inline Range split_evenly(int64_t count, int64_t parts, int64_t part) {
  const int64_t size = count / parts, longer = count % parts;
  const int64_t begin = part * size + std::min(part, longer);
  return {begin, begin + size + (part < longer)};
}

struct Job;

// One thread's view of a group of threads that run at the same time. The caller has rank 0.
class Team {
 public:
  Team(Job& job, int rank, int size) : job_(job), rank_(rank), size_(size) {}

  int rank() const { return rank_; }
  int size() const { return size_; }
  Range share(int64_t count) const { return split_evenly(count, size_, rank_); }

  // Returns once every member has called it, with their writes visible. If a member has thrown,
  // it unwinds the others instead.
  void barrier() const;

 private:
  Job& job_;
  int rank_, size_;
};

// Calls `body(team)` once on each of at most `max_threads` threads. The team may be smaller than
// was asked for, down to the caller alone, so `body` must share out work by `team.size()`.
void parallel_team(int max_threads, FunctionRef<const Team&> body);

void share_tasks(int64_t tasks, double nanoseconds, FunctionRef<int64_t, int64_t> body);

// Calls `body(begin, end)` on disjoint, non-empty ranges that cover [0, tasks). `task_nanoseconds`
// is a rough cost of one task, which keeps small problems on the caller. A thread starts on the
// same range at every call, where its cache is warm, then takes over from threads that are late.
template <class Body>
void parallel_for(int64_t tasks, double task_nanoseconds, const Body& body) {
  const double nanoseconds = tasks * task_nanoseconds;
  if (tasks > 1 && threads_for(nanoseconds) > 1) {
    share_tasks(tasks, nanoseconds, body);
  } else if (tasks > 0) {
    body(int64_t{0}, tasks);
  }
}

}  // namespace primlib
