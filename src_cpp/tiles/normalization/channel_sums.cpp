// ChannelGroup::sum.
#include "base/relay.h"
#include "tiles/normalization/channel_groups.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

// The terms of the backward sums: diff_dst where the ReLU let the value by, and src - mean.
template <class T>
struct Gradients {
  const T *src, *diff_dst;
  const uint8_t* mask;

  PRIMLIB_INLINE Terms operator()(int64_t at, int lanes, Vec mean) const {
    Vec gradient = in_register(load_lanes(diff_dst + at, lanes));
    if (mask) gradient = load_lanes(mask + at, lanes) != 0.0f ? gradient : Vec{};
    return {gradient, load_lanes(src + at, lanes) - mean};
  }
};

// Adds to each channel of a band the lanes that it has.
PRIMLIB_INLINE void add_band(Vec lanes, int band, int channels, double* sums) {
  for (int distance = kLanes / 2; distance >= band; distance /= 2) {
    lanes += look_up(lanes, lane_indices() ^ distance);
  }
  if (channels == kLanes) {
    Lanes<double>::type totals;
    std::memcpy(&totals, sums, sizeof(totals));
    totals += __builtin_convertvector(lanes, decltype(totals));
    std::memcpy(sums, &totals, sizeof(totals));
    return;
  }
#pragma GCC unroll 1
  for (int c = 0; c < channels; ++c) sums[c] += lanes[c];
}

template <class Read>
[[gnu::flatten, gnu::noinline]] void sum_bands(const ChannelGroup& group, int64_t block,
                                               const Read terms, const float* pivots,
                                               ChannelSums sums) {
  const int64_t band = group.layout.band;
  group.for_each_segment(block, [&](int64_t first, int64_t count, int64_t c) {
    const Vec pivot = group.of_band(pivots, c);
    const SumPair pair = sum_terms_by_lane(
        count, [&](int64_t at, int lanes) { return terms(first + at, lanes, pivot); });
    if (band == 1) {
      sums[0][c] += sum_of_lanes(pair.first);
      sums[1][c] += sum_of_lanes(pair.second);
      return;
    }
    add_band(pair.first, band, std::min(band, group.channels - c), sums[0] + c);
    add_band(pair.second, band, std::min(band, group.channels - c), sums[1] + c);
  });
}

// Adds `segments` segments that lie `stride` apart to `columns`, kAtOnce at a time and then singly.
template <int kAtOnce = 4, class Read>
[[gnu::flatten, gnu::noinline]] void add_segments(const Read terms, int64_t first, int64_t segments,
                                                  int64_t stride, int64_t count,
                                                  const float* pivots, Columns<float>* columns) {
  for (; segments >= kAtOnce; segments -= kAtOnce, first += kAtOnce * stride) {
    for_each_vector(count, [&](int64_t column, int lanes) {
      const Vec pivot = in_register(load(pivots + column));
      SumPair pair;
      unrolled<kAtOnce>([&](int i) {
        const int64_t at = first + i * stride + column;
        fetch_ahead(terms.src + at);
        if constexpr (requires { terms.diff_dst; }) fetch_ahead(terms.diff_dst + at);
        pair.add(terms(at, lanes, pivot));
      });
      pair = pair.in_first(lanes);
      store(&columns[0][column], load(&columns[0][column]) + pair.first);
      store(&columns[1][column], load(&columns[1][column]) + pair.second);
    });
  }
  if constexpr (kAtOnce > 1) {
    if (segments) add_segments<1>(terms, first, segments, stride, count, pivots, columns);
  }
}

void fold_columns(const ChannelGroup& group, float* columns, double* sums) {
  const int64_t channels = group.channels, repeat = group.layout.repeat;
  for (int64_t c = 0; repeat > 1 && c < channels; ++c, columns += repeat) {
    Vec sum{};
    for_each_vector(repeat, [&](int64_t at, int lanes) { sum += load_lanes(columns + at, lanes); });
    sums[c] += sum_of_lanes(sum);
  }
  if (repeat > 1) return;
  const int64_t period = group.layout.group_channels;
  for (int64_t rounds = group.layout.span / period; rounds > 1; rounds -= rounds / 2) {
    const float* const upper = columns + (rounds - rounds / 2) * period;
    for_each_vector(rounds / 2 * period, [&](int64_t at, int lanes) {
      store(columns + at, load(columns + at) + load_lanes(upper + at, lanes));
    });
  }
  for (int64_t c = 0; c < channels; ++c) sums[c] += columns[c];
}

template <class Read>
void sum_columns(const ChannelGroup& group, int64_t block, const Read& terms, const float* pivots,
                 ChannelSums sums) {
  const auto [first, runs, length] = group.block(block);
  const int64_t span = group.layout.span, stride = group.layout.run_length;
  Columns<float> columns[2];
  for (auto& each : columns) std::fill_n(each.data(), span + kLanes, 0.0f);
  const int64_t whole = length / span, rest = length % span;
  if (whole == 1) add_segments(terms, first, runs, stride, span, pivots, columns);
  for (int64_t run = 0; whole > 1 && run < runs; ++run) {
    add_segments(terms, first + run * stride, whole, span, span, pivots, columns);
  }
  if (rest) add_segments(terms, first + whole * span, runs, stride, rest, pivots, columns);
  for (int i : {0, 1}) fold_columns(group, columns[i].data(), sums[i]);
}

void sum_block(const ChannelGroup& group, int64_t block, const ChannelPass& pass,
               const float* pivots, ChannelSums sums) {
  const auto add = [&](const auto& terms) {
    group.layout.band ? sum_bands(group, block, terms, pivots, sums)
                      : sum_columns(group, block, terms, pivots, sums);
  };
  with_float_type(pass.type, [&]<class T>(T) {
    const T *src = static_cast<const T*>(pass.src), *diff = static_cast<const T*>(pass.diff_dst);
    diff ? add(Gradients<T>{src, diff, pass.mask}) : add(Distances<T>{src, pass.shrink});
  });
}

}  // namespace

void ChannelGroup::sum(const ChannelPass& pass, const float* pivots, ChannelSums sums) const {
  Columns<float> columns;
  if (!layout.band) to_columns(std::exchange(pivots, columns.data()), columns);
  const int64_t parts = layout.parts, pitch = 2 * channels + kAlignment / sizeof(double);
  const Scratch<double> partial((parts - 1) * pitch);
  const auto sums_of = [&](int64_t part) {
    if (part == 0) return sums;
    return ChannelSums{&partial[(part - 1) * pitch], &partial[(part - 1) * pitch + channels]};
  };
  // About half of the bytes are not touched until the map.
  const double part_bytes = layout.group_bytes / 2 / parts;
  parallel_relay(parts, nanoseconds_ / parts, part_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      for (double* each : sums_of(part)) std::fill_n(each, channels, 0.0);
      const Range blocks = split_evenly(blocks_, parts, part);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        sum_block(*this, block, pass, pivots, sums_of(part));
      }
    }
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int i : {0, 1}) {
      const double* const own = sums_of(part)[i];
      for (int64_t c = 0; c < channels; ++c) sums[i][c] += own[c];
    }
  }
}

}  // namespace primlib
