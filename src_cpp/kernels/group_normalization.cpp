// Group normalisation. A unit is a few groups of a sample that lie apart from the others: all of
// them if the channels come last. Its channels are summed as in batch normalisation, the sums of
// each group are added, and it is written while it is still in cache.
#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/normalization/channel_groups.h"
#include "tiles/normalization/sample_normalization.h"

namespace primlib {
namespace {

using Tensors = NormalizationTensors<void>;

// Where a unit starts: among all elements, among all groups, and among the channels.
struct Unit {
  int64_t element, set, channel;
};

// The numbers and the sums of each channel of a unit, and room for the statistics of its groups.
struct Ledger {
  Ledger(int64_t count, int64_t groups)
      : count(count), all_numbers(kNumbers * count + 3 * groups), all_sums(2 * count) {}
  float* numbers(int kind) const { return all_numbers.data() + kind * count; }
  float* spare() const { return numbers(kNumbers); }
  double* sums(int kind) const { return all_sums.data() + kind * count; }

  int64_t count;
  Scratch<float> all_numbers;
  Scratch<double> all_sums;
};

void sum(const ChannelLayout& layout, const ChannelPass& pass, const Ledger& ledger) {
  ChannelGroup::for_each(layout, [&](const ChannelGroup& part) {
    const int64_t c = part.first_channel;
    part.sum(pass, ledger.numbers(kMean) + c, {ledger.sums(0) + c, ledger.sums(1) + c});
  });
}

void map(const ChannelLayout& layout, const ChannelPass& pass, const Ledger& ledger) {
  ChannelGroup::for_each(layout, [&](const ChannelGroup& part) {
    const auto own = [&](int kind) { return ledger.numbers(kind) + part.first_channel; };
    part.map(pass, {own(kMean), own(kFactor), own(kOffset), own(kSlope)});
  });
}

// Adds up the sums of some channels, times their `scales` unless that is null.
std::array<double, 2> add_up(const Ledger& ledger, int64_t first, int64_t count,
                             const float* scales) {
  std::array<double, 2> totals{};
  for (int64_t c = first; c < first + count; ++c) {
    for (int i : {0, 1}) totals[i] += scales ? scales[c] * ledger.sums(i)[c] : ledger.sums(i)[c];
  }
  return totals;
}

class GroupNormalization : public Kernel {
 public:
  explicit GroupNormalization(const Plan& plan)
      : n_(plan),
        layout_(plan["own"]["layout"]),
        measured_(plan["own"]["measured"]),
        unit_groups_(plan["own"]["groups"].integer()),
        sample_stride_(plan["own"]["sample_stride"].integer()),
        lead_(plan["own"]["lead"].integer()),
        samples_(plan["own"]["samples"].integers()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const Tensors t = n_.tensors<void>(buffers);
    if (!n_.is_forward()) return backward(t);
    for_each_unit([&](Unit unit, const Ledger& ledger) { forward(t, unit, ledger); });
  }

 private:
  // Threads share out the units or, if those are too few to go round evenly, the work of each.
  void for_each_unit(FunctionRef<Unit, const Ledger&> work) const {
    const int64_t units = n_.samples * n_.groups / unit_groups_, threads = num_threads();
    const int64_t parts = divide_up(layout_.channels, layout_.group_channels);
    const double cost = layout_.group_nanoseconds * parts;
    const bool is_uneven = divide_up(units, threads) * threads > 1.2 * units;
    parallel_relay(
        units, is_uneven && threads_for(cost / 4) > 1 ? 0 : cost, layout_.group_bytes * parts,
        [&](int64_t begin, int64_t end) {
          const Ledger ledger(layout_.channels, unit_groups_);
          for (int64_t set = begin * unit_groups_; set < end * unit_groups_; set += unit_groups_) {
            const int64_t sample = set / n_.groups, group = set % n_.groups;
            work({sample * sample_stride_ + group * n_.length, set, group * n_.channels}, ledger);
          }
        });
  }

  ChannelPass pass_on(const Tensors& t, Unit unit) const {
    return {.type = n_.type,
            .result = advance(t.result, n_.type, unit.element),
            .src = advance(t.src, n_.type, unit.element),
            .diff_dst = t.diff_dst ? advance(t.diff_dst, n_.type, unit.element) : nullptr,
            .has_global_stats = n_.has_global_stats,
            .streams = n_.streams,
            .lead = lead_};
  }

  // Gives all the channels of a group the same number.
  void spread(float* numbers, int64_t group, float value) const {
    std::fill_n(numbers + group * n_.channels, n_.channels, value);
  }

  void forward(const Tensors& t, Unit unit, const Ledger& ledger) const {
    float *factors = ledger.numbers(kFactor), *spare = ledger.spare();
    const SetStatistics all{t.mean ? t.mean + unit.set : spare + unit_groups_,
                            t.mean ? t.variance + unit.set : spare + 2 * unit_groups_, spare};
    ChannelPass pass = pass_on(t, unit);
    if (!n_.has_global_stats) pass.shrink = measure(pass, ledger, all);
    for (int64_t group = 0; group < unit_groups_; ++group) {
      if (n_.has_global_stats)
        all.factors[group] = 1 / std::sqrt(all.variances[group] + n_.epsilon);
      spread(ledger.numbers(kMean), group, all.means[group] * pass.shrink);
      spread(factors, group, all.factors[group]);
    }
    for (int64_t c = 0; t.scale && c < ledger.count; ++c) factors[c] *= t.scale[unit.channel + c];
    t.shift ? std::copy_n(t.shift + unit.channel, ledger.count, ledger.numbers(kOffset))
            : std::fill_n(ledger.numbers(kOffset), ledger.count, 0.0f);
    map(layout_, pass, ledger);
  }

  float measure(ChannelPass pass, const Ledger& ledger, SetStatistics all) const {
    with_float_type(n_.type, [&]<class T>(T) {
      for (int64_t group = 0; group < unit_groups_; ++group) {
        const auto sample = [&](int i) {
          return load_first(static_cast<const T*>(pass.src) + samples_[group * kPivotSamples + i],
                            1);
        };
        all.means[group] =
            samples_.empty() ? 0 : pivot_of(sample(0), sample(1), sample(2), sample(3))[0];
      }
    });
    const int64_t channels = measured_.channels / unit_groups_;
    const auto sum_groups = [&](float shrink, const float* pivots) {
      for (int64_t group = 0; group < unit_groups_; ++group) {
        std::fill_n(ledger.numbers(kMean) + group * channels, channels, pivots[group]);
      }
      pass.shrink = shrink;
      sum(measured_, pass, ledger);
      return [&](int64_t group) { return add_up(ledger, group * channels, channels, nullptr); };
    };
    return measure_sets(unit_groups_, n_.share, n_.epsilon, all, sum_groups);
  }

  void backward(const Tensors& t) const {
    // Each sample's gradients of shift, and then those of scale.
    const int64_t channels = n_.groups * n_.channels, half = n_.samples * channels;
    const Scratch<float> shares(t.diff_scale || t.diff_shift ? 2 * half : 0);
    for_each_unit([&](Unit unit, const Ledger& ledger) {
      float* own = shares.data() ? shares.data() + unit.set * n_.channels : nullptr;
      differentiate(t, unit, ledger, own, own ? own + half : nullptr);
    });
    const Scratch<double> totals(channels);
    for (const auto& [gradient, first] :
         {std::pair{t.diff_shift, int64_t{0}}, {t.diff_scale, half}}) {
      if (!gradient) continue;
      std::fill_n(totals.data(), channels, 0.0);
      for (int64_t at = first; at < first + half; at += channels) {
        for (int64_t c = 0; c < channels; ++c) totals[c] += shares[at + c];
      }
      std::copy_n(totals.data(), channels, gradient);
    }
  }

  void differentiate(const Tensors& t, Unit unit, const Ledger& ledger, float* diff_shift,
                     float* diff_scale) const {
    const ChannelPass pass = pass_on(t, unit);
    const float* scales = t.scale ? t.scale + unit.channel : nullptr;
    float* factors = ledger.numbers(kFactor);
    for (int64_t group = 0; group < unit_groups_; ++group) {
      spread(ledger.numbers(kMean), group, t.mean[unit.set + group]);
      spread(factors, group, 1 / std::sqrt(t.variance[unit.set + group] + n_.epsilon));
    }
    if (diff_shift || !n_.has_global_stats) sum(layout_, pass, ledger);
    for (int64_t c = 0; diff_shift && c < ledger.count; ++c) {
      diff_shift[c] = ledger.sums(0)[c];
      diff_scale[c] = ledger.sums(1)[c] * factors[c];
    }
    for (int64_t group = 0; !n_.has_global_stats && n_.channels && group < unit_groups_; ++group) {
      const auto [drift, slope] = add_up(ledger, group * n_.channels, n_.channels, scales);
      const double factor = factors[group * n_.channels];
      spread(ledger.numbers(kOffset), group, drift * n_.share * factor);
      spread(ledger.numbers(kSlope), group, slope * n_.share * factor * factor * factor);
    }
    for (int64_t c = 0; scales && c < ledger.count; ++c) factors[c] *= scales[c];
    map(layout_, pass, ledger);
  }

  SampleNormalization n_;
  ChannelLayout layout_;
  ChannelLayout measured_;  // Where each group is contiguous, it has that for one channel.
  int64_t unit_groups_, sample_stride_, lead_;
  std::vector<int64_t> samples_;  // The offsets of a few elements of each group of a unit.
};

PRIMLIB_KERNEL(GroupNormalization);

}  // namespace
}  // namespace primlib
