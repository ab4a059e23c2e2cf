// Keeps a worker off the core of the thread that gives it work.
//
// When the other cores are busy for a moment, as with another library's spinning threads, Linux
// queues the two on one core and takes milliseconds to part them. That is longer than most calls,
// which would get no help at all and wait for a switch at each barrier.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <mutex>

namespace primlib {

#if defined(__linux__)

// One caller at a time may use it. Any failure leaves the choice to the system.
class Placement {
 public:
  // On the caller: bars the worker from this core, if it was last seen here or may be anywhere.
  void send_away(pthread_t worker, bool is_absent) {
    const int core = sched_getcpu();
    if (core < 0 || is_barred_ || (!is_absent && core != core_)) return;
    const auto now = std::chrono::steady_clock::now();
    if (now - last_try_ < kBetweenTries) return;
    last_try_ = now;
    std::lock_guard lock(mutex_);
    if (pthread_getaffinity_np(worker, sizeof allowed_, &allowed_) != 0) return;
    cpu_set_t others = allowed_;
    CPU_CLR(core, &others);
    is_barred_ = pthread_setaffinity_np(worker, sizeof others, &others) == 0;
  }

  // On the worker, as it waits: notes its core, and lets it run wherever it could before.
  void settle() {
    if (const int core = sched_getcpu(); core != core_) core_ = core;
    if (!is_barred_) return;
    std::lock_guard lock(mutex_);
    sched_setaffinity(0, sizeof allowed_, &allowed_);
    is_barred_ = false;
  }

 private:
  // With more threads than cores, some always share one. A try takes a few microseconds.
  static constexpr auto kBetweenTries = std::chrono::microseconds(500);

  std::atomic<int> core_ = -1;
  std::atomic<bool> is_barred_ = false;
  std::chrono::steady_clock::time_point last_try_;
  std::mutex mutex_;
  cpu_set_t allowed_;
};

#else

struct Placement {
  void send_away(pthread_t, bool) {}
  void settle() {}
};

#endif

}  // namespace primlib
