// ChannelGroup::map. The usual passes have loops of their own, which test for nothing.
#include "base/relay.h"
#include "tiles/normalization/channel_groups.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

// One more kind of number, which has all its bits set for a channel and none for padding.
constexpr int kIsReal = kNumbers;
using NumberColumns = Columns<float>[kNumbers + 1];

PRIMLIB_INLINE Vec only_where(Vec bits, Vec value) { return Vec(Bits(bits) & Bits(value)); }

// `number(kind, at)` is for the elements from `first + at` on.
template <class T, bool kUsual>
struct Forward : ChannelPass {
  static constexpr int kKinds = kSlope;

  template <class Number>
  PRIMLIB_INLINE void write(Outlet& outlet, int64_t first, int64_t count, Number number) const {
    const T* const from = static_cast<const T*>(src) + first;
    const Vec floor = splat(rectifies ? 0 : -kInfinity);
    const auto formula = [&](int64_t at, int lanes) {
      const Vec distance = fma(load_lanes(from + at, lanes), splat(shrink), -number(kMean, at));
      Vec y = fma(distance, number(kFactor, at), number(kOffset, at));
      if (!kUsual && addend) y += load_lanes(static_cast<const T*>(addend) + first + at, lanes);
      y = only_where(number(kIsReal, at), y);
      if (!kUsual && mask) store_lanes(mask + first + at, y <= 0.0f ? Vec{} : splat(1), lanes);
      return max(floor, y);
    };
    outlet.fill(static_cast<T*>(result) + first, count, formula, from + lead);
  }
};

template <class T, bool kUsual>
struct Backward : ChannelPass {
  static constexpr int kKinds = kNumbers;

  template <class Number>
  PRIMLIB_INLINE void write(Outlet& outlet, int64_t first, int64_t count, Number number) const {
    const T* const from = static_cast<const T*>(src) + first;
    const T* const gradients = static_cast<const T*>(diff_dst) + first;
    const auto formula = [&](int64_t at, int lanes) {
      const Vec is_real = number(kIsReal, at);
      Vec gradient = only_where(is_real, load_lanes(gradients + at, lanes));
      if (!kUsual && mask) gradient = load_lanes(mask + first + at, lanes) != 0 ? gradient : Vec{};
      if (!kUsual && addend) store_lanes(static_cast<T*>(addend) + first + at, gradient, lanes);
      if (!kUsual && has_global_stats) return gradient * number(kFactor, at);
      const Vec distance = only_where(is_real, load_lanes(from + at, lanes)) - number(kMean, at);
      const Vec drift = fma(distance, number(kSlope, at), number(kOffset, at));
      return fma(gradient, number(kFactor, at), -drift);
    };
    outlet.fill(static_cast<T*>(result) + first, count, formula, from + lead, gradients + lead);
  }
};

template <class Formula>
[[gnu::flatten, gnu::noinline]] void map_bands(const ChannelGroup& group, int64_t block,
                                               const Formula formula, const ChannelNumbers numbers,
                                               Outlet& outlet) {
  const Ints places = lane_indices() & int(group.layout.band - 1);
  group.for_each_segment(block, [&](int64_t first, int64_t count, int64_t channel) {
    Vec own[kNumbers + 1];
    unrolled<Formula::kKinds>([&](int kind) { own[kind] = group.of_band(numbers[kind], channel); });
    own[kIsReal] = Vec(places < int(group.channels - channel));
    formula.write(outlet, first, count, [&](int kind, int64_t) { return own[kind]; });
  });
}

template <bool kMayPad, class Formula>
[[gnu::flatten, gnu::noinline]] void map_columns(const ChannelGroup& group, int64_t block,
                                                 const Formula formula,
                                                 const NumberColumns& columns, Outlet& outlet) {
  group.for_each_segment(block, [&](int64_t first, int64_t count, int64_t) {
    formula.write(outlet, first, count, [&](int kind, int64_t at) {
      return kind == kIsReal && !kMayPad ? Vec(~Bits{}) : load(&columns[kind][at]);
    });
  });
}

// Sixteen blocks at a time still go forwards, which is the way that the CPU fetches ahead.
int64_t from_the_end(int64_t blocks, int64_t turn) {
  const int64_t index = blocks - 1 - turn;
  return (index | 15) < blocks ? index ^ 15 : index;
}

}  // namespace

void ChannelGroup::map(const ChannelPass& pass, const ChannelNumbers& numbers) const {
  const bool pads_columns = !layout.band && layout.repeat == 1 && channels < layout.group_channels;
  const bool is_usual =
      !pass.addend && !pass.mask && !(pass.diff_dst && pass.has_global_stats) && !pads_columns;
  NumberColumns columns;
  if (!layout.band && !is_usual) {
    std::fill_n(columns[kSlope].data(), channels, Vec(~Bits{})[0]);
    to_columns(columns[kSlope].data(), columns[kIsReal]);
  }
  for (int kind = 0; !layout.band && kind < (pass.diff_dst ? kNumbers : kSlope); ++kind) {
    to_columns(numbers[kind], columns[kind]);
  }
  const auto map_block = [&]<class T, bool kUsual>(int64_t block, Outlet& outlet) {
    const auto apply = [&](const auto& formula) {
      layout.band ? map_bands(*this, block, formula, numbers, outlet)
                  : map_columns<!kUsual>(*this, block, formula, columns, outlet);
    };
    pass.diff_dst ? apply(Backward<T, kUsual>{pass}) : apply(Forward<T, kUsual>{pass});
  };
  // A stream starts on a whole vector of memory, which must start a band too.
  const uintptr_t band_bytes = std::max<int64_t>(layout.band, 1) * size_of(pass.type);
  const bool streams = pass.streams && reinterpret_cast<uintptr_t>(pass.result) % band_bytes == 0;
  const auto map_blocks = [&](int64_t begin, int64_t end) {
    Outlet outlet(streams);
    for (int64_t turn = begin; turn < end; ++turn) {
      const int64_t block = layout.maps_backwards ? from_the_end(blocks_, turn) : turn;
      with_float_type(pass.type, [&]<class T>(T) {
        is_usual ? map_block.template operator()<T, true>(block, outlet)
                 : map_block.template operator()<T, false>(block, outlet);
      });
    }
  };
  parallel_relay(blocks_, nanoseconds_ / blocks_, layout.group_bytes / blocks_, map_blocks);
}

}  // namespace primlib
