// Reduces windows of s32 values in f64, which holds them exactly: integer pooling and reduction.
//
// Its buffers are dst, src and the numbers of the taps that were largest. All are dense, as
// (planes, depth, height, width, inner). primlib/cpu/exact.py makes the plan.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"

namespace primlib {
namespace {

constexpr int64_t kChunk = 256;
constexpr double kNanosecondsPerValue = 0.5;

struct Axis {
  explicit Axis(const Plan& plan)
      : source(plan["source"].integer()),
        kernel(plan["kernel"].integer()),
        dilation(plan["dilation"].integer()),
        starts(plan["starts"].integers()),
        first_taps(plan["first_taps"].integers()),
        end_taps(plan["end_taps"].integers()),
        divisors(plan["divisors"].integers()) {}

  int64_t source, kernel, dilation;
  std::vector<int64_t> starts, first_taps, end_taps, divisors;  // Of each result.
};

class ExactWindows : public Kernel {
 public:
  explicit ExactWindows(const Plan& plan)
      : planes_(plan["planes"].integer()),
        inner_(plan["inner"].integer()),
        axes_{Axis(plan["axes"].items()[0]), Axis(plan["axes"].items()[1]),
              Axis(plan["axes"].items()[2])},
        is_whole_(data_type(plan["dst_dtype"]) == DataType::s32),
        number_bytes_(plan["number_bytes"].integer()) {
    const std::string& name = plan["operator"].text();
    if (name == "sum") choose<Operator::sum>();
    if (name == "mul") choose<Operator::mul>();
    if (name == "min") choose<Operator::min>();
    if (name == "max") choose<Operator::max>();
  }

  void run(void* const* buffers) const override {
    const int64_t chunks = divide_up(inner_, kChunk);
    int64_t tasks = planes_ * chunks;
    double cost = kNanosecondsPerValue * std::min(inner_, kChunk);
    for (const Axis& axis : axes_) {
      tasks *= std::ssize(axis.starts);
      cost *= axis.kernel;
    }
    parallel_for(tasks, cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % chunks * kChunk;
        (this->*reduce_)(buffers, task / chunks, first, std::min(kChunk, inner_ - first));
      }
    });
  }

 private:
  enum class Operator { sum, mul, min, max };

  template <Operator kOperator>
  void choose() {
    reduce_ = inner_ == 1 ? &ExactWindows::reduce<kOperator, 1>
                          : &ExactWindows::reduce<kOperator, kChunk>;
  }

  // Calls `visit(number, place)` for each tap that meets the source. Returns the divisor.
  template <class Visit>
  PRIMLIB_INLINE double for_each_tap(int64_t window, Visit visit) const {
    int64_t at[3];
    for (int axis = 2; axis >= 0; window /= std::ssize(axes_[axis--].starts)) {
      at[axis] = window % std::ssize(axes_[axis].starts);
    }
    const Axis &depth = axes_[0], &height = axes_[1], &width = axes_[2];
    for (int64_t d = depth.first_taps[at[0]]; d < depth.end_taps[at[0]]; ++d) {
      const int64_t slice = window * depth.source + depth.starts[at[0]] + d * depth.dilation;
      for (int64_t h = height.first_taps[at[1]]; h < height.end_taps[at[1]]; ++h) {
        const int64_t row = slice * height.source + height.starts[at[1]] + h * height.dilation;
        for (int64_t w = width.first_taps[at[2]]; w < width.end_taps[at[2]]; ++w) {
          visit((d * height.kernel + h) * width.kernel + w,
                row * width.source + width.starts[at[2]] + w * width.dilation);
        }
      }
    }
    return 1.0 * depth.divisors[at[0]] * height.divisors[at[1]] * width.divisors[at[2]];
  }

  // A single total stays in a register.
  template <Operator kOperator, int64_t kMost>
  void reduce(void* const* buffers, int64_t window, int64_t first, int64_t count) const {
    constexpr double kStarts[] = {0, 1, kInfinity, -kInfinity};
    if (kMost == 1) count = 1;
    double totals[kMost];
    int32_t numbers[kMost];
    std::fill_n(totals, count, kStarts[static_cast<int>(kOperator)]);
    std::fill_n(numbers, count, 0);
    const double divisor = for_each_tap(window, [&](int32_t number, int64_t place) {
      const int32_t* values = static_cast<const int32_t*>(buffers[1]) + place * inner_ + first;
      for (int64_t i = 0; i < count; ++i) {
        const double total = totals[i], value = values[i];
        if constexpr (kOperator == Operator::sum) totals[i] = total + value;
        if constexpr (kOperator == Operator::mul) totals[i] = value == 0 ? 0 : total * value;
        if constexpr (kOperator == Operator::min) totals[i] = std::min(total, value);
        if constexpr (kOperator == Operator::max) {
          numbers[i] = value > total ? number : numbers[i];
          totals[i] = std::max(total, value);
        }
      }
    });
    for (int64_t i = 0, at = window * inner_ + first; i < count; ++i, ++at) {
      store_result(static_cast<int32_t*>(buffers[0]) + at, totals[i] / divisor);
      if (number_bytes_ == 1) static_cast<uint8_t*>(buffers[2])[at] = numbers[i];
      if (number_bytes_ == 4) static_cast<int32_t*>(buffers[2])[at] = numbers[i];
    }
  }

  void store_result(void* to, double value) const {
    using Limits = std::numeric_limits<int32_t>;
    if (!is_whole_) return store_as<float>(to, value);
    const double whole = std::clamp<double>(std::rint(value), Limits::min(), Limits::max());
    store_as<int32_t>(to, value == value ? whole : 0);
  }

  int64_t planes_, inner_;
  Axis axes_[3];
  bool is_whole_;
  int64_t number_bytes_;
  void (ExactWindows::*reduce_)(void* const*, int64_t, int64_t, int64_t) const = nullptr;
};

PRIMLIB_KERNEL(ExactWindows);

}  // namespace
}  // namespace primlib
