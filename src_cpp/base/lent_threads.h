// Another library's OpenMP threads, used in place of the pool's own workers.
//
// Both kinds spin between jobs. Where calls of PyTorch and of primlib alternate, two pools would
// each find the cores taken by the other, so such calls share one.
#pragma once

#include "base/function_ref.h"

namespace primlib {

// Entry points that the runtimes of GCC, LLVM and Intel all have.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*max_threads)();
  int (*team_size)();
  int (*rank)();
};

// While it lives, the parallel loops of this thread run on `runtime`, unless that is null.
class LentThreads {
 public:
  explicit LentThreads(const OpenMp* runtime);
  LentThreads(const LentThreads&) = delete;
  ~LentThreads();

  // Calls `body(rank, size)` on each of at most `most` threads. False, with nothing run, if none
  // are lent, or in a forked child, where OpenMP would hang.
  static bool run(int most, FunctionRef<int, int> body);

 private:
  const OpenMp* outer_;
};

}  // namespace primlib
