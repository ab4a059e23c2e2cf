// Spreads 4-bit values to a byte each, or packs them back, the low nibble first. Its buffers are
// the packed bytes and the spread ones. The plan counts packed bytes.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/thread_pool.h"
#include "simd/types.h"

namespace primlib {
namespace {

constexpr int64_t kTaskBytes = 4096;
constexpr double kTaskNanoseconds = 200;

// Compilers vectorise both loops well.
void spread(const uint8_t* __restrict packed, uint8_t* __restrict pairs, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    store_as<uint16_t>(pairs + 2 * i, (packed[i] | packed[i] << 4) & 0x0f0f);
  }
}

void pack(uint8_t* __restrict packed, const uint8_t* __restrict pairs, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t pair = load_as<uint16_t>(pairs + 2 * i) & 0x0f0f;
    packed[i] = pair | pair >> 4;
  }
}

class Nibbles : public Kernel {
 public:
  explicit Nibbles(const Plan& plan)
      : first_(plan["first"].integer()),
        end_(plan["end"].integer()),
        packs_(plan["packs"].flag()) {}

  void run(void* const* buffers) const override {
    const int64_t tasks = divide_up(end_ - first_, kTaskBytes);
    parallel_for(tasks, kTaskNanoseconds, [&](int64_t begin, int64_t end) {
      const int64_t first = first_ + begin * kTaskBytes;
      const int64_t count = std::min(first_ + end * kTaskBytes, end_) - first;
      uint8_t* packed = static_cast<uint8_t*>(buffers[0]) + first;
      uint8_t* pairs = static_cast<uint8_t*>(buffers[1]) + 2 * first;
      packs_ ? pack(packed, pairs, count) : spread(packed, pairs, count);
    });
  }

 private:
  int64_t first_, end_;
  bool packs_;
};

PRIMLIB_KERNEL(Nibbles);

}  // namespace
}  // namespace primlib
