// A nest of strided loops over several tensors at once: a `Box` of primlib/core/loops.py.
#pragma once

#include <cstdint>
#include <vector>

#include "base/plan.h"

namespace primlib {

class Nest {
 public:
  // `item_bytes` has the element size of each tensor.
  Nest(const Plan& box, const std::vector<int64_t>& item_bytes)
      : offsets_(in_bytes(box["offsets"], item_bytes)) {
    for (const Plan& loop : box["loops"].items()) {
      loops_.push_back({loop["size"].integer(), in_bytes(loop["strides"], item_bytes)});
      steps_ *= loops_.back().size;
    }
  }

  int64_t steps() const { return steps_; }

  // Moves each tensor's pointer from the start of its buffer to where it is at `step`, which wraps.
  void seek(char** pointers, int64_t step) const {
    advance(pointers, offsets_, 1);
    for (auto loop = loops_.rbegin(); loop != loops_.rend(); step /= loop++->size) {
      advance(pointers, loop->strides, step % loop->size);
    }
  }

  // Moves the pointers from the starts of the buffers through all steps, calling `visit()` at each.
  template <class Visit>
  void for_each(char** pointers, const Visit& visit) const {
    advance(pointers, offsets_, 1);
    loops_.empty() ? visit() : descend(pointers, visit, 0);
  }

 private:
  using Bytes = std::vector<int64_t>;

  struct Loop {
    int64_t size;
    Bytes strides;
  };

  static Bytes in_bytes(const Plan& elements, const Bytes& item_bytes) {
    Bytes bytes = elements.integers();
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] *= item_bytes[i];
    return bytes;
  }

  static void advance(char** pointers, const Bytes& strides, int64_t times) {
    // A vector loop would cost more to enter than these few additions.
#pragma GCC unroll 1
    for (const int64_t stride : strides) *pointers++ += times * stride;
  }

  template <class Visit>
  void descend(char** pointers, const Visit& visit, size_t level) const {
    const Loop& loop = loops_[level];
    const bool innermost = level + 1 == loops_.size();
    for (int64_t i = 0; i < loop.size; ++i) {
      innermost ? visit() : descend(pointers, visit, level + 1);
      advance(pointers, loop.strides, 1);
    }
    advance(pointers, loop.strides, -loop.size);
  }

  Bytes offsets_;
  std::vector<Loop> loops_;
  int64_t steps_ = 1;
};

}  // namespace primlib
