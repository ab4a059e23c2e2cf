#include "base/lent_threads.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "base/float_mode.h"
#include "base/placement.h"

namespace primlib {
namespace {

thread_local const OpenMp* lender = nullptr;

bool is_forked = false;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

int present_core() {
#if defined(__linux__)
  return sched_getcpu();
#else
  return -1;
#endif
}

struct Region {
  const OpenMp& runtime;
  int most;
  FunctionRef<int, int> body;
  FloatMode mode = float_mode();
  int caller_core = present_core();
  std::atomic<int> started = 0;
};

// OpenMP's threads spin without yielding, so two on one core would each wait out a whole time slice
// at every call. The caller therefore yields until all have started, and they leave its core.
void take_part(void* data) {
  Region& region = *static_cast<Region*>(data);
  const int rank = region.runtime.rank(), team_size = region.runtime.team_size();
  if (rank > 0 && present_core() == region.caller_core) {
    thread_local Placement placement;
    placement.send_away(pthread_self(), true);
    placement.settle();
  }
  ++region.started;
  if (const int size = std::min(region.most, team_size); rank < size) {
    const FloatMode own = float_mode();
    set_float_mode(region.mode);
    region.body(rank, size);
    set_float_mode(own);
  }
  while (rank == 0 && region.started < team_size) std::this_thread::yield();
}

}  // namespace

LentThreads::LentThreads(const OpenMp* runtime) : outer_(std::exchange(lender, runtime)) {}

LentThreads::~LentThreads() { lender = outer_; }

bool LentThreads::run(int most, FunctionRef<int, int> body) {
  if (!lender || is_forked || lender->max_threads() == 1) return false;
  Region region{*lender, most, body};
  // The whole team starts, since GCC's runtime would end the threads that a smaller one left out.
  lender->parallel(take_part, &region, 0, 0);
  return true;
}

}  // namespace primlib
