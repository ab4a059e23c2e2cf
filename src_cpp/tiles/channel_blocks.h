// A dense tensor of samples x blocks of channels x pixels x `block`, where that is a power of two.
//
// A strand is the channels that share a vector: a part of a wide block, or a whole narrow one, and
// then the vector has several pixels of it.
#pragma once

#include <algorithm>

#include "base/arithmetic.h"
#include "base/plan.h"
#include "base/relay.h"
#include "simd/vec.h"

namespace primlib {

struct ChannelBlocks {
  // primlib/cpu/channel_blocks.py makes the plan.
  explicit ChannelBlocks(const Plan& plan)
      : samples(plan["samples"].integer()),
        channels(plan["channels"].integer()),
        block(plan["block"].integer()),
        plane(plan["pixels"].integer() * block),
        width(std::min<int>(block, kLanes)),
        step(std::max<int>(block, kLanes)),
        strands(divide_up(channels, block) * block / width) {}

  int64_t offset_of(int64_t strand) const {
    return strand * width / block * plane + strand * width % block;
  }

  // The channel of each lane, within its strand.
  Ints lane_channels() const { return lane_indices() & (width - 1); }

  // Calls `visit(part, offset, count)` in parallel, for each of `parts` on each stretch of pixels.
  // That is `count` values of each block, which all stay in L2, from `offset` on in the first.
  template <class Visit>
  void for_each_stretch(int64_t parts, int64_t item_bytes, double nanoseconds_a_value,
                        Visit visit) const {
    constexpr int64_t kCachedValues = 64 << 10, kShortest = 1024, kUnit = 64;
    const int64_t blocks = divide_up(channels, block);
    const int64_t longest = std::clamp(kCachedValues / blocks, kShortest, 4 * kShortest);
    const int64_t length = divide_up(plane, divide_up(plane, longest) * kUnit) * kUnit;
    const int64_t stretches = divide_up(plane, length);
    const double values = double(blocks) * plane / stretches / parts;
    parallel_relay(samples * stretches * parts, values * nanoseconds_a_value,
                   2 * values * item_bytes, [&](int64_t task, int64_t end) {
                     for (; task < end; ++task) {
                       const int64_t first = task / parts % stretches * length;
                       visit(task % parts, task / parts / stretches * blocks * plane + first,
                             std::min(length, plane - first));
                     }
                   });
  }

  int64_t samples, channels, block, plane;
  int width, step;  // The channels of a strand, and the values from one of its vectors to the next.
  int64_t strands;
};

}  // namespace primlib
