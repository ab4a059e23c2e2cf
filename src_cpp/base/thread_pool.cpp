#include "base/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "base/float_mode.h"
#include "base/lent_threads.h"
#include "base/placement.h"
#include "base/rehearsal.h"
#include "base/scratch.h"

namespace primlib {

// One parallel call. It lives on the caller's stack.
struct Job {
  FunctionRef<const Team&> body;
  bool needs_everyone;  // Otherwise the caller does not wait for workers that have yet to start.
  int size = 1;
  FloatMode mode = float_mode();
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
  alignas(kAlignment) std::atomic<uint64_t> arrivals = 0;  // At all barriers so far.

  void run(int rank) noexcept { run(rank, size); }

  void run(int rank, int team_size) noexcept {
    try {
      body(Team(*this, rank, team_size));
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the Python code between two primitives; a wake-up costs some 50 us.
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(1000);
// About 10 us. Longer waits offer the core to whoever else wants it.
constexpr int kPausesBetweenYields = 400;
// A thread's range is handed out in pieces, so that others can take over its end. Each piece costs
// an atomic add and the body's set-up.
constexpr double kNanosecondsPerPiece = 20'000;
constexpr double kMaxPiecesPerThread = 16;

void pause_briefly() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Returns whether `ready` came true within `patience`.
template <class Ready>
bool spin_until(const Ready& ready, Clock::duration patience = Clock::duration::max()) {
  for (Clock::time_point start;; std::this_thread::yield()) {
    for (int i = 0; i < kPausesBetweenYields; ++i) {
      if (ready()) return true;
      pause_briefly();
    }
    if (start == Clock::time_point()) start = Clock::now();
    if (Clock::now() - start > patience) return false;
  }
}

class alignas(kAlignment) Worker {
 public:
  // A new thread can queue behind its creator for milliseconds, whereas one that is woken gets an
  // idle core. So a worker starts asleep.
  explicit Worker(int rank) {
    std::thread([this, rank] { serve(rank); }).detach();
    spin_until([this] { return asleep_.load(); });
  }

  void offer(Job& job) {
    placement_.send_away(thread_, asleep_ || missed_last_offer_);
    missed_last_offer_ = false;
    job_ = &job;
    state_ = kOffered;
    if (asleep_) {
      std::lock_guard lock(mutex_);
      wake_.notify_one();
    }
  }

  void withdraw_offer() { missed_last_offer_ = state_ == kOffered && change_offer_to(kIdle); }

  void await_idle() const {
    spin_until([this] { return state_ == kIdle; });
  }

 private:
  enum State { kIdle, kOffered, kRunning };

  bool change_offer_to(State next) {
    State expected = kOffered;
    return state_.compare_exchange_strong(expected, next);
  }

  void serve(int rank) {
    thread_ = pthread_self();
    const auto offered = [this] {
      placement_.settle();
      return state_ == kOffered;
    };
    sleep();
    while (true) {
      while (!spin_until(offered, kSpinBeforeSleep)) sleep();
      if (!change_offer_to(kRunning)) continue;
      set_float_mode(job_->mode);
      job_->run(rank);
      state_.store(kIdle, std::memory_order_release);
    }
  }

  // Any wake-up ends it, so a worker that came too late for one job is spinning for the next.
  void sleep() {
    std::unique_lock lock(mutex_);
    asleep_ = true;
    placement_.settle();
    if (state_ != kOffered) wake_.wait(lock);
    asleep_ = false;
  }

  std::atomic<State> state_ = kIdle;
  std::atomic<bool> asleep_ = false;
  bool missed_last_offer_ = false;
  Job* job_ = nullptr;
  std::mutex mutex_;
  std::condition_variable wake_;
  pthread_t thread_;
  alignas(kAlignment) Placement placement_;
};

// Workers are never joined or freed: they hold no resource that outlasts the process, and a daemon
// thread may still be using them while the interpreter exits.
Worker* workers[kMaxThreads];  // By rank, from 1.
int started_threads = 1;
std::atomic<bool> pool_taken = false;  // Guards the two above.
std::atomic<int> thread_limit = 1;

// A forked child has none of its parent's threads, so it starts anew.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  started_threads = 1;
  pool_taken = false;
});

// Returns how many threads there are, up to `wanted`: the system may refuse to start more.
int start_threads(int wanted) noexcept {
  try {
    for (; started_threads < wanted; ++started_threads) {
      workers[started_threads] = new Worker(started_threads);
    }
    return wanted;
  } catch (const std::exception&) {
    return started_threads;
  }
}

void run_on_workers(Job& job, int threads) {
  job.size = start_threads(threads);
  for (int rank = 1; rank < job.size; ++rank) workers[rank]->offer(job);
  job.run(0);
  if (!job.needs_everyone) {
    for (int rank = 1; rank < job.size; ++rank) workers[rank]->withdraw_offer();
  }
  for (int rank = 1; rank < job.size; ++rank) workers[rank]->await_idle();
}

void run_job(Job& job, int threads) {
  if (threads > 1 && !pool_taken.exchange(true, std::memory_order_acquire)) {
    const auto take_part = [&](int rank, int size) { job.run(rank, size); };
    if (!LentThreads::run(threads, take_part)) run_on_workers(job, threads);
    pool_taken.store(false, std::memory_order_release);
  } else {
    job.run(0);
  }
  if (job.error) std::rethrow_exception(job.error);
}

thread_local std::vector<ParallelLoop>* rehearsal = nullptr;

void run_or_rehearse(Job& job, int threads, int64_t tasks) {
  if (!rehearsal || threads <= 1) return run_job(job, threads);
  const auto start = Clock::now();
  const int limit = thread_limit.exchange(1);  // A nested loop would find the pool busy.
  job.run(0);
  thread_limit = limit;
  if (job.error) std::rethrow_exception(job.error);
  const std::chrono::duration<double> spent = Clock::now() - start;
  rehearsal->push_back({tasks, threads, spent.count()});
}

}  // namespace

void set_rehearsal(std::vector<ParallelLoop>* loops) { rehearsal = loops; }

void set_num_threads(int count) { thread_limit = std::clamp(count, 1, kMaxThreads); }

int num_threads() { return thread_limit.load(std::memory_order_relaxed); }

void Team::barrier() const {
  if (size_ == 1) return;
  const uint64_t everyone = (job_.arrivals++ / size_ + 1) * size_;
  spin_until([&] { return job_.arrivals >= everyone || job_.failed; });
  if (job_.failed) throw std::runtime_error("another thread of the team has failed");
}

void parallel_team(int max_threads, FunctionRef<const Team&> body) {
  Job job{.body = body, .needs_everyone = true};
  const int threads = std::min(max_threads, num_threads());
  run_or_rehearse(job, threads, threads);
}

void share_tasks(int64_t tasks, double nanoseconds, FunctionRef<int64_t, int64_t> body) {
  const int threads = static_cast<int>(std::min<int64_t>(threads_for(nanoseconds), tasks));
  const auto pieces = static_cast<int>(
      std::clamp(nanoseconds / threads / kNanosecondsPerPiece, 1.0, kMaxPiecesPerThread));

  struct alignas(kAlignment) Progress {
    std::atomic<int> pieces_taken = 0;
  };
  const Scratch<Progress> progress(threads);
  std::uninitialized_default_construct_n(progress.data(), threads);

  const auto take_pieces = [=, progress = progress.data()](const Team& team) {
    if (team.size() == 1) return body(0, tasks);
    for (int turn = 0; turn < team.size(); ++turn) {
      const int owner = (team.rank() + turn) % team.size();
      const Range share = split_evenly(tasks, team.size(), owner);
      std::atomic<int>& taken = progress[owner].pieces_taken;
      for (int next; taken < pieces && (next = taken++) < pieces;) {
        const Range piece = split_evenly(share.end - share.begin, pieces, next);
        if (piece.begin < piece.end) body(share.begin + piece.begin, share.begin + piece.end);
      }
    }
  };
  Job job{.body = take_pieces, .needs_everyone = false};
  run_or_rehearse(job, threads, tasks);
}

}  // namespace primlib
