// Memory for the results of one-line calls. A fresh page costs more than most kernels spend on it,
// so freed blocks are kept for later results of about their size. Any thread may free one.
#pragma once

#include "base/scratch.h"

namespace primlib {

// The most that is kept. It holds the activations of a small network's training step.
inline constexpr size_t kRecycledBytes = size_t{256} << 20;

// Room for `bytes`, with arbitrary contents. Throws std::bad_alloc.
class Recycled {
 public:
  explicit Recycled(size_t bytes);
  Recycled(const Recycled&) = delete;
  ~Recycled();

  std::byte* data() const { return block_.get(); }

 private:
  Block block_;
};

}  // namespace primlib
