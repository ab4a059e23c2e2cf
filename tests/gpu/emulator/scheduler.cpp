// Runs a CUDA grid on the host, with a fiber for each thread.
//
// A warp runs as far as it can before the next one starts, and the order flips from block to block
// and from launch to launch, so a missing barrier shows. Shared memory starts as NaN.
#include "scheduler.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstddef>
#include <vector>

Dim threadIdx, blockIdx, blockDim, gridDim;

namespace {

using Entry = void (*)(const void*, const void*);

constexpr size_t kStackBytes = 64 << 10, kMostFibers = 8192, kMargin = 4096;

struct Barrier {
  unsigned arrived = 0, generation = 0;
};

struct Warp {
  Barrier barrier;
  unsigned words[2][32];
};

struct Fiber {
  ucontext_t context;
  const Barrier* awaited = nullptr;
  unsigned generation = 0;
  bool is_done = false;
};

// The blocks that run together.
struct Gang {
  Entry entry;
  const void *arguments, *buffers;
  std::vector<Fiber> fibers;
  std::vector<Warp> warps;
  std::vector<Barrier> block_barriers;
  std::vector<std::vector<unsigned char>> shared;
  Barrier barrier, posts;
  size_t current = 0;
  ucontext_t scheduler;
} gang;

void wait_at(Barrier& barrier, size_t count) {
  if (++barrier.arrived == count) {
    barrier = {0, barrier.generation + 1};
  } else {
    Fiber& fiber = gang.fibers[gang.current];
    fiber.awaited = &barrier;
    fiber.generation = barrier.generation;
    swapcontext(&fiber.context, &gang.scheduler);
  }
}

void fiber_main() {
  gang.entry(gang.arguments, gang.buffers);
  gang.fibers[gang.current].is_done = true;
}

bool resume(size_t index, unsigned first_block) {
  Fiber& fiber = gang.fibers[index];
  if (fiber.is_done || (fiber.awaited && fiber.awaited->generation == fiber.generation)) {
    return false;
  }
  gang.current = index;
  threadIdx.x = index % blockDim.x;
  blockIdx.x = first_block + index / blockDim.x;
  swapcontext(&gang.scheduler, &fiber.context);
  return true;
}

void start_fibers() {
  static char* const stacks =
      static_cast<char*>(mmap(nullptr, kStackBytes * kMostFibers, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  for (size_t i = 0; i < gang.fibers.size(); ++i) {
    Fiber& fiber = gang.fibers[i];
    fiber.awaited = nullptr;
    fiber.is_done = false;
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = stacks + i * kStackBytes;
    fiber.context.uc_stack.ss_size = kStackBytes;
    fiber.context.uc_link = &gang.scheduler;
    makecontext(&fiber.context, fiber_main, 0);
  }
}

bool run_to_the_end(unsigned first_block, bool backwards) {
  const auto ordered = [=](size_t i, size_t count) { return backwards ? count - 1 - i : i; };
  for (bool any_moved = true; any_moved;) {
    any_moved = false;
    for (size_t i = 0; i < gang.warps.size(); ++i) {
      const size_t first = ordered(i, gang.warps.size()) * 32;
      for (bool moved = true; moved; any_moved |= moved) {
        moved = false;
        for (size_t lane = 0; lane < 32; ++lane) {
          moved |= resume(first + ordered(lane, 32), first_block);
        }
      }
    }
  }
  return std::all_of(gang.fibers.begin(), gang.fibers.end(), [](auto& f) { return f.is_done; });
}

}  // namespace

void __syncthreads() { wait_at(gang.block_barriers[rank_in_gang()], blockDim.x); }
void sync_gang() { wait_at(gang.barrier, gang.fibers.size()); }
void announce_post() { gang.posts = {0, gang.posts.generation + 1}; }
void await_post() { wait_at(gang.posts, 0); }
void* shared_memory_of(int rank) { return gang.shared[rank].data(); }
int rank_in_gang() { return gang.current / blockDim.x; }

unsigned exchange_in_warp(unsigned word, int lane) {
  Warp& warp = gang.warps[gang.current / 32];
  unsigned* words = warp.words[warp.barrier.generation % 2];
  words[gang.current % 32] = word;
  wait_at(warp.barrier, 32);
  return words[lane % 32];
}

// Returns what went wrong, or null.
extern "C" const char* launch(Entry entry, const void* arguments, const void* buffers,
                              unsigned blocks, unsigned threads, unsigned gang_blocks,
                              size_t shared_bytes) {
  static unsigned turn = 0;
  if (blocks == 0 || blocks % gang_blocks || threads % 32 || threads > 1024 ||
      gang_blocks * threads > kMostFibers) {
    return "the geometry is not valid";
  }
  gridDim.x = blocks;
  blockDim.x = threads;
  gang.entry = entry;
  gang.arguments = arguments;
  gang.buffers = buffers;
  gang.fibers.resize(gang_blocks * threads);
  ++turn;
  for (unsigned first = 0; first < blocks; first += gang_blocks) {
    gang.barrier = {};
    gang.warps.assign(gang.fibers.size() / 32, {});
    gang.block_barriers.assign(gang_blocks, {});
    gang.shared.assign(gang_blocks, std::vector<unsigned char>(shared_bytes + kMargin, 0xff));
    start_fibers();
    if (!run_to_the_end(first, (turn + first / gang_blocks) % 2)) {
      return "some threads wait at a barrier, shuffle or post that others never reach";
    }
    for (const auto& bytes : gang.shared) {
      if (std::count(bytes.end() - kMargin, bytes.end(), 0xff) != kMargin) {
        return "a block wrote past its shared memory";
      }
    }
  }
  return nullptr;
}
