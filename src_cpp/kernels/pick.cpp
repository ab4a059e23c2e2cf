// Copies the value of one class at each spot of a tensor of samples x classes x spots; or,
// backward, to that place in a tensor of zeros. Its buffers are that tensor, the classes, and the
// values.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/kernel.h"
#include "base/thread_pool.h"
#include "simd/vec.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerPick = 0.3, kNanosecondsPerByte = 0.02;

class Pick : public Kernel {
 public:
  explicit Pick(const Plan& plan)
      : dims_(plan["dims"].integers()),
        strides_(plan["strides"].integers()),
        offset_(plan["offset"].integer()),
        item_bytes_(plan["item_bytes"].integer()),
        ignored_(plan["ignored"].integer()),
        is_backward_(plan["is_backward"].flag()),
        copy_(item_bytes_ == 2   ? copy_for<uint16_t>()
              : item_bytes_ == 4 ? copy_for<uint32_t>()
                                 : copy_for<uint64_t>()) {}

  void run(void* const* buffers) const override {
    if (is_backward_) {
      const int64_t bytes = dims_[0] * dims_[1] * dims_[2] * item_bytes_;
      parallel_for(bytes, kNanosecondsPerByte, [&](int64_t begin, int64_t end) {
        std::memset(static_cast<char*>(buffers[0]) + begin, 0, end - begin);
      });
    }
    std::atomic<bool> has_fault = false;
    parallel_for(dims_[0] * dims_[2], kNanosecondsPerPick, [&](int64_t begin, int64_t end) {
      if (!(this->*copy_)(buffers, begin, end)) has_fault = true;
    });
    if (has_fault) refuse(static_cast<const int64_t*>(buffers[1]));
  }

 private:
  using Copy = bool (Pick::*)(void* const*, int64_t, int64_t) const;

  template <class T>
  Copy copy_for() const {
    return is_backward_ ? &Pick::copy<T, true> : &Pick::copy<T, false>;
  }

  // Stops, and returns false, at a class that is out of range.
  template <class T, bool kIsBackward>
  bool copy(void* const* buffers, int64_t at, int64_t end) const {
    T *const table = static_cast<T*>(buffers[0]) + offset_, *values = static_cast<T*>(buffers[2]);
    const int64_t* classes = static_cast<const int64_t*>(buffers[1]);
    const int64_t count = dims_[1], spots = dims_[2], ignored = ignored_;
    const int64_t per_class = strides_[1], per_spot = strides_[2];
    for (int64_t sample = at / spots; at < end; ++sample) {
      int64_t first = sample * strides_[0] + (at - sample * spots) * per_spot;
      for (const int64_t stop = std::min(end, (sample + 1) * spots); at < stop; ++at) {
        const int64_t chosen = load_as<int64_t>(classes + at);
        if (chosen == ignored) {
          if (!kIsBackward) values[at] = 0;
        } else if (uint64_t(chosen) >= uint64_t(count)) {
          return false;
        } else if (kIsBackward) {
          table[first + chosen * per_class] = values[at];
        } else {
          values[at] = table[first + chosen * per_class];
        }
        first += per_spot;
      }
    }
    return true;
  }

  [[noreturn]] void refuse(const int64_t* classes) const {
    int64_t found = 0;
    for (int64_t at = dims_[0] * dims_[2]; at-- > 0;) {
      const int64_t chosen = load_as<int64_t>(classes + at);
      if (chosen != ignored_ && (chosen < 0 || chosen >= dims_[1])) found = chosen;
    }
    throw std::invalid_argument("target has " + std::to_string(found) + "; expected 0 to " +
                                std::to_string(dims_[1] - 1) + ", or ignore_index");
  }

  std::vector<int64_t> dims_, strides_;
  int64_t offset_, item_bytes_, ignored_;
  bool is_backward_;
  Copy copy_;
};

PRIMLIB_KERNEL(Pick);

}  // namespace
}  // namespace primlib
