// Lays the rows of dense sources end to end, in the order of dst's addresses. Its buffers are dst
// and the sources.
#include <numeric>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerByte = 0.016;

// The C library's copy may go backwards or in microcode, at half the speed from memory.
PRIMLIB_INLINE void copy(const char* from, char* to, int64_t bytes) {
  const int64_t last = bytes - sizeof(Vec);
  if (last < 0) return void(std::memcpy(to, from, bytes));
#pragma GCC unroll 2
  for (int64_t at = 0; at < last; at += sizeof(Vec))
    store_as(to + at, in_register(load_as<Vec>(from + at)));
  store_as(to + last, load_as<Vec>(from + last));
}

class ConcatRows : public Kernel {
 public:
  explicit ConcatRows(const Plan& plan)
      : widths_(plan["widths"].integers()),
        pitch_(std::reduce(widths_.begin(), widths_.end())),
        total_(plan["rows"].integer() * pitch_),
        streams_(plan["streams"].flag()) {}

  void run(void* const* buffers) const override {
    constexpr int64_t kTask = Outlet::kBurstBytes;
    parallel_relay(divide_up(total_, kTask), kTask * kNanosecondsPerByte, 2 * kTask,
                   [&](int64_t begin, int64_t end) {
                     write(buffers, {begin * kTask, std::min(end * kTask, total_)});
                   });
  }

 private:
  void write(void* const* buffers, Range bytes) const {
    Outlet outlet(streams_);
    char* const dst = static_cast<char*>(buffers[0]);
    const int64_t most = streams_ ? Outlet::kBurstBytes : bytes.size();
    for (int64_t row = bytes.begin / pitch_, start = row * pitch_; start < bytes.end; ++row) {
      for (size_t i = 0; i < widths_.size(); start += widths_[i++]) {
        const char* from = static_cast<const char*>(buffers[1 + i]) + row * widths_[i];
        const int64_t end = std::min(bytes.end, start + widths_[i]);
        for (int64_t at = std::max(bytes.begin, start); at < end; at += most) {
          const int64_t count = std::min(most, end - at);
          copy(from + (at - start), outlet.room_for(dst + at, count), count);
        }
      }
    }
  }

  std::vector<int64_t> widths_;  // In bytes, as all the sizes are.
  int64_t pitch_, total_;
  bool streams_;
};

PRIMLIB_KERNEL(ConcatRows);

}  // namespace
}  // namespace primlib
