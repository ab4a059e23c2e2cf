// Sums over the channels of a dense tensor, and maps of its elements by their channel's numbers.
//
// The tensor is `runs` runs, and a group of channels has one piece of each. A piece is a row of
// segments of `span` elements. In a planar layout a segment is of one channel. In the others each
// segment goes round the group's channels a whole number of times, with `repeat` neighbouring
// elements for each: short planes fill vectors that way too.
//
// A group is summed in parts that depend only on the sizes. primlib/cpu/channel_groups.py plans it.
#pragma once

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/plan.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "tiles/moments.h"
#include "tiles/outlet.h"

namespace primlib {

// The most channels of a group, and the longest segment that goes round them.
constexpr int64_t kMostColumns = 1024;

template <class T>
struct alignas(64) Columns : std::array<T, kMostColumns + kLanes> {};

struct ChannelLayout {
  explicit ChannelLayout(const Plan& plan)
      : channels(plan["channels"].integer()),
        group_channels(plan["group_channels"].integer()),
        runs(plan["runs"].integer()),
        run_length(plan["run_length"].integer()),
        piece_length(plan["piece_length"].integer()),
        span(plan["span"].integer()),
        repeat(plan["repeat"].integer()),
        block_runs(plan["block_runs"].integer()),
        block_length(plan["block_length"].integer()),
        parts(plan["parts"].integer()),
        is_planar(plan["is_planar"].flag()),
        maps_backwards(plan["maps_backwards"].flag()),
        group_nanoseconds(plan["group_nanoseconds"].real()),
        group_bytes(plan["group_bytes"].real()) {}

  int64_t channels, group_channels, runs, run_length, piece_length, span, repeat;
  int64_t block_runs, block_length;  // A block is the unit of work, and of sums in f32.
  int64_t parts;
  bool is_planar;
  bool maps_backwards;  // To meet first what the sums have left in the cache.
  double group_nanoseconds, group_bytes;
};

class ChannelGroup {
 public:
  // Calls `work(group)` on each. Threads share out either the groups or the blocks of each.
  template <class Work>
  static void for_each(const ChannelLayout& layout, const Work& work) {
    const int64_t groups = divide_up(layout.channels, layout.group_channels);
    const int threads = num_threads();
    const auto turns = [&](int64_t tasks) { return double(divide_up(tasks, threads)) / tasks; };
    const bool is_shared =
        threads_for(layout.group_nanoseconds / 4) > 1 && turns(groups) > 1.2 * turns(layout.parts);
    const double cost = is_shared ? 0 : layout.group_nanoseconds;
    parallel_relay(groups, cost, layout.group_bytes, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index)
        work(ChannelGroup(layout, index, is_shared));
    });
  }

  const int64_t first_channel, channels, first_element;

  // Both sums of `terms(at, lanes, pivot)` for each channel.
  template <class Read>
  void sum(const Read& terms, const float* own_pivots, Columns<double> (&sums)[2]) const {
    Columns<float> pivots;
    for_each_vector(channels, [&](int64_t c, int lanes) {
      store(&pivots[c], load_lanes(own_pivots + c, lanes));
    });
    fill_segment(pivots);
    const int64_t parts = layout_.parts, pitch = 2 * channels + kAlignment / sizeof(double);
    const Scratch<double> partial((parts - 1) * pitch);
    // About half of the bytes are not touched until the map.
    const double part_bytes = layout_.group_bytes / 2 / parts;
    parallel_relay(parts, nanoseconds_ / parts, part_bytes, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        double* const own = part ? &partial[(part - 1) * pitch] : nullptr;
        sum_part(terms, pivots, split_evenly(blocks_, parts, part),
                 {own ? own : sums[0].data(), own ? own + channels : sums[1].data()});
      }
    });
    for (const double* own = partial.data(); own < partial.data() + (parts - 1) * pitch;
         own += pitch) {
      for (int64_t c = 0; c < channels; ++c) sums[0][c] += own[c];
      for (int64_t c = 0; c < channels; ++c) sums[1][c] += own[channels + c];
    }
  }

  // Calls `formula.segment(outlet, at, count, numbers_at)`, where `numbers_at(i)` gives a vector of
  // each kind of number for the elements from `at + i` on. It overwrites `numbers`.
  template <class Formula, int kCount>
  void map(const Formula& formula, Columns<float> (&numbers)[kCount]) const {
    for (Columns<float>& each : numbers) fill_segment(each);
    parallel_relay(blocks_, nanoseconds_ / blocks_, layout_.group_bytes / blocks_,
                   [&](int64_t begin, int64_t end) {
                     Outlet outlet(formula.streams);
                     for (int64_t i = begin; i < end; ++i) {
                       map_block(formula, numbers,
                                 block(layout_.maps_backwards ? from_the_end(i) : i), outlet);
                     }
                   });
  }

 private:
  struct Block {
    int64_t first, runs, length;
  };

  // An array of vectors would be copied through memory, in halves, on AVX2.
  struct Column {
    const Columns<float>* numbers;
    int64_t index;

    PRIMLIB_INLINE Vec operator[](int kind) const { return load(&numbers[kind][index]); }
  };

  ChannelGroup(const ChannelLayout& layout, int64_t index, bool is_shared)
      : first_channel(index * layout.group_channels),
        channels(std::min(layout.group_channels, layout.channels - first_channel)),
        first_element(index * layout.piece_length),
        layout_(layout),
        length_(std::min(layout.piece_length, layout.run_length - first_element)),
        blocks_along_(divide_up(length_, layout.block_length)),
        blocks_(blocks_along_ * divide_up(layout.runs, layout.block_runs)),
        nanoseconds_(is_shared ? layout.group_nanoseconds / 2 : 0) {}

  // Sixteen blocks at a time still go forwards, which is the way that the CPU fetches ahead.
  int64_t from_the_end(int64_t turn) const {
    const int64_t index = blocks_ - 1 - turn;
    return (index | 15) < blocks_ ? index ^ 15 : index;
  }

  Block block(int64_t index) const {
    const int64_t run = index / blocks_along_ * layout_.block_runs;
    const int64_t start = index % blocks_along_ * layout_.block_length;
    return {first_element + run * layout_.run_length + start,
            std::min(layout_.block_runs, layout_.runs - run),
            std::min(layout_.block_length, length_ - start)};
  }

  void fill_segment(Columns<float>& numbers) const {
    if (layout_.is_planar) return;
    const int64_t period = layout_.group_channels, span = layout_.span, repeat = layout_.repeat;
    if (repeat > 1) {
      for (int64_t c = channels - 1; c >= 0; --c) {
        const Vec value = splat(numbers[c]);
        for_each_vector(repeat, [&](int64_t at, int lanes) {
          store_lanes(&numbers[c * repeat + at], value, lanes);
        });
      }
      return;
    }
    std::fill(&numbers[channels], &numbers[period], 0.0f);
    for (int64_t done = period; done < span; done *= 2) {
      std::copy_n(&numbers[0], std::min(done, span - done), &numbers[done]);
    }
  }

  template <class Formula, int kCount>
  __attribute__((flatten, noinline)) void map_block(const Formula formula,
                                                    const Columns<float> (&numbers)[kCount],
                                                    const Block block, Outlet& outlet) const {
    const int64_t span = layout_.span, stride = layout_.run_length;
    for (int64_t run = 0, first = block.first; run < block.runs; ++run, first += stride) {
      for (int64_t at = 0, index = 0; at < block.length; at += span, ++index) {
        const int64_t count = std::min(span, block.length - at);
        if (layout_.is_planar) {
          Vec own[kCount];
          unrolled<kCount>([&](int i) { own[i] = splat(numbers[i][index]); });
          formula.segment(outlet, first + at, count, [&](int64_t) -> const Vec* { return own; });
        } else {
          formula.segment(outlet, first + at, count, [&](int64_t i) { return Column{numbers, i}; });
        }
      }
    }
  }

  template <class Read>
  __attribute__((flatten, noinline)) void sum_part(const Read terms, const Columns<float>& pivots,
                                                   Range blocks,
                                                   std::array<double*, 2> sums) const {
    const int64_t span = layout_.span, stride = layout_.run_length;
    for (double* each : sums) std::fill_n(each, channels, 0.0);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const Block own = block(index);
      if (!layout_.is_planar) {
        sum_round(terms, pivots, own, sums);
        continue;
      }
      for (int64_t run = 0, first = own.first; run < own.runs; ++run, first += stride) {
        for (int64_t at = 0, c = 0; at < own.length; at += span, ++c) {
          const Vec pivot = splat(pivots[c]);
          const auto pair = sum_terms(std::min(span, own.length - at), [&](int64_t i, int lanes) {
            return terms(first + at + i, lanes, pivot);
          });
          sums[0][c] += pair[0];
          sums[1][c] += pair[1];
        }
      }
    }
  }

  // Sums each column of a block's segments, a few segments at a time, and then folds the columns.
  template <class Read>
  void sum_round(const Read& terms, const Columns<float>& pivots, const Block& block,
                 std::array<double*, 2> sums) const {
    constexpr int kAtOnce = 4;
    const int64_t span = layout_.span, period = layout_.group_channels, repeat = layout_.repeat;
    Columns<float> columns[2];
    for (auto& each : columns) std::fill_n(each.data(), divide_up(span, kLanes) * kLanes, 0.0f);
    const auto add = [&]<int kSegments>(int64_t first, int64_t stride, int64_t count) {
      for_each_vector(count, [&](int64_t column, int lanes) {
        const Vec pivot = load(&pivots[column]);
        SumPair pair;
        unrolled<kSegments>([&](int i) {
          terms.fetch_ahead_of(first + i * stride + column);
          pair.add(terms(first + i * stride + column, lanes, pivot));
        });
        store_lanes(&columns[0][column], load(&columns[0][column]) + pair.first, lanes);
        store_lanes(&columns[1][column], load(&columns[1][column]) + pair.second, lanes);
      });
    };
    const auto add_segments = [&](int64_t first, int64_t segments, int64_t stride, int64_t count) {
      for (; segments >= kAtOnce; segments -= kAtOnce, first += kAtOnce * stride) {
        add.template operator()<kAtOnce>(first, stride, count);
      }
      for (; segments > 0; --segments, first += stride) add.template operator()<1>(first, 0, count);
    };
    const int64_t whole = block.length / span, rest = block.length % span;
    if (whole == 1) add_segments(block.first, block.runs, layout_.run_length, span);
    for (int64_t run = 0; whole > 1 && run < block.runs; ++run) {
      add_segments(block.first + run * layout_.run_length, whole, span, span);
    }
    if (rest) add_segments(block.first + whole * span, block.runs, layout_.run_length, rest);
    for (int i = 0; i < 2; ++i) {
      for (int64_t c = 0; repeat > 1 && c < channels; ++c) {
        const float* own = &columns[i][c * repeat];
        sums[i][c] +=
            long_sum(repeat, [&](int64_t at, int lanes) { return load_lanes(own + at, lanes); });
      }
      for (int64_t start = 0; repeat == 1 && start < span; start += period) {
        for (int64_t c = 0; c < channels; ++c) sums[i][c] += columns[i][start + c];
      }
    }
  }

  const ChannelLayout& layout_;
  int64_t length_, blocks_along_, blocks_;
  double nanoseconds_;  // Of one pass, or 0 where other threads have groups of their own.
};

}  // namespace primlib
