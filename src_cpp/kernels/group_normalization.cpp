// Group normalisation. A unit is one sample if the channels come last or in blocks, and otherwise a
// few groups of one. Its channels are summed as in batch normalisation, the sums of each group are
// added, and it is written while it is still in cache.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/channel_groups.h"
#include "tiles/normalization_formulas.h"
#include "tiles/sample_normalization.h"

namespace primlib {
namespace {

// Where a unit starts: among all elements, among all groups, and among the channels.
struct Unit {
  int64_t element, set, channel;
};

// A few numbers and two sums for each channel of a unit.
struct Ledger {
  explicit Ledger(int64_t count) : count(count), all_numbers(4 * count), all_sums(2 * count) {}
  float* numbers(int kind) const { return all_numbers.data() + kind * count; }
  double* sums(int kind) const { return all_sums.data() + kind * count; }

  int64_t count;
  Scratch<float> all_numbers;
  Scratch<double> all_sums;
};

class GroupNormalization : public Kernel {
 public:
  explicit GroupNormalization(const Plan& plan)
      : n_(plan),
        layout_(plan["own"]["layout"]),
        unit_groups_(plan["own"]["groups"].integer()),
        sample_stride_(plan["own"]["sample_stride"].integer()),
        lead_(plan["own"]["lead"].integer()),
        samples_(plan["own"]["samples"].integers()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    n_.dispatch(
        buffers,
        [&](const auto& t) {
          for_each_unit([&](Unit unit, const Ledger& ledger) { forward(t, unit, ledger); });
        },
        [&](const auto& t) { backward(t); });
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
          const Ledger ledger(layout_.channels);
          for (int64_t set = begin * unit_groups_; set < end * unit_groups_; set += unit_groups_) {
            const int64_t sample = set / n_.groups, group = set % n_.groups;
            work({sample * sample_stride_ + group * n_.length, set, group * n_.channels}, ledger);
          }
        });
  }

  // Sums `terms` for each channel, about the ledger's first numbers.
  template <class Read>
  void sum(const Read& terms, const Ledger& ledger) const {
    ChannelGroup::for_each(layout_, [&](const ChannelGroup& part) {
      Columns<double> sums[2];
      part.sum(terms, ledger.numbers(0) + part.first_channel, sums);
      for (int i : {0, 1})
        std::copy_n(sums[i].data(), part.channels, ledger.sums(i) + part.first_channel);
    });
  }

  template <class Formula>
  void map(const Formula& formula, const Ledger& ledger) const {
    ChannelGroup::for_each(layout_, [&](const ChannelGroup& part) {
      Columns<float> numbers[Formula::kNumbers];
      for (int i = 0; i < Formula::kNumbers; ++i) {
        std::copy_n(ledger.numbers(i) + part.first_channel, part.channels, numbers[i].data());
      }
      part.map(formula, numbers);
    });
  }

  // Gives all the channels of a group the same number.
  void spread(float* numbers, int64_t group, float value) const {
    std::fill_n(numbers + group * n_.channels, n_.channels, value);
  }

  template <class T>
  void forward(const NormalizationTensors<T>& t, Unit unit, const Ledger& ledger) const {
    using Formula = Normalise<T>;
    float *means = ledger.numbers(Formula::kMean), *factors = ledger.numbers(Formula::kFactor);
    const Scratch<float> own(3 * unit_groups_);
    const SetStatistics all{t.mean ? t.mean + unit.set : &own[unit_groups_],
                            t.mean ? t.variance + unit.set : &own[2 * unit_groups_], own.data()};
    const float shrink = n_.has_global_stats ? 1 : measure(t.src + unit.element, ledger, all);
    for (int64_t group = 0; group < unit_groups_; ++group) {
      if (n_.has_global_stats)
        all.factors[group] = 1 / std::sqrt(all.variances[group] + n_.epsilon);
      spread(means, group, all.means[group] * shrink);
      spread(factors, group, all.factors[group]);
    }
    for (int64_t c = 0; t.scale && c < ledger.count; ++c) factors[c] *= t.scale[unit.channel + c];
    float* shifts = ledger.numbers(Formula::kShift);
    t.shift ? std::copy_n(t.shift + unit.channel, ledger.count, shifts)
            : std::fill_n(shifts, ledger.count, 0.0f);
    const Output<T> dst{t.result + unit.element, n_.streams, lead_};
    map(Formula{dst, t.src + unit.element, nullptr, nullptr, -kInfinity, shrink}, ledger);
  }

  template <class T>
  float measure(const T* src, const Ledger& ledger, SetStatistics all) const {
    for (int64_t group = 0; group < unit_groups_; ++group) {
      const auto sample = [&](int i) {
        return load_first(src + samples_[group * kPivotSamples + i], 1);
      };
      all.means[group] =
          samples_.empty() ? 0 : pivot_of(sample(0), sample(1), sample(2), sample(3))[0];
    }
    const auto sum_groups = [&](float shrink, const float* pivots) {
      for (int64_t group = 0; group < unit_groups_; ++group)
        spread(ledger.numbers(0), group, pivots[group]);
      sum(Distances<T>{src, shrink}, ledger);
      return [&](int64_t group) { return group_sums(ledger, group, nullptr); };
    };
    return measure_sets(unit_groups_, n_.share, n_.epsilon, all, sum_groups);
  }

  // Adds up the sums of a group's channels, times their `scales` unless that is null.
  std::array<double, 2> group_sums(const Ledger& ledger, int64_t group, const float* scales) const {
    std::array<double, 2> totals{};
    for (int64_t c = group * n_.channels; c < (group + 1) * n_.channels; ++c) {
      for (int i : {0, 1}) totals[i] += scales ? scales[c] * ledger.sums(i)[c] : ledger.sums(i)[c];
    }
    return totals;
  }

  template <class T>
  void backward(const NormalizationTensors<T>& t) const {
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

  template <class T>
  void differentiate(const NormalizationTensors<T>& t, Unit unit, const Ledger& ledger,
                     float* diff_shift, float* diff_scale) const {
    using Formula = Differentiate<T>;
    const Gradients<T> gradients{t.src + unit.element, t.diff_dst + unit.element, nullptr};
    const float* scales = t.scale ? t.scale + unit.channel : nullptr;
    float* factors = ledger.numbers(Formula::kFactor);
    for (int64_t group = 0; group < unit_groups_; ++group) {
      spread(ledger.numbers(Formula::kMean), group, t.mean[unit.set + group]);
      spread(factors, group, 1 / std::sqrt(t.variance[unit.set + group] + n_.epsilon));
    }
    if (diff_shift || !n_.has_global_stats) sum(gradients, ledger);
    for (int64_t c = 0; diff_shift && c < ledger.count; ++c) {
      diff_shift[c] = ledger.sums(0)[c];
      diff_scale[c] = ledger.sums(1)[c] * factors[c];
    }
    for (int64_t group = 0; !n_.has_global_stats && n_.channels && group < unit_groups_; ++group) {
      const auto [drift, slope] = group_sums(ledger, group, scales);
      const double factor = factors[group * n_.channels];
      spread(ledger.numbers(Formula::kDrift), group, drift * n_.share * factor);
      spread(ledger.numbers(Formula::kSlope), group, slope * n_.share * factor * factor * factor);
    }
    for (int64_t c = 0; scales && c < ledger.count; ++c) factors[c] *= scales[c];
    const Output<T> diff_src{t.result + unit.element, n_.streams, lead_};
    map(Formula{diff_src, gradients, nullptr, n_.has_global_stats}, ledger);
  }

  SampleNormalization n_;
  ChannelLayout layout_;
  int64_t unit_groups_, sample_stride_, lead_;
  std::vector<int64_t> samples_;  // The offsets of a few elements of each group of a unit.
};

PRIMLIB_KERNEL(GroupNormalization);

}  // namespace
}  // namespace primlib
