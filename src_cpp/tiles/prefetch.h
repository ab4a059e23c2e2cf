// Fetching the operands of the next block while this one is computed.
//
// A burst of prefetches stalls the core as a burst of loads would, so the tiles issue them one at
// a time from their inner loops, at the pace that ends together with the block.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "simd/vec.h"

namespace primlib {

constexpr int64_t kLineBytes = 64;

// `count` runs of contiguous memory, `stride` bytes apart. Only a hint: it need not be readable.
struct Upcoming {
  const void* data = nullptr;
  int64_t count = 0, bytes = 0, stride = 0;
};

// Cuts upcoming memory into equal parts, one for each of a series of blocks.
class Instalments {
 public:
  Instalments() = default;
  Instalments(const Upcoming& whole, int64_t parts) : next_(whole) {
    if (whole.count == 1 || whole.stride == whole.bytes) {
      const int64_t bytes = divide_up(whole.count * whole.bytes, parts);
      next_ = {whole.data, 1, bytes, bytes};
      runs_left_ = bytes ? parts : 0;
    } else {
      next_.count = divide_up(whole.count, parts);
      runs_left_ = whole.count;
    }
  }

  Upcoming next() {
    Upcoming part = next_;
    part.count = std::min(part.count, runs_left_);
    runs_left_ -= part.count;
    next_.data = static_cast<const char*>(part.data) + part.count * part.stride;
    return part;
  }

 private:
  Upcoming next_;
  int64_t runs_left_ = 0;
};

// Hands each of a block's tiles its piece of the upcoming memory.
class Prefetcher {
 public:
  struct Piece {
    uintptr_t address;
    int64_t step;

    PRIMLIB_INLINE void fetch() {
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
      address += step;
    }
  };

  // Each of `tiles` pieces will be fetched from `fetches` times. With nothing left to fetch, a
  // piece stays on a line that is in cache, which costs less than a branch.
  Prefetcher(const Upcoming& upcoming, int64_t tiles, int64_t fetches)
      : run_(reinterpret_cast<uintptr_t>(upcoming.data)), stride_(upcoming.stride) {
    if (upcoming.count == 0 || tiles == 0 || fetches == 0) return;
    const bool joined = upcoming.stride == upcoming.bytes;
    const int64_t bytes = joined ? upcoming.bytes * upcoming.count : upcoming.bytes;
    runs_left_ = joined ? 1 : upcoming.count;
    const int64_t run_fetches = std::max<int64_t>(1, tiles / runs_left_) * fetches;
    step_ = std::min(kLineBytes, divide_up(bytes, run_fetches));
    piece_bytes_ = step_ * fetches;
    run_bytes_ = bytes;
  }

  PRIMLIB_INLINE Piece next_piece() {
    if (runs_left_ == 0) return {reinterpret_cast<uintptr_t>(this), 0};
    const Piece piece{run_ + offset_, step_};
    offset_ += piece_bytes_;
    if (offset_ >= run_bytes_) {
      offset_ = 0;
      run_ += stride_;
      --runs_left_;
    }
    return piece;
  }

 private:
  uintptr_t run_;
  int64_t stride_, runs_left_ = 0, run_bytes_ = 0, piece_bytes_ = 0, step_ = 0, offset_ = 0;
};

}  // namespace primlib
