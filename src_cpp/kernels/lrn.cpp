// Local response normalisation on dense tensors of outer x three axes x inner, all of one type.
// Its buffers are src and dst, or src, diff_dst and diff_src.
//
// Squares go into a tile with a border of zeros. There a window along any axis is a fixed stride,
// whatever the layout, so each sum is a few whole vectors.
#include <array>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "simd/estimates.h"
#include "simd/math.h"
#include "tiles/convert.h"
#include "tiles/outlet.h"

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

// The lanes of a and b, laid end to end, from `kFirst` on.
template <int kFirst>
PRIMLIB_INLINE Vec shifted(Vec a, Vec b) {
  return shuffle(a, b, [](int lane) { return lane + kFirst; });
}

class Lrn : public Kernel {
 public:
  explicit Lrn(const Plan& plan)
      : type_(data_type(plan["dtype"])),
        is_backward_(plan["is_backward"].flag()),
        streams_(plan["streams"].flag()),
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
    is_in_registers_ = !is_backward_ && inner_ == 1 && sizes_[0] * sizes_[1] == 1 &&
                       std::max(before[2], after[2]) <= 2 && sizes_[2] <= kLargeTile;
    samples_ = std::clamp<int64_t>(kSmallTile / sample_, 1, outer_);
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    with_float_type(type_, [&]<class T>(T) {
      // The usual exponent takes a fraction of the cost of a power.
      if (beta_ != 0.75f) return run<T>(buffers, [beta = beta_](Vec x) { return pow(x, -beta); });
      run<T>(buffers, [](Vec x) { return inverse_three_quarters(x); });
    });
  }

 private:
  template <class T, class Power>
  void run(void* const* buffers, Power power) const {
    const T *src = static_cast<const T*>(buffers[0]), *diff_dst = static_cast<const T*>(buffers[1]);
    T* result = static_cast<T*>(buffers[1 + is_backward_]);
    if (const int64_t length = sizes_[2]; is_in_registers_) {
      return parallel_relay(outer_, length * kNanosecondsPerVector / 2 / kLanes,
                            2 * length * sizeof(T), [&](int64_t begin, int64_t end) {
                              run_in_registers(src + begin * length, result + begin * length,
                                               (end - begin) * length, power);
                            });
    }
    const int64_t pieces = divide_up(inner_, width_), size = samples_ * sample_ + kLanes;
    const double cost = size / kLanes * kNanosecondsPerVector * (1 + is_backward_);
    const int64_t values = samples_ * sizes_[0] * sizes_[1] * sizes_[2] * width_;
    const double bytes = values * sizeof(T) * (2 + is_backward_);
    // The next tile is fetched during the arithmetic on this one.
    const int64_t lead = pieces == 1 ? values : width_;
    parallel_relay(
        divide_up(outer_, samples_) * pieces, cost, bytes,
        [&](int64_t task, int64_t end) __attribute__((flatten)) {
          Outlet outlet(streams_ && pieces == 1);
          const Scratch<float> room(5 * size);
          float *squares = room.data(), *terms = squares + size, *direct = terms + size;
          float* spare = direct + size;
          std::fill_n(squares, (1 + is_backward_) * size, 0.0f);
          const float scale = scale_, k = k_, slope = -2 * scale_ * beta_;
          const int64_t border = border_, mirrored_border = mirrored_border_;
          for (; task < end; ++task) {
            const auto each = [&](auto visit) {
              for_each_run(
                  task / pieces, task % pieces, [=](int64_t at, int64_t place, int64_t count) {
                    for_each_vector(count,
                                    [&](int64_t i, int lanes) { visit(at + i, place + i, lanes); });
                  });
            };
            const auto write = [&](auto value) {
              for_each_run(task / pieces, task % pieces,
                           [&](int64_t at, int64_t place, int64_t count) {
                             outlet.fill(result + at, count, [=](int64_t i, int lanes) {
                               __builtin_prefetch(src + at + i + lead, 0, 2);
                               return value(load_lanes(src + at + i, lanes), place + i);
                             });
                           });
            };
            each([=](int64_t at, int64_t place, int lanes) {
              const Vec x = load_lanes(src + at, lanes);
              store_lanes(squares + border + place, x * x, lanes);
            });
            const auto energy = window_sums(squares, spare);
            if (!is_backward_) {
              write([=](Vec x, int64_t place) { return x * power(k + scale * energy(place)); });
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
            write([=](Vec x, int64_t place) {
              return load(direct + place) + slope * x * shared(place);
            });
          }
        });
  }

  // Short windows along the innermost axis need no tile: shuffles bring each lane its neighbours.
  // The powers have a loop of their own, as one chain would be too long for the core to overlap.
  template <class T, class Power>
  [[gnu::flatten]] void run_in_registers(const T* src, T* dst, int64_t count, Power power) const {
    constexpr int64_t kBurst = Outlet::kBurstBytes / sizeof(float);
    const float scale = scale_, k = k_;
    const int length = sizes_[2], before = border_, after = mirrored_border_;
    // The places in a row that have a neighbour at a distance of 1 and of 2, on either side.
    const int firsts[] = {before > 0 ? 1 : length, before > 1 ? 2 : length};
    const int ends[] = {after > 0 ? length - 1 : 0, after > 1 ? length - 2 : 0};
    const int advance = kLanes % length;
    const auto squares = [=](int64_t at) {
      const int64_t lanes = std::min<int64_t>(count - at, kLanes);
      const Vec x = lanes > 0 ? load_lanes(src + at, lanes) : Vec{};
      return x * x;
    };
    Outlet outlet(streams_);
    Ints places = lane_indices() % length;
    Vec earlier{}, own = squares(0);
    alignas(kLineBytes) float bases[kBurst + kLanes];
    for (int64_t first = 0; first < count; first += kBurst) {
      const int64_t size = std::min(kBurst, count - first);
      const T* const upcoming = src + first + 2 * kBurst;  // Each loop fetches half of it.
      for (int64_t at = 0; at < size; at += kLanes) {
        __builtin_prefetch(upcoming + at / 2);
        const Vec later = squares(first + at + kLanes);
        const Vec left = (places >= firsts[0] ? shifted<kLanes - 1>(earlier, own) : Vec{}) +
                         (places >= firsts[1] ? shifted<kLanes - 2>(earlier, own) : Vec{});
        const Vec right = (places < ends[0] ? shifted<1>(own, later) : Vec{}) +
                          (places < ends[1] ? shifted<2>(own, later) : Vec{});
        store(bases + at, k + scale * (own + left + right));
        earlier = std::exchange(own, later);
        const Bits moved = Bits(places + advance), wrapped = moved - length;
        places = Ints(moved < wrapped ? moved : wrapped);
      }
      outlet.fill(dst + first, size, [&](int64_t at, int lanes) {
        __builtin_prefetch(upcoming + (kBurst + at) / 2);
        return load_lanes(src + first + at, lanes) * power(load(bases + at));
      });
    }
  }

  // Calls `visit(offset in the tensors, offset in a tile past its border, length)` on each run.
  template <class Visit>
  PRIMLIB_INLINE void for_each_run(int64_t group, int64_t piece, Visit visit) const {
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
            visit(offset, place, length);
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
  bool is_backward_, streams_, is_in_registers_;
  float scale_, beta_, k_;
  int64_t outer_, inner_;
  Axes sizes_, taps_, steps_;
  int64_t width_, sample_, samples_, border_ = 0, mirrored_border_ = 0;
};

PRIMLIB_KERNEL(Lrn);

}  // namespace
}  // namespace primlib
