// Both gradients of PReLU in one pass over dense tensors of outer x channels x inner, of one type.
// Its buffers are src, diff_dst, diff_src, and in f32 a slope for each channel and parts x channels
// partial sums of their gradients. Where the channels are in blocks, `inner` is pixels x block.
#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/convert.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerVector = 1.5;

template <class T>
struct Tensors {
  const T *src, *diff_dst;
  T* diff_src;

  // The tensors of a run of `count` values.
  PRIMLIB_INLINE Tensors run(int64_t first, int64_t count, Outlet& outlet) const {
    return {src + first, diff_dst + first, outlet.room_for(diff_src + first, count)};
  }

  // Writes one vector of diff_src, and returns its terms of the slopes' gradient.
  PRIMLIB_INLINE Vec step(int64_t at, int lanes, Vec slopes, Ints is_real = Ints{} - 1) const {
    const Vec x = load_lanes(src + at, lanes), gradient = load_lanes(diff_dst + at, lanes);
    store_lanes(diff_src + at, is_real ? x > 0.0f ? gradient : gradient * slopes : Vec{}, lanes);
    return is_real ? min(Vec{}, x) * gradient : Vec{};
  }
};

class PreluGradient : public Kernel {
 public:
  explicit PreluGradient(const Plan& plan)
      : type_(data_type(plan["dtype"])),
        outer_(plan["outer"].integer()),
        channels_(plan["channels"].integer()),
        inner_(plan["inner"].integer()),
        block_(plan["block"].integer()),
        part_(plan["part"].integer()),
        streams_(plan["streams"].flag()) {}

  void run(void* const* buffers) const override {
    with_float_type(type_, [&]<class T>(T) {
      const Tensors<T> tensors{static_cast<const T*>(buffers[0]), static_cast<const T*>(buffers[1]),
                               static_cast<T*>(buffers[2])};
      const float* slopes = static_cast<const float*>(buffers[3]);
      float* sums = static_cast<float*>(buffers[4]);
      if (block_ > 1) return in_blocks(tensors, slopes, sums);
      inner_ == 1 ? down(tensors, slopes, sums) : along(tensors, slopes, sums);
    });
  }

 private:
  // A part is that many rows of channels.
  template <class T>
  void down(Tensors<T> tensors, const float* slopes, float* sums) const {
    const double cost = part_ * divide_up(channels_, kLanes) * kNanosecondsPerVector;
    const double bytes = 3 * part_ * channels_ * sizeof(T);
    parallel_relay(divide_up(outer_, part_), cost, bytes, [&](int64_t begin, int64_t end) {
      Outlet outlet(streams_);
      const int64_t channels = channels_;
      std::fill(sums + begin * channels, sums + end * channels, 0.0f);
      for (int64_t part = begin; part < end; ++part) {
        float* own = sums + part * channels;
        const int64_t last = std::min(outer_, (part + 1) * part_);
        // The last lanes stay in a register: a load would wait on a masked store.
        Vec tail{};
        for (int64_t row = part * part_; row < last; ++row) {
          const Tensors<T> run = tensors.run(row * channels, channels, outlet);
          for_each_vector(channels, [=, &tail](int64_t at, int lanes) {
            fetch_ahead(run.src + at);
            fetch_ahead(run.diff_dst + at);
            const Vec terms = run.step(at, lanes, load_lanes(slopes + at, lanes));
            lanes == kLanes ? store(own + at, load(own + at) + terms) : void(tail += terms);
          });
        }
        store_first(own + channels - channels % kLanes, tail, channels % kLanes);
      }
    });
  }

  // A part is that many values of one channel.
  template <class T>
  void along(Tensors<T> tensors, const float* slopes, float* sums) const {
    const int64_t pieces = divide_up(inner_, part_);
    const double cost = divide_up(part_, kLanes) * kNanosecondsPerVector;
    const double bytes = 3 * sizeof(T) * inner_ / pieces;
    parallel_relay(outer_ * channels_ * pieces, cost, bytes, [&](int64_t task, int64_t end) {
      Outlet outlet(streams_);
      for (; task < end; ++task) {
        const int64_t row = task / pieces, piece = task % pieces, channel = row % channels_;
        const int64_t count = std::min(part_, inner_ - piece * part_);
        const Tensors<T> run = tensors.run(row * inner_ + piece * part_, count, outlet);
        const Vec slope = splat(slopes[channel]);
        sums[(row / channels_ * pieces + piece) * channels_ + channel] =
            long_sum(count, [=](int64_t at, int lanes) { return run.step(at, lanes, slope); });
      }
    });
  }

  // A part is that many values of one block.
  template <class T>
  void in_blocks(Tensors<T> tensors, const float* slopes, float* sums) const {
    constexpr int kPeriod = 32, kVectors = kPeriod / kLanes;
    const int64_t pieces = divide_up(inner_, part_), blocks = divide_up(channels_, block_);
    const auto take = [&](int64_t row, int64_t piece, Outlet& outlet) {
      const int64_t first = row % blocks * block_, count = std::min(part_, inner_ - piece * part_);
      const Tensors<T> run = tensors.run(row * inner_ + piece * part_, count, outlet);
      const int32_t last = block_ - 1, real = std::min(channels_ - first, block_);
      float pattern[kPeriod];
      for (int i = 0; i < kPeriod; ++i) pattern[i] = slopes[first + std::min(i & last, real - 1)];
      Vec totals[kVectors] = {};
      const auto step = [&](int64_t at, int i, int lanes) {
        fetch_ahead(run.diff_src + at + i * kLanes);
        const Ints is_real = ((lane_indices() + i * kLanes) & last) < real;
        totals[i] += run.step(at + i * kLanes, lanes, load(pattern + i * kLanes), is_real);
      };
      int64_t at = 0;
      for (; at + kPeriod <= count; at += kPeriod) {
        unrolled<kVectors>([&](int i) { step(at, i, kLanes); });
      }
      unrolled<kVectors>([&](int i) {
        const int64_t left = count - at - i * kLanes;
        if (left > 0) step(at, i, std::min<int64_t>(left, kLanes));
      });
      unrolled<kVectors>([&](int i) { store(pattern + i * kLanes, totals[i]); });
      for (int half = kPeriod / 2; half > last; half /= 2) {
        for (int i = 0; i < half; ++i) pattern[i] += pattern[i + half];
      }
      std::copy_n(pattern, real, sums + (row / blocks * pieces + piece) * channels_ + first);
    };
    const double values = double(inner_) / pieces;
    parallel_relay(outer_ * blocks * pieces, values / kLanes * kNanosecondsPerVector,
                   3 * sizeof(T) * values, [&](int64_t task, int64_t end) __attribute__((flatten)) {
                     Outlet outlet(streams_);
                     for (; task < end; ++task) take(task / pieces, task % pieces, outlet);
                   });
  }

  DataType type_;
  int64_t outer_, channels_, inner_, block_, part_;
  bool streams_;
};

PRIMLIB_KERNEL(PreluGradient);

}  // namespace
}  // namespace primlib
