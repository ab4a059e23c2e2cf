// Lays the rows of dense sources of 32 bits end to end, in the order of dst's addresses. Its
// buffers are dst and the sources.
#include <numeric>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerValue = 0.064;

class ConcatRows : public Kernel {
 public:
  explicit ConcatRows(const Plan& plan)
      : widths_(plan["widths"].integers()),
        pitch_(std::reduce(widths_.begin(), widths_.end())),
        total_(plan["rows"].integer() * pitch_),
        streams_(plan["streams"].flag()),
        fetches_(plan["fetches"].flag()) {}

  void run(void* const* buffers) const override {
    constexpr int64_t kTask = 1024;
    parallel_relay(divide_up(total_, kTask), kTask * kNanosecondsPerValue,
                   2 * kTask * sizeof(float), [&](int64_t begin, int64_t end) {
                     write(buffers, {begin * kTask, std::min(end * kTask, total_)});
                   });
  }

 private:
  void write(void* const* buffers, Range values) const {
    Outlet outlet(streams_);
    const bool fetches = fetches_;
    float* const dst = static_cast<float*>(buffers[0]);
    for (int64_t row = values.begin / pitch_, start = row * pitch_; start < values.end; ++row) {
      for (size_t i = 0; i < widths_.size(); start += widths_[i++]) {
        const int64_t begin = std::max(values.begin, start);
        const int64_t end = std::min(values.end, start + widths_[i]);
        if (begin >= end) continue;
        const float* from =
            static_cast<const float*>(buffers[1 + i]) + row * widths_[i] + (begin - start);
        outlet.fill(dst + begin, end - begin, [=](int64_t at, int lanes) {
          if (fetches) fetch_ahead(from + at), fetch_ahead(dst + begin + at);
          return load_lanes(from + at, lanes);
        });
      }
    }
  }

  std::vector<int64_t> widths_;
  int64_t pitch_, total_;
  bool streams_, fetches_;
};

PRIMLIB_KERNEL(ConcatRows);

}  // namespace
}  // namespace primlib
