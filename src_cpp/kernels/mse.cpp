// Half the squared error of each sample. Its buffers are src and target, both dense as
// outer x samples x inner and of one type, and an f32 dst.
//
// A sample is cut into parts that depend only on the sizes, and their sums are added in order.
#include <numeric>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

// A piece of a long run: a few microseconds of work.
constexpr int64_t kPiece = 16384;
// Shorter runs are first added down the outer axis, in sums that take at most kWidth floats.
constexpr int64_t kShortRun = 8 * kLanes, kWidth = 2048;
constexpr double kNanosecondsPerVector = 0.6;

template <class T>
struct Pair {
  const T *src, *target;

  Pair from(int64_t offset) const { return {src + offset, target + offset}; }

  PRIMLIB_INLINE Vec operator()(int64_t at, int lanes) const {
    const Vec error = load_lanes(src + at, lanes) - load_lanes(target + at, lanes);
    return error * error;
  }
};

class Mse : public Kernel {
 public:
  explicit Mse(const Plan& plan)
      : type_(data_type(plan["dtype"])),
        outer_(plan["outer"].integer()),
        samples_(plan["samples"].integer()),
        inner_(plan["inner"].integer()),
        goes_down_(outer_ > 1 && inner_ < kShortRun),
        pieces_(std::max<int64_t>(divide_up(inner_, kPiece), 1)),
        parts_(goes_down_ ? divide_up(outer_, kLongestRun) : outer_ * pieces_) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    float* dst = static_cast<float*>(buffers[2]);
    const Scratch<float> partial(parts_ > 1 ? parts_ * samples_ : 0);
    float* sums = parts_ > 1 ? partial.data() : dst;
    with_float_type(type_, [&]<class T>(T) {
      const Pair<T> pair{static_cast<const T*>(buffers[0]), static_cast<const T*>(buffers[1])};
      goes_down_ ? sum_down(pair, sums) : sum_along(pair, sums);
    });
    if (parts_ == 1) return;
    parallel_for(samples_, parts_, [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) {
        const float* own = sums + sample * parts_;
        dst[sample] =
            long_sum(parts_, [&](int64_t at, int lanes) { return load_lanes(own + at, lanes); });
      }
    });
  }

 private:
  static double nanoseconds(int64_t values) {
    return (values / kLanes + 3) * kNanosecondsPerVector;
  }

  // Both fill sums[sample * parts_ + part].
  template <class T>
  void sum_along(Pair<T> pair, float* sums) const {
    const int64_t tasks = parts_ * samples_, inner = inner_;
    parallel_for(tasks, nanoseconds(inner / pieces_), [&](int64_t begin, int64_t end) {
      if (parts_ == 1) {
        for (int64_t i = begin; i < end; ++i) sums[i] = long_sum(inner, pair.from(i * inner)) / 2;
        return;
      }
      for (int64_t task = begin; task < end; ++task) {
        const int64_t run = task / pieces_, piece = task % pieces_, start = piece * kPiece;
        sums[run % samples_ * parts_ + run / samples_ * pieces_ + piece] =
            long_sum(std::min(kPiece, inner - start), pair.from(run * inner + start)) / 2;
      }
    });
  }

  template <class T>
  void sum_down(Pair<T> pair, float* sums) const {
    const int64_t group = std::min(samples_, kWidth / inner_), groups = divide_up(samples_, group);
    const double cost = std::min(outer_, kLongestRun) * nanoseconds(group * inner_);
    parallel_for(parts_ * groups, cost, [&](int64_t begin, int64_t end) {
      alignas(64) float totals[kWidth];
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task / groups, first = task % groups * group;
        const int64_t count = std::min(group, samples_ - first), width = count * inner_;
        for_each_vector(width, [&](int64_t at, int) { store(totals + at, Vec{}); });
        const int64_t end_row = std::min(outer_, (part + 1) * kLongestRun);
        for (int64_t row = part * kLongestRun; row < end_row; ++row) {
          const Pair<T> squares = pair.from((row * samples_ + first) * inner_);
          for_each_vector(width, [&](int64_t at, int lanes) {
            store(totals + at, load(totals + at) + squares(at, lanes));
          });
        }
        for (int64_t i = 0; i < count; ++i) {
          const float* own = totals + i * inner_;
          sums[(first + i) * parts_ + part] = std::accumulate(own, own + inner_, 0.0) / 2;
        }
      }
    });
  }

  DataType type_;
  int64_t outer_, samples_, inner_;
  bool goes_down_;
  int64_t pieces_, parts_;
};

PRIMLIB_KERNEL(Mse);

}  // namespace
}  // namespace primlib
