#include "base/recycled.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

namespace primlib {
namespace {

size_t size_of(const Block& block) { return block.get_deleter().bytes; }

// Freed blocks, the oldest first. A thread that finds it in use does without, so none ever waits,
// not even in a forked child.
class Shelf {
 public:
  Block take(size_t bytes) {
    if (in_use_.test_and_set(std::memory_order_acquire)) return {};
    Block found;
    for (size_t place = count_; !found && place--;) {
      if (size_of(blocks_[place]) == bytes) found = remove(place);
    }
    in_use_.clear(std::memory_order_release);
    return found;
  }

  void put(Block block) {
    if (size_of(block) > kRecycledBytes || in_use_.test_and_set(std::memory_order_acquire)) return;
    while (count_ == blocks_.size() || bytes_ + size_of(block) > kRecycledBytes) remove(0);
    bytes_ += size_of(block);
    blocks_[count_++] = std::move(block);
    in_use_.clear(std::memory_order_release);
  }

 private:
  Block remove(size_t place) {
    Block block = std::move(blocks_[place]);
    std::move(blocks_.begin() + place + 1, blocks_.begin() + count_--, blocks_.begin() + place);
    bytes_ -= size_of(block);
    return block;
  }

  std::array<Block, 256> blocks_;
  size_t count_ = 0, bytes_ = 0;
  std::atomic_flag in_use_;
};

// Never freed: results may outlive static objects.
Shelf& shelf = *new Shelf;

// Four sizes to a doubling, so that inputs of many shapes share few blocks.
size_t size_class(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 4, kAlignment);
  return bytes > kRecycledBytes ? bytes : (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

}  // namespace

Recycled::Recycled(size_t bytes) : block_(shelf.take(size_class(bytes))) {
  if (!block_) block_ = allocate_zeroed(size_class(bytes));
}

Recycled::~Recycled() { shelf.put(std::move(block_)); }

}  // namespace primlib
