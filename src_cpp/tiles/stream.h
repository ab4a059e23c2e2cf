// Writes a block from cache to memory without reading the lines that it replaces, and meanwhile
// fetches the source of the next block, so that reads and writes share the memory bus all the time.
#pragma once

#include <algorithm>
#include <span>

#include "simd/vec.h"
#include "tiles/prefetch.h"

namespace primlib {

class Streamer {
 public:
  // The upcoming lines lie at `line_offsets` from `upcoming`; `pace` of them are fetched for each
  // line written.
  Streamer(const char* upcoming, std::span<const int64_t> line_offsets, int64_t pace)
      : upcoming_(upcoming),
        next_(line_offsets.data()),
        end_(next_ + line_offsets.size()),
        pace_(pace) {}

  // Lines that are written only in part go through the cache as usual.
  void write(const char* from, char* to, int64_t bytes) {
    const int64_t head = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes, bytes);
    if (head) std::memcpy(to, from, head);
    Streamer local = *this;  // In registers, where the stores below cannot alias it.
    int64_t done = head;
    for (; done + kLineBytes <= bytes; done += kLineBytes) {
      local.fetch();
      for (int64_t part = 0; part < kLineBytes; part += sizeof(Vec)) {
        stream(reinterpret_cast<float*>(to + done + part), load_as<Vec>(from + done + part));
      }
    }
    next_ = local.next_;
    if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
  }

 private:
  PRIMLIB_INLINE void fetch() {
    for (int64_t i = 0; i < pace_ && next_ < end_; ++i)
      __builtin_prefetch(upcoming_ + *next_++, 0, 2);
  }

  const char* upcoming_;
  const int64_t *next_, *end_;
  int64_t pace_;
};

}  // namespace primlib
