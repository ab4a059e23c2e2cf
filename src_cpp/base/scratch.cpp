#include "base/scratch.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace primlib {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestPage = size_t{64} << 10;
constexpr size_t kBeyondAnyMachine = size_t{1} << 56;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

size_t size_of(const Block& block) { return block ? block.get_deleter().bytes : 0; }

// Tells AddressSanitizer how much of a block is in use, so that spare room hides no overrun.
Block used_up_to([[maybe_unused]] size_t bytes, Block block) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(block.get(), size_of(block));
  ASAN_UNPOISON_MEMORY_REGION(block.get(), bytes);
  std::memset(block.get(), 0xFF, bytes);  // NaN, for a kernel that counts on zeros.
#endif
  return block;
}

// Maps a huge page more than is needed, then trims both ends to leave an aligned block.
Block map_huge_pages(size_t bytes) {
  void* mapped =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t head = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  std::byte* data = static_cast<std::byte*>(mapped) + head;
  if (head) munmap(mapped, head);
  munmap(data + bytes, kHugePage - head);
#ifdef MADV_HUGEPAGE
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return Block(data, {bytes});
}

// Scratch that this thread is not using now. A call rarely needs more than a few blocks at once.
thread_local std::array<Block, 16> spare_blocks;

}  // namespace

void FreeBlock::operator()(std::byte* data) const {
#ifdef __SANITIZE_ADDRESS__
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
#endif
  if (bytes >= kHugePage) {
    munmap(data, bytes);
  } else {
    operator delete(data - skipped);
  }
}

Block allocate_zeroed(size_t bytes) {
  if (bytes >= kBeyondAnyMachine) throw std::bad_alloc();
  if (bytes >= kHugePage) return map_huge_pages(round_up(bytes, kLargestPage));
  // glibc's aligned allocation leaves slivers that keep freed blocks apart, so its heap only grows.
  std::byte* data = static_cast<std::byte*>(operator new(bytes + kAlignment));
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kAlignment;
  std::memset(data + skipped, 0, bytes);
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(data, skipped);
#endif
  return Block(data + skipped, {bytes, skipped});
}

Block borrow_scratch(size_t bytes) {
  Block* best_fit = nullptr;
  auto& spares = spare_blocks;
  for (Block& block : spares) {
    if (size_of(block) < bytes) continue;
    if (!best_fit || size_of(block) < size_of(*best_fit)) best_fit = &block;
  }
  if (best_fit) return used_up_to(bytes, std::move(*best_fit));
  // The new block replaces the largest, and has room to spare, so that slowly growing requests
  // neither pile up blocks nor allocate each time.
  std::ranges::max_element(spares, {}, size_of)->reset();
  const bool will_be_kept = bytes <= kRetainedScratchBytes;
  const size_t room = will_be_kept ? round_up(bytes, std::bit_ceil(bytes + 8) / 8) : bytes;
  return used_up_to(bytes, allocate_zeroed(room));
}

void return_scratch(Block block) noexcept {
  auto& spares = spare_blocks;
  size_t retained = size_of(block);
  for (const Block& spare : spares) retained += size_of(spare);
  if (retained > kRetainedScratchBytes) return;
  *std::ranges::min_element(spares, {}, size_of) = std::move(block);
}

}  // namespace primlib
