// Batch normalisation, forward and backward. A group of channels is summed and then written while
// it is still in cache. Buffers come in the orders of primlib/ops/batch_normalization.py.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/channel_groups.h"
#include "tiles/convert.h"
#include "tiles/normalization_formulas.h"

namespace primlib {
namespace {

class BatchNormalization : public Kernel {
 public:
  explicit BatchNormalization(const Plan& plan)
      : layout_(plan["layout"]),
        type_(data_type(plan["dtype"])),
        present_(plan["present"].integers()),
        samples_(plan["samples"].integers()),
        channel_stride_(plan["channel_stride"].integer()),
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
    with_float_type(type_, [&]<class T>(T) {
      ChannelGroup::for_each(layout_, [&](const ChannelGroup& group) {
        is_forward_ ? forward<T>(group, given) : backward<T>(group, given);
      });
    });
  }

 private:
  struct Buffers {
    void* all[10];

    template <class T>
    T* get(int index, int64_t offset = 0) const {
      return all[index] ? static_cast<T*>(all[index]) + offset : nullptr;
    }
  };

  template <class T>
  void forward(const ChannelGroup& group, const Buffers& buffers) const {
    enum { kDst, kSrc, kAddend, kMask, kScale, kShift, kMean, kVariance };
    const auto own = [&](int index) { return buffers.get<float>(index, group.first_channel); };
    Columns<float> numbers[Normalise<T>::kNumbers];
    auto &means = numbers[0], &factors = numbers[1], &shifts = numbers[2];
    float shrink = 1;
    if (has_global_stats_) {
      for_each_vector(group.channels, [&](int64_t c, int lanes) {
        store(&means[c], load_lanes(own(kMean) + c, lanes));
        store(&factors[c], 1.0f / sqrt(load_lanes(own(kVariance) + c, lanes) + epsilon_));
      });
    } else {
      Columns<float> variances;
      shrink =
          measure(group, buffers.get<T>(kSrc), {means.data(), variances.data(), factors.data()});
      if (own(kMean)) std::copy_n(means.data(), group.channels, own(kMean));
      if (own(kVariance)) std::copy_n(variances.data(), group.channels, own(kVariance));
    }
    for_each_vector(group.channels, [&](int64_t c, int lanes) {
      const Vec scale = own(kScale) ? load_lanes(own(kScale) + c, lanes) : splat(1);
      store(&means[c], load(&means[c]) * shrink);
      store(&factors[c], load(&factors[c]) * scale);
      store(&shifts[c], own(kShift) ? load_lanes(own(kShift) + c, lanes) : Vec{});
    });
    const Normalise<T> formula{{buffers.get<T>(kDst), streams_, lead_},
                               buffers.get<T>(kSrc),
                               buffers.get<T>(kAddend),
                               buffers.get<uint8_t>(kMask),
                               rectifies_ ? 0 : -kInfinity,
                               shrink};
    group.map(formula, numbers);
  }

  template <class T>
  float measure(const ChannelGroup& group, T* src, SetStatistics statistics) const {
    Columns<float> samples[kPivotSamples];
    for (int i = 0; i < kPivotSamples; ++i) {
      if (samples_.empty()) std::fill_n(samples[i].data(), group.channels, 0.0f);
      if (samples_.empty()) continue;
      const View view{src + group.first_element + samples_[i], 0, channel_stride_};
      to_f32(type_, view, 1, group.channels, samples[i].data(), 0);
    }
    for_each_vector(group.channels, [&](int64_t c, int) {
      const auto& [first, second, third, fourth] = samples;
      store(statistics.means + c,
            pivot_of(load(&first[c]), load(&second[c]), load(&third[c]), load(&fourth[c])));
    });
    Columns<double> sums[2];
    const auto sum = [&](float shrink, const float* pivots) {
      group.sum(Distances<T>{src, shrink}, pivots, sums);
      return [&](int64_t c) { return std::array{sums[0][c], sums[1][c]}; };
    };
    return measure_sets(group.channels, share_, epsilon_, statistics, sum);
  }

  template <class T>
  void backward(const ChannelGroup& group, const Buffers& buffers) const {
    enum {
      kDiffSrc,
      kSrc,
      kDiffDst,
      kDiffAddend,
      kMask,
      kScale,
      kMean,
      kVariance,
      kDiffScale,
      kDiffShift
    };
    const auto own = [&](int index) { return buffers.get<float>(index, group.first_channel); };
    const Gradients<T> gradients{buffers.get<T>(kSrc), buffers.get<T>(kDiffDst),
                                 buffers.get<uint8_t>(kMask)};
    Columns<float> numbers[Differentiate<T>::kNumbers];
    auto &means = numbers[0], &factors = numbers[1], &slopes = numbers[2], &drifts = numbers[3];
    std::copy_n(own(kMean), group.channels, means.data());
    if (!has_global_stats_ || own(kDiffScale) || own(kDiffShift)) {
      Columns<double> sums[2];
      group.sum(gradients, means.data(), sums);
      std::copy_n(sums[0].data(), group.channels, drifts.data());
      std::copy_n(sums[1].data(), group.channels, slopes.data());
    }
    for_each_vector(group.channels, [&](int64_t c, int lanes) {
      const Vec reciprocal = 1.0f / sqrt(load_lanes(own(kVariance) + c, lanes) + epsilon_);
      const Vec diff_shift = load(&drifts[c]), diff_scale = load(&slopes[c]) * reciprocal;
      if (own(kDiffScale)) store_lanes(own(kDiffScale) + c, diff_scale, lanes);
      if (own(kDiffShift)) store_lanes(own(kDiffShift) + c, diff_shift, lanes);
      const Vec factor = own(kScale) ? load_lanes(own(kScale) + c, lanes) * reciprocal : reciprocal;
      store(&factors[c], factor);
      store(&slopes[c], diff_scale * float(share_) * reciprocal * factor);
      store(&drifts[c], diff_shift * float(share_) * factor);
    });
    const Differentiate<T> formula{{buffers.get<T>(kDiffSrc), streams_, lead_},
                                   gradients,
                                   buffers.get<T>(kDiffAddend),
                                   has_global_stats_};
    group.map(formula, numbers);
  }

  ChannelLayout layout_;
  DataType type_;
  std::vector<int64_t> present_;
  std::vector<int64_t> samples_;  // The offsets of a few elements of a group's first channel.
  int64_t channel_stride_, lead_;
  double share_;  // Of one element in its channel.
  float epsilon_;
  bool is_forward_, has_global_stats_, rectifies_, streams_;
};

PRIMLIB_KERNEL(BatchNormalization);

}  // namespace
}  // namespace primlib
