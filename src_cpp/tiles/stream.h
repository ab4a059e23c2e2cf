// Writes a block from cache to memory without reading the lines that it replaces, and meanwhile
// fetches the source of the next block, so that reads and writes share the memory bus.
#pragma once

#include <algorithm>
#include <span>

#include "simd/vec.h"
#include "tiles/prefetch.h"

namespace primlib {

class Streamer {
 public:
  // The lines at `line_offsets` from `upcoming` are fetched evenly while `block_bytes` are written.
  Streamer(const char* upcoming, std::span<const int64_t> line_offsets, int64_t block_bytes)
      : upcoming_(upcoming),
        next_(line_offsets.data()),
        earned_per_line_(line_offsets.size() * kLineBytes),
        price_(block_bytes) {}

  // Lines that are written only in part go through the cache as usual.
  void write(const char* from, char* to, int64_t bytes) {
    int64_t done = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes, bytes);
    if (done) std::memcpy(to, from, done);
    Streamer local = *this;  // In registers, where the stores cannot alias it.
    for (; done + kLineBytes <= bytes; done += kLineBytes) {
      local.fetch();
      for (int64_t part = done; part < done + kLineBytes; part += sizeof(Vec)) {
        stream(reinterpret_cast<float*>(to + part), load_as<Vec>(from + part));
      }
    }
    *this = local;
    if (done == bytes) return;
    std::memcpy(to + done, from + done, bytes - done);
    __builtin_prefetch(to + 2 * bytes, 1);  // Where the next block will probably end this row.
  }

 private:
  PRIMLIB_INLINE void fetch() {
    for (credit_ += earned_per_line_; credit_ >= price_; credit_ -= price_) {
      __builtin_prefetch(upcoming_ + *next_++, 0, 2);
    }
  }

  const char* upcoming_;
  const int64_t* next_;
  int64_t earned_per_line_, price_, credit_ = 0;
};

}  // namespace primlib
