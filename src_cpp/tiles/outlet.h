// Where a kernel writes its results: in place, or for a tensor that outgrows the caches, in whole
// lines that go straight to memory. That spares reading the lines that they replace.
//
// Runs of any type, length and alignment are streamed, as long as each follows the one before. A
// formula on f32 is streamed from registers; all else passes through a small buffer.
#pragma once

#include "simd/lookup.h"
#include "tiles/long_sum.h"
#include "tiles/prefetch.h"

namespace primlib {

// Asks for what a walk through a tensor will reach in a moment. The core fetches ahead by itself
// only while its loads outrun its arithmetic; where they do, this costs 5 to 10 %.
PRIMLIB_INLINE void fetch_ahead(const void* place) {
  constexpr int kLeadBytes = 2048;
  __builtin_prefetch(static_cast<const char*>(place) + kLeadBytes);
}

// As `store`, for kernels that flush denormals: some CPUs then round to bf16 in one instruction.
template <class T>
PRIMLIB_INLINE void store_normal(T* to, Vec v) {
#if defined(PRIMLIB_AVX512)
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (has_bfloat16()) [[likely]]
      return store_flushed(to, v);
  }
#endif
  store(to, v);
}

// Writes `value(at, lanes)` for each vector of the `count` values at `to`, with `store_normal`.
template <class T, class Value>
PRIMLIB_INLINE void fill_run(T* to, int64_t count, Value value) {
  const int64_t pairs = count & -(2 * kLanes), whole = count & -kLanes;
#pragma GCC unroll 1
  for (int64_t at = 0; at < pairs; at += 2 * kLanes) {
    const Vec low = value(at, kLanes), high = value(at + kLanes, kLanes);
    store_normal(to + at, low);
    store_normal(to + at + kLanes, high);
  }
  if (count & kLanes) store_normal(to + pairs, value(pairs, kLanes));
  if (const int lanes = count & (kLanes - 1)) store_first(to + whole, value(whole, lanes), lanes);
}

class Outlet {
 public:
  // Longer bursts overlap less with reads, and shorter ones wait for the buffer's stores (Zen 5).
  static constexpr int64_t kBurstBytes = 4096;
  static constexpr int64_t kMostBytes = 16384;

  explicit Outlet(bool streams) : streams_(streams) {}
  Outlet(const Outlet&) = delete;
  ~Outlet() {
    if (!streams_) return;
    flush();
    stream_fence();
  }

  bool streams() const { return streams_; }

  // Room for the `count` values that belong at `to`: at most kMostBytes if it streams. All of it
  // must be written before the next call.
  template <class T>
  PRIMLIB_INLINE T* room_for(T* to, int64_t count) {
    if (!streams_) [[likely]]
      return to;
    return reinterpret_cast<T*>(reserve(reinterpret_cast<char*>(to), count * sizeof(T)));
  }

  // As `fill_run`, on a run of any length. While it streams, it fetches as many values from each
  // of `upcoming`, so that a kernel which reads and writes in turns keeps the memory busy both
  // ways.
  template <class T, class Value, class... Read>
  PRIMLIB_INLINE void fill(T* to, int64_t count, Value formula, const Read*... upcoming) {
    if (!streams_) [[likely]]
      return fill_run(to, count, formula);
    const auto value = [&](int64_t at, int lanes) {
      (__builtin_prefetch(upcoming + at, 0, 2), ...);
      return formula(at, lanes);
    };
    if constexpr (std::is_same_v<T, float>) {
      stream_run(to, count, value);
    } else {
      constexpr int64_t kBurst = kBurstBytes / sizeof(T);
      for (int64_t first = 0; first < count; first += kBurst) {
        const int64_t length = std::min(kBurst, count - first);
        fill_run(room_for(to + first, length), length,
                 [&](int64_t at, int lanes) { return value(first + at, lanes); });
      }
    }
  }

  // `fill` for an outlet that streams. What ends a run within a vector is carried to the next.
  template <class Value>
  PRIMLIB_INLINE void stream_run(float* to, int64_t count, Value value) {
    const bool continues = to == carried_end_;
    if (carried_end_ && !continues) flush();
    const int before = lanes_before(to);
    int64_t at = std::min<int64_t>(-before & (kLanes - 1), count);
    if (const int lanes = at & (kLanes - 1)) {
      const Vec head = value(0, lanes);
      if (!continues) {
        store_first(to, head, lanes);
      } else {
        carried_ = first_lanes(before) ? carried_ : look_up(head, lane_indices() - before);
        carried_end_ = before + lanes < kLanes ? to + lanes : nullptr;
        if (!carried_end_) stream(to - before, carried_);
      }
    }
    for (; at + kLanes <= count; at += kLanes) stream(to + at, value(at, kLanes));
    if (const int lanes = (count - at) & (kLanes - 1)) {
      carried_ = value(at, lanes);
      carried_end_ = to + count;
    }
  }

  // Writes all that waits.
  [[gnu::noinline]] void flush() {
    if (float* const end = std::exchange(carried_end_, nullptr)) {
      store_first(end - lanes_before(end), carried_, lanes_before(end));
    }
    if (start_ == end_) return;
    send_lines();
    std::memcpy(start_, waiting(), end_ - start_);
    start_ = end_;
  }

 private:
  static int lanes_before(const float* place) {
    return reinterpret_cast<uintptr_t>(place) / sizeof(float) % kLanes;
  }

  // The buffer has the alignment of the tensor.
  char* waiting() { return buffer_ + reinterpret_cast<uintptr_t>(start_) % kLineBytes; }

  PRIMLIB_INLINE char* reserve(char* to, int64_t bytes) {
    if (to != end_) {
      flush();
      start_ = to;
    } else if (end_ - start_ + bytes > kBurstBytes) {
      send_lines();
    }
    end_ = to + bytes;
    return waiting() + (to - start_);
  }

  // Leaves less than a line waiting. One that is begun in its middle goes through the cache.
  [[gnu::noinline]] void send_lines() {
    const char* from = waiting();
    char *to = start_, *const end = end_;
    if (const int64_t head = -reinterpret_cast<uintptr_t>(to) % kLineBytes) {
      if (end - to < head) return;
      std::memcpy(to, from, head);
      to += head, from += head;
    }
    for (; end - to >= kLineBytes; to += kLineBytes, from += kLineBytes) {
      for (int64_t part = 0; part < kLineBytes; part += sizeof(Vec)) {
        stream(reinterpret_cast<float*>(to + part), load_as<Vec>(from + part));
      }
    }
    std::memmove(buffer_, from, kLineBytes);
    start_ = to;
  }

  bool streams_;
  Vec carried_{};
  float* carried_end_ = nullptr;
  char *start_ = nullptr, *end_ = nullptr;  // The part of the tensor that waits.
  alignas(kLineBytes) char buffer_[kMostBytes + 3 * kLineBytes];
};

}  // namespace primlib
