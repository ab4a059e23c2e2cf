// Makes a sleeping thread wake on another core than its waker's.
//
// Linux often queues it behind the waker, and then takes milliseconds to part the two. That is
// longer than most calls, which would get no help at all and wait a time slice at each barrier.
#pragma once

#include <pthread.h>
#include <sched.h>

namespace primlib {

// The two calls need a lock between them. Any failure leaves the choice to the system.
class WakeElsewhere {
 public:
#if defined(__linux__)
  void before_waking(pthread_t sleeper) {
    const int core = sched_getcpu();
    if (is_narrowed_ || core < 0) return;
    if (pthread_getaffinity_np(sleeper, sizeof allowed_, &allowed_) != 0) return;
    cpu_set_t others = allowed_;
    CPU_CLR(core, &others);
    is_narrowed_ = pthread_setaffinity_np(sleeper, sizeof others, &others) == 0;
  }

  // On the woken thread, which may then run wherever it could before.
  void after_waking() {
    if (is_narrowed_) sched_setaffinity(0, sizeof allowed_, &allowed_);
    is_narrowed_ = false;
  }

 private:
  cpu_set_t allowed_;
  bool is_narrowed_ = false;
#else
  void before_waking(pthread_t) {}
  void after_waking() {}
#endif
};

}  // namespace primlib
