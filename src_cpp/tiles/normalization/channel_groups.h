// Sums over the channels of a dense tensor, and maps of its elements by their channel's numbers.
//
// The tensor is `runs` runs, and a group of channels has one piece of each. A piece is a row of
// segments of `span` elements, which are of one of two kinds:
// - A plane of a `band` of channels that go round a vector a whole number of times: one channel if
//   they come first, or a block of them. Its numbers stay in registers.
// - Columns, if `band` is 0. They go round all the group's channels a whole number of times, with
//   `repeat` neighbouring elements for each: short planes fill vectors that way too.
//
// A group is summed in parts that depend only on the sizes. primlib/cpu/channel_groups.py plans it.
#pragma once

#include <array>

#include "base/plan.h"
#include "simd/lookup.h"
#include "tiles/convert.h"
#include "tiles/normalization/moments.h"

namespace primlib {

// The most channels of a group, and the longest segment that goes round them.
constexpr int64_t kMostColumns = 1024;

template <class T>
struct alignas(64) Columns : std::array<T, kMostColumns + kLanes> {};

struct ChannelLayout {
  explicit ChannelLayout(const Plan& plan);

  int64_t channels, group_channels, runs, run_length, piece_length, span, band, repeat;
  int64_t block_runs, block_length;  // A block is the unit of work, and of sums in f32.
  int64_t parts;
  bool maps_backwards;  // To meet first what the sums have left in the cache.
  double group_nanoseconds, group_bytes;
};

// The tensors of a pass, and what it does with them. Those that it lacks are null.
struct ChannelPass {
  DataType type;
  void* result;
  const void *src, *diff_dst;
  void* addend = nullptr;  // Backward writes its gradient here.
  uint8_t* mask = nullptr;
  bool rectifies = false, has_global_stats = false;
  float shrink = 1;      // Of src. See `measure_sets`.
  bool streams = false;  // Whether the result outgrows the caches.
  int64_t lead = 0;      // From an element to one that will then be read next, from memory.
};

// With distance = src * shrink - mean, forward gives distance * factor + offset, and backward
// diff_dst * factor - (distance * slope + offset).
enum { kMean, kFactor, kOffset, kSlope, kNumbers };

// For each of those kinds, an array with a number for each channel.
using ChannelNumbers = std::array<const float*, kNumbers>;
using ChannelSums = std::array<double*, 2>;

class ChannelGroup {
 public:
  // Calls `work(group)` on each. Threads share out either the groups or the blocks of each.
  static void for_each(const ChannelLayout& layout, FunctionRef<const ChannelGroup&> work);

  // Both sums of a `SumPair` for each channel. Backward has diff_dst for weights.
  void sum(const ChannelPass& pass, const float* pivots, ChannelSums sums) const;
  // Writes the results, with zeros in their padding.
  void map(const ChannelPass& pass, const ChannelNumbers& numbers) const;

  // Calls `visit(first element, elements, first channel of a band)` on a block's segments.
  template <class Visit>
  PRIMLIB_INLINE void for_each_segment(int64_t index, Visit visit) const {
    const auto [start, runs, length] = block(index);
    const int64_t span = layout.span, band = layout.band, stride = layout.run_length;
    for (int64_t run = 0, first = start; run < runs; ++run, first += stride) {
      for (int64_t at = 0, channel = 0; at < length; at += span, channel += band) {
        visit(first + at, std::min(span, length - at), channel);
      }
    }
  }

  // The numbers of a band, for each lane of its vectors.
  PRIMLIB_INLINE Vec of_band(const float* numbers, int64_t channel) const {
    if (layout.band == 1) return splat(numbers[channel]);
    const Vec own = load_first(numbers + channel, std::min(layout.band, channels - channel));
    return look_up(own, lane_indices() & int(layout.band - 1));
  }

  // Those of each column of a segment, with zeros for padding.
  void to_columns(const float* numbers, Columns<float>& columns) const;

  struct Block {
    int64_t first, runs, length;
  };
  Block block(int64_t index) const;

  const ChannelLayout& layout;
  const int64_t first_channel, channels, first_element;

 private:
  ChannelGroup(const ChannelLayout& layout, int64_t index, bool is_shared);

  int64_t length_, blocks_along_, blocks_;
  double nanoseconds_;  // Of one pass, or 0 where other threads have groups of their own.
};

}  // namespace primlib
