// Draws a row-major dropout mask of 0 and 1. Its buffers are the seed and the mask.
#include "base/arithmetic.h"
#include "base/kernel.h"
#include "tiles/dropout.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerVector = 1;

class DropoutMask : public Kernel {
 public:
  explicit DropoutMask(const Plan& plan)
      : size_(plan["size"].integer()),
        row_length_(plan["row_length"].integer()),
        least_kept_(plan["least_kept"].integer()) {}

  void run(void* const* buffers) const override {
    const uint32_t seed = load_as<uint32_t>(buffers[0]);
    const double cost = row_length_ / kLanes * kNanosecondsPerVector;
    parallel_for(divide_up(size_, row_length_), cost, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const Draws draws(seed, 0, row, least_kept_);
        uint8_t* const mask = static_cast<uint8_t*>(buffers[1]) + row * row_length_;
        const int64_t length = std::min(row_length_, size_ - row * row_length_);
        for_each_vector(length, [&](int64_t at, int lanes) {
          const Ints kept = draws.keeps(at) & 1;
          lanes == kLanes ? narrow(mask + at, kept)
                          : store_first(mask + at, to_floats(kept), lanes);
        });
      }
    });
  }

 private:
  int64_t size_, row_length_;
  uint32_t least_kept_;
};

PRIMLIB_KERNEL(DropoutMask);

}  // namespace
}  // namespace primlib
