// Aligned memory: blocks that last, and scratch that a thread reuses from call to call.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace primlib {

// Two cache lines, since CPUs fetch them in pairs: threads that write this far apart never contend.
inline constexpr size_t kAlignment = 128;

// The most scratch that a thread keeps between calls. Larger needs are met and then given back.
inline constexpr size_t kRetainedScratchBytes = size_t{64} << 20;

struct FreeBlock {
  size_t bytes = 0, skipped = 0;
  void operator()(std::byte* data) const;
};
using Block = std::unique_ptr<std::byte[], FreeBlock>;

// Large blocks lie on huge pages and are zeroed at first touch. Throws std::bad_alloc.
Block allocate_zeroed(size_t bytes);

Block borrow_scratch(size_t bytes);
void return_scratch(Block block) noexcept;

// Room for `count` values, with arbitrary contents. Any number may be alive at once, and other
// threads may use the memory meanwhile. Allocates only if the thread has no block that fits.
template <class T = std::byte>
class Scratch {
 public:
  explicit Scratch(size_t count) : block_(count ? borrow_scratch(count * sizeof(T)) : Block()) {}
  Scratch(Scratch&&) = default;
  ~Scratch() {
    if (block_) return_scratch(std::move(block_));
  }

  T* data() const { return reinterpret_cast<T*>(block_.get()); }
  T& operator[](size_t index) const { return data()[index]; }

 private:
  Block block_;
};

}  // namespace primlib
