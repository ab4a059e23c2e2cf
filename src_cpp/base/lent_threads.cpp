#include "base/lent_threads.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/float_mode.h"

namespace primlib {
namespace {

thread_local const OpenMp* lender = nullptr;

bool is_forked = false;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

struct Region {
  const OpenMp& runtime;
  int most;
  FunctionRef<int, int> body;
  FloatMode mode = float_mode();
};

void take_part(void* data) {
  const Region& region = *static_cast<Region*>(data);
  const int rank = region.runtime.rank(), size = std::min(region.most, region.runtime.team_size());
  if (rank >= size) return;
  const FloatMode own = float_mode();
  set_float_mode(region.mode);
  region.body(rank, size);
  set_float_mode(own);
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
