// Local response normalisation on dense tensors of outer x three axes x inner, all of one type.
// Its buffers are src and dst, or src, diff_dst and diff_src.
//
// Squares go into a tile with a border of zeros. There a window along any axis is a fixed stride,
// whatever the layout, so each sum is a few whole vectors.
#include <array>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "simd/math.h"
#include "tiles/convert.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

using Axes = std::array<int64_t, 3>;

// In floats: whole samples are grouped up to the first, and wide ones cut down to the second.
constexpr int64_t kSmallTile = 2048, kLargeTile = 32768;
constexpr double kNanosecondsPerVector = 5;

Axes axes_of(const Plan& plan) {
  const std::vector<int64_t> values = plan.integers();
  return {values[0], values[1], values[2]};
}

class Lrn : public Kernel {
 public:
  explicit Lrn(const Plan& plan)
      : type_(data_type(plan["dtype"])),
        is_backward_(plan["is_backward"].flag()),
        scale_(plan["scale"].real()),
        beta_(plan["beta"].real()),
        k_(plan["k"].real()),
        outer_(plan["windows"]["lines"]["outer"].integer()),
        inner_(plan["windows"]["lines"]["inner"].integer()),
        sizes_(axes_of(plan["windows"]["sizes"])) {
    const Axes before = axes_of(plan["windows"]["before"]),
               after = axes_of(plan["windows"]["after"]);
    int64_t places = 1;
    for (int axis = 0; axis < 3; ++axis) {
      taps_[axis] = before[axis] + 1 + after[axis];
      places *= sizes_[axis] + taps_[axis] - 1;
    }
    width_ = std::min(inner_, std::max<int64_t>(kLargeTile / places / kLanes, 1) * kLanes);
    sample_ = width_;
    for (int axis = 2; axis >= 0; --axis) {
      steps_[axis] = sample_;
      border_ += before[axis] * sample_;
      mirrored_border_ += after[axis] * sample_;
      sample_ *= sizes_[axis] + taps_[axis] - 1;
    }
    samples_ = std::clamp<int64_t>(kSmallTile / sample_, 1, outer_);
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    with_float_type(type_, [&]<class T>(T) {
      // The usual exponent is two roots, at a quarter of the cost of a power.
      if (beta_ != 0.75f) return run<T>(buffers, [beta = beta_](Vec x) { return pow(x, -beta); });
      run<T>(buffers, [](Vec x) { return 1.0f / (sqrt(x) * sqrt(sqrt(x))); });
    });
  }

 private:
  template <class T, class Power>
  void run(void* const* buffers, Power power) const {
    const T *src = static_cast<const T*>(buffers[0]), *diff_dst = static_cast<const T*>(buffers[1]);
    T* result = static_cast<T*>(buffers[1 + is_backward_]);
    const int64_t pieces = divide_up(inner_, width_), size = samples_ * sample_ + kLanes;
    const double cost = size / kLanes * kNanosecondsPerVector * (1 + is_backward_);
    parallel_for(divide_up(outer_, samples_) * pieces, cost, [&](int64_t task, int64_t end) {
      const Scratch<float> room(5 * size);
      float *squares = room.data(), *terms = squares + size, *direct = terms + size;
      float* spare = direct + size;
      std::fill_n(squares, (1 + is_backward_) * size, 0.0f);
      const float scale = scale_, k = k_, slope = -2 * scale_ * beta_;
      const int64_t border = border_, mirrored_border = mirrored_border_;
      for (; task < end; ++task) {
        const auto each = [&](auto visit) { for_each_place(task / pieces, task % pieces, visit); };
        each([=](int64_t at, int64_t place, int lanes) {
          const Vec x = load_lanes(src + at, lanes);
          store_lanes(squares + border + place, x * x, lanes);
        });
        const auto energy = window_sums(squares, spare);
        if (!is_backward_) {
          each([=](int64_t at, int64_t place, int lanes) {
            const Vec factor = power(k + scale * energy(place));
            store_lanes(result + at, load_lanes(src + at, lanes) * factor, lanes);
          });
          continue;
        }
        each([=](int64_t at, int64_t place, int lanes) {
          const Vec base = k + scale * energy(place);
          const Vec own = load_lanes(diff_dst + at, lanes) * power(base);
          store_lanes(direct + place, own, lanes);
          store_lanes(terms + mirrored_border + place, own * load_lanes(src + at, lanes) / base,
                      lanes);
        });
        const auto shared = window_sums(terms, spare);
        each([=](int64_t at, int64_t place, int lanes) {
          const Vec x = load_lanes(src + at, lanes);
          store_lanes(result + at, load(direct + place) + slope * x * shared(place), lanes);
        });
      }
    });
  }

  // Calls `visit(offset in the tensors, offset in a tile past its border, lanes)` on each vector.
  template <class Visit>
  PRIMLIB_INLINE void for_each_place(int64_t group, int64_t piece, Visit visit) const {
    const int64_t first = group * samples_, count = std::min(samples_, outer_ - first);
    const bool is_whole = width_ == inner_;
    const int64_t runs = is_whole ? 1 : sizes_[2], pitch = is_whole ? sizes_[2] * inner_ : inner_;
    const int64_t length = is_whole ? pitch : std::min(width_, inner_ - piece * width_);
    int64_t offset = first * sizes_[0] * sizes_[1] * sizes_[2] * inner_ + piece * width_;
    for (int64_t sample = 0; sample < count; ++sample) {
      for (int64_t z = 0; z < sizes_[0]; ++z) {
        for (int64_t y = 0; y < sizes_[1]; ++y) {
          for (int64_t run = 0; run < runs; ++run, offset += pitch) {
            const int64_t place = sample * sample_ + z * steps_[0] + y * steps_[1] + run * width_;
            for_each_vector(length,
                            [&](int64_t at, int lanes) { visit(offset + at, place + at, lanes); });
          }
        }
      }
    }
  }

  struct SumAlong {
    const float* tile;
    int64_t taps, step;

    PRIMLIB_INLINE Vec operator()(int64_t place) const {
      const auto term = [&](int64_t tap) { return load(tile + place + tap * step); };
      if (taps == 5) return (term(0) + term(1)) + (term(2) + term(3)) + term(4);  // the usual size
      return sum_over({0, taps}, term);
    }
  };

  // Sums along the first two axes into `spare`, which holds two tiles, and leaves the last to do.
  SumAlong window_sums(const float* tile, float* spare) const {
    int64_t size = samples_ * sample_;
    for (int axis = 0; axis < 2; ++axis) {
      if (taps_[axis] == 1) continue;
      const SumAlong sums{tile, taps_[axis], steps_[axis]};
      size -= (sums.taps - 1) * sums.step;
      for (int64_t place = 0; place < size; place += kLanes) store(spare + place, sums(place));
      tile = spare;
      spare += size + kLanes;
    }
    return {tile, taps_[2], steps_[2]};
  }

  DataType type_;
  bool is_backward_;
  float scale_, beta_, k_;
  int64_t outer_, inner_;
  Axes sizes_, taps_, steps_;
  int64_t width_, sample_, samples_, border_ = 0, mirrored_border_ = 0;
};

PRIMLIB_KERNEL(Lrn);

}  // namespace
}  // namespace primlib
