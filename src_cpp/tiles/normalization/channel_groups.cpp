#include "tiles/normalization/channel_groups.h"

#include "base/arithmetic.h"
#include "base/relay.h"

namespace primlib {

ChannelLayout::ChannelLayout(const Plan& plan)
    : channels(plan["channels"].integer()),
      group_channels(plan["group_channels"].integer()),
      runs(plan["runs"].integer()),
      run_length(plan["run_length"].integer()),
      piece_length(plan["piece_length"].integer()),
      span(plan["span"].integer()),
      band(plan["band"].integer()),
      repeat(plan["repeat"].integer()),
      block_runs(plan["block_runs"].integer()),
      block_length(plan["block_length"].integer()),
      parts(plan["parts"].integer()),
      maps_backwards(plan["maps_backwards"].flag()),
      group_nanoseconds(plan["group_nanoseconds"].real()),
      group_bytes(plan["group_bytes"].real()) {}

ChannelGroup::ChannelGroup(const ChannelLayout& layout, int64_t index, bool is_shared)
    : layout(layout),
      first_channel(std::min(index * layout.group_channels, layout.channels)),
      channels(std::min(layout.group_channels, layout.channels - first_channel)),
      first_element(index * layout.piece_length),
      length_(std::min(layout.piece_length, layout.run_length - first_element)),
      blocks_along_(divide_up(length_, layout.block_length)),
      blocks_(blocks_along_ * divide_up(layout.runs, layout.block_runs)),
      nanoseconds_(is_shared ? layout.group_nanoseconds / 2 : 0) {}

void ChannelGroup::for_each(const ChannelLayout& layout, FunctionRef<const ChannelGroup&> work) {
  // A group may have channels and no elements, or nothing but padding.
  const int64_t groups = layout.piece_length ? divide_up(layout.run_length, layout.piece_length)
                                             : divide_up(layout.channels, layout.group_channels);
  const int threads = num_threads();
  const auto turns = [&](int64_t tasks) { return double(divide_up(tasks, threads)) / tasks; };
  const bool is_shared =
      threads_for(layout.group_nanoseconds / 4) > 1 && turns(groups) > 1.2 * turns(layout.parts);
  const double cost = is_shared ? 0 : layout.group_nanoseconds;
  parallel_relay(groups, cost, layout.group_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) work(ChannelGroup(layout, index, is_shared));
  });
}

ChannelGroup::Block ChannelGroup::block(int64_t index) const {
  const int64_t run = index / blocks_along_ * layout.block_runs;
  const int64_t start = index % blocks_along_ * layout.block_length;
  return {first_element + run * layout.run_length + start,
          std::min(layout.block_runs, layout.runs - run),
          std::min(layout.block_length, length_ - start)};
}

void ChannelGroup::to_columns(const float* numbers, Columns<float>& columns) const {
  const int64_t period = layout.group_channels, span = layout.span, repeat = layout.repeat;
  // Each store of a whole vector spills over into what is written next.
  if (repeat > 1) {
    for (int64_t c = 0; c < channels; ++c) {
      const Vec number = splat(numbers[c]);
      for (int64_t at = 0; at < repeat; at += kLanes) store(&columns[c * repeat + at], number);
    }
    return;
  }
  for (int64_t start = 0; start < span; start += period) {
    for (int64_t c = 0; c < period; c += kLanes) {
      const int lanes = std::clamp<int64_t>(channels - c, 0, kLanes);
      store(&columns[start + c], load_lanes(numbers + c, lanes));
    }
  }
}

}  // namespace primlib
