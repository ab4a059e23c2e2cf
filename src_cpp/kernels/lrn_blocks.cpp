// Local response normalisation over five channels, where those lie in planes or in blocks. Its
// buffers are src and dst. In blocks, shuffles bring each lane its neighbours, from its own strand
// and the two beside it.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "simd/estimates.h"
#include "tiles/channel_blocks.h"
#include "tiles/convert.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

constexpr int kReach = 2;
constexpr double kNanosecondsPerValue = 0.15;

class LrnBlocks : public Kernel {
 public:
  explicit LrnBlocks(const Plan& plan)
      : blocks_(plan["blocks"]),
        type_(data_type(plan["dtype"])),
        scale_(plan["scale"].real()),
        k_(plan["k"].real()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    with_float_type(type_, [&]<class T>(T) {
      blocks_.for_each_stretch(blocks_.strands, sizeof(T), kNanosecondsPerValue,
                               [&](int64_t strand, int64_t at, int64_t count) {
                                 const T* const src = static_cast<const T*>(buffers[0]) + at;
                                 T* const to =
                                     static_cast<T*>(buffers[1]) + at + blocks_.offset_of(strand);
                                 blocks_.block == 1 ? in_planes(src, to, strand, count)
                                                    : in_blocks(src, to, strand, count);
                               });
    });
  }

 private:
  template <class T>
  [[gnu::flatten]] void in_planes(const T* src, T* to, int64_t channel, int64_t count) const {
    constexpr int kSize = 2 * kReach + 1;
    const T* from[kSize];
    Ints is_real[kSize];
    unrolled<kSize>([&](int i) {
      const int64_t wanted = channel + i - kReach;
      const int64_t own = std::clamp<int64_t>(wanted, 0, blocks_.channels - 1);
      from[i] = src + own * blocks_.plane, is_real[i] = Ints{} - (own == wanted);
    });
    const float scale = scale_, k = k_;
    fill_run(to, count, [&](int64_t at, int lanes) {
      __builtin_prefetch(from[kSize - 1] + blocks_.plane + at, 0, 2);
      Vec sum{};
      unrolled<kSize>([&](int i) {
        const Vec x = Vec(Ints(load_lanes(from[i] + at, lanes)) & is_real[i]);
        sum = fma(x, x, sum);
      });
      return load_lanes(from[kReach] + at, lanes) * inverse_three_quarters(k + scale * sum);
    });
  }

  template <class T>
  [[gnu::flatten]] void in_blocks(const T* src, T* to, int64_t strand, int64_t count) const {
    const int width = blocks_.width, step = blocks_.step;
    const Ints channels = blocks_.lane_channels();
    const T* from[3];
    Ints is_real[3], lefts[kReach], rights[kReach];
    unrolled<3>([&](int i) {
      const int64_t own = strand + i - 1;
      const int real = own < 0 ? 0 : std::min<int64_t>(blocks_.channels - own * width, width);
      from[i] = src + blocks_.offset_of(real > 0 ? own : strand);
      is_real[i] = channels < real;
    });
    unrolled<kReach>([&](int i) {
      lefts[i] = lane_indices() - (i + 1) + ((channels <= i) & (kLanes + width));
      rights[i] = lane_indices() + (i + 1) + ((channels >= width - 1 - i) & (kLanes - width));
    });
    const float scale = scale_, k = k_;
    const auto normalised = [&](int64_t at, int lanes) {
      Vec x[3], squares[3];
      unrolled<3>([&](int i) {
        x[i] = load_lanes(from[i] + at, lanes);
        squares[i] = is_real[i] ? x[i] * x[i] : Vec{};
      });
      Vec sum = squares[1];
      unrolled<kReach>([&](int i) {
        sum +=
            look_up(squares[1], squares[0], lefts[i]) + look_up(squares[1], squares[2], rights[i]);
      });
      return is_real[1] ? x[1] * inverse_three_quarters(k + scale * sum) : Vec{};
    };
    int64_t at = 0;
    for (; at + step <= count; at += step) {
      fetch_ahead(from[2] + at);
      store_normal(to + at, normalised(at, kLanes));
    }
    if (at < count) store_first(to + at, normalised(at, count - at), count - at);
  }

  ChannelBlocks blocks_;
  DataType type_;
  float scale_, k_;
};

PRIMLIB_KERNEL(LrnBlocks);

}  // namespace
}  // namespace primlib
