// Batch normalisation, forward and backward. A group of channels is summed and then written while
// it is still in cache. Buffers come in the orders of primlib/ops/batch_normalization.py.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/normalization/channel_groups.h"

namespace primlib {
namespace {

class BatchNormalization : public Kernel {
 public:
  explicit BatchNormalization(const Plan& plan)
      : layout_(plan["layout"]),
        type_(data_type(plan["dtype"])),
        present_(plan["present"].integers()),
        samples_(plan["samples"].integers()),
        width_(plan["width"].integer()),
        plane_(plan["plane"].integer()),
        lead_(plan["lead"].integer()),
        share_(plan["share"].real()),
        epsilon_(plan["epsilon"].real()),
        is_forward_(plan["is_forward"].flag()),
        has_global_stats_(plan["has_global_stats"].flag()),
        rectifies_(plan["rectifies"].flag()),
        streams_(plan["streams"].flag()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    Buffers given;
    for (size_t i = 0; i < present_.size(); ++i) given.all[i] = present_[i] ? buffers[i] : nullptr;
    ChannelGroup::for_each(layout_, [&](const ChannelGroup& group) {
      is_forward_ ? forward(group, given) : backward(group, given);
    });
  }

 private:
  struct Buffers {
    void* all[10];

    float* of_group(int index, const ChannelGroup& group) const {
      return all[index] ? static_cast<float*>(all[index]) + group.first_channel : nullptr;
    }
  };

  ChannelPass pass_on(const Buffers& buffers) const {
    void* const* const rest = buffers.all + (is_forward_ ? 2 : 3);
    return {.type = type_,
            .result = buffers.all[0],
            .src = buffers.all[1],
            .diff_dst = is_forward_ ? nullptr : buffers.all[2],
            .addend = rest[0],
            .mask = static_cast<uint8_t*>(rest[1]),
            .rectifies = rectifies_,
            .has_global_stats = has_global_stats_,
            .streams = streams_,
            .lead = lead_};
  }

  void forward(const ChannelGroup& group, const Buffers& buffers) const {
    enum { kScale = 4, kShift, kMeans, kVariances };
    const auto own = [&](int index) { return buffers.of_group(index, group); };
    ChannelPass pass = pass_on(buffers);
    Columns<float> means, factors, shifts;
    if (has_global_stats_) {
      for_each_vector(group.channels, [&](int64_t c, int lanes) {
        store(&means[c], load_lanes(own(kMeans) + c, lanes));
        store(&factors[c], 1.0f / sqrt(load_lanes(own(kVariances) + c, lanes) + epsilon_));
      });
    } else {
      Columns<float> variances;
      pass.shrink = measure(group, pass, {means.data(), variances.data(), factors.data()});
      if (own(kMeans)) std::copy_n(means.data(), group.channels, own(kMeans));
      if (own(kVariances)) std::copy_n(variances.data(), group.channels, own(kVariances));
    }
    for_each_vector(group.channels, [&](int64_t c, int lanes) {
      const Vec scale = own(kScale) ? load_lanes(own(kScale) + c, lanes) : splat(1);
      store(&means[c], load(&means[c]) * pass.shrink);
      store(&factors[c], load(&factors[c]) * scale);
      store(&shifts[c], own(kShift) ? load_lanes(own(kShift) + c, lanes) : Vec{});
    });
    group.map(pass, {means.data(), factors.data(), shifts.data()});
  }

  // Each store of a whole vector spills over into what is written next.
  void choose_pivots(const ChannelGroup& group, const void* src, float* pivots) const {
    if (samples_.empty()) return std::fill(pivots, pivots + group.channels, 0.0f);
    with_float_type(type_, [&]<class T>(T) {
      const T* plane = static_cast<const T*>(src) + group.first_element;
      for (int64_t c = 0; c < group.channels; c += width_, plane += plane_) {
        for_each_vector(std::min(width_, group.channels - c), [&](int64_t at, int lanes) {
          const auto sample = [&](int i) { return load_lanes(plane + samples_[i] + at, lanes); };
          store(pivots + c + at, pivot_of(sample(0), sample(1), sample(2), sample(3)));
        });
      }
    });
  }

  float measure(const ChannelGroup& group, ChannelPass pass, SetStatistics statistics) const {
    choose_pivots(group, pass.src, statistics.means);
    Columns<double> sums[2];
    const auto sum = [&](float shrink, const float* pivots) {
      pass.shrink = shrink;
      group.sum(pass, pivots, {sums[0].data(), sums[1].data()});
      return [&](int64_t c) { return std::array{sums[0][c], sums[1][c]}; };
    };
    return measure_sets(group.channels, share_, epsilon_, statistics, sum);
  }

  void backward(const ChannelGroup& group, const Buffers& buffers) const {
    enum { kScale = 5, kMeans, kVariances, kDiffScale, kDiffShift };
    const auto own = [&](int index) { return buffers.of_group(index, group); };
    const ChannelPass pass = pass_on(buffers);
    Columns<float> factors, slopes, drifts;
    if (!has_global_stats_ || own(kDiffScale) || own(kDiffShift)) {
      Columns<double> sums[2];
      group.sum(pass, own(kMeans), {sums[0].data(), sums[1].data()});
      std::copy_n(sums[0].data(), group.channels, drifts.data());
      std::copy_n(sums[1].data(), group.channels, slopes.data());
    }
    for_each_vector(group.channels, [&](int64_t c, int lanes) {
      const Vec reciprocal = 1.0f / sqrt(load_lanes(own(kVariances) + c, lanes) + epsilon_);
      const Vec diff_shift = load(&drifts[c]), diff_scale = load(&slopes[c]) * reciprocal;
      if (own(kDiffScale)) store_lanes(own(kDiffScale) + c, diff_scale, lanes);
      if (own(kDiffShift)) store_lanes(own(kDiffShift) + c, diff_shift, lanes);
      const Vec factor = own(kScale) ? load_lanes(own(kScale) + c, lanes) * reciprocal : reciprocal;
      store(&factors[c], factor);
      store(&slopes[c], diff_scale * float(share_) * reciprocal * factor);
      store(&drifts[c], diff_shift * float(share_) * factor);
    });
    group.map(pass, {own(kMeans), factors.data(), drifts.data(), slopes.data()});
  }

  ChannelLayout layout_;
  DataType type_;
  std::vector<int64_t> present_;
  std::vector<int64_t> samples_;  // The offsets of a few elements of a group's first channel.
  int64_t width_, plane_;         // Channels lie side by side in planes of this many elements.
  int64_t lead_;
  double share_;  // Of one element in its channel.
  float epsilon_;
  bool is_forward_, has_global_stats_, rectifies_, streams_;
};

PRIMLIB_KERNEL(BatchNormalization);

}  // namespace
}  // namespace primlib
