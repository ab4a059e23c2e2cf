// Multiply-adds on registers alone, to measure the ceiling of every product.

#include "base/kernel.h"
#include "base/thread_pool.h"
#include "simd/integers.h"

namespace primlib {
namespace {

// Buffers: one vector of f32 for each task.
class FmaLoop : public Kernel {
 public:
  explicit FmaLoop(const Plan& plan)
      : tasks_(plan["tasks"].integer()),
        fmas_(plan["fmas_a_task"].integer()),
        on_integers_(plan["on_integers"].flag()) {}

  void run(void* const* buffers) const override {
    parallel_for(tasks_, fmas_ / 4.0, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        float* values = static_cast<float*>(buffers[0]) + task * kLanes;
        on_integers_ ? spin<true>(values) : spin<false>(values);
      }
    });
  }

 private:
  // Enough independent sums to hide the latency on every unit, with registers to spare.
  static constexpr int kChains = kRegisters * 3 / 4;

  template <bool kOnIntegers>
  void spin(float* values) const {
    const Vec factor = load(values);
    Vec sums[kChains];
#pragma GCC unroll 32
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = splat(chain + 1.0f);
    for (int64_t done = 0; done < fmas_; done += kChains) {
#pragma GCC unroll 32
      for (Vec& sum : sums) {
        sum = kOnIntegers ? add_dots<Bytes>(factor, factor, sum) : fma(sum, factor, factor);
      }
    }
    Vec total = factor;
#pragma GCC unroll 32
    for (Vec sum : sums) total += sum;
    store(values, total);
  }

  int64_t tasks_, fmas_;
  bool on_integers_;
};

PRIMLIB_KERNEL(FmaLoop);

}  // namespace
}  // namespace primlib
