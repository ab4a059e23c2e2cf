// The scales and zero points of a direct convolution on integers, as its tiles take them.
// primlib/cpu/convolutions/direct_integers.py makes the plan.
//
// The tile multiplies levels, which are the inputs plus a shift, and z is an input's zero point
// plus that shift. Padding stands for the real value 0, so each sum is over the taps that a class
// of results has:
//
//   sum (level - z) * (weight - zw) = sum level * weight - sum z * weight - zw * sum (level - z)
#pragma once

#include <array>
#include <optional>

#include "base/scratch.h"
#include "tiles/convolution/filter.h"
#include "tiles/convolution/integer_channels.h"
#include "tiles/integers/contraction_of_integers.h"

namespace primlib {

struct QuantisationPlan {
  // One value, or one for each channel, end to end.
  struct Operand {
    int64_t buffer, offset;
    bool varies;
  };
  enum { kSrcScale, kWeightScales, kSrcZeros, kWeightZeros, kDstScale, kDstZero, kOperands };

  std::array<std::optional<Operand>, kOperands> operands;
  int64_t groups;
  DataType src_type;
  int32_t weight_shift;   // What has been added to the weights.
  bool examines_weights;  // Whether there are enough pixels to gain, should they be small.
  bool shifts_in_tile;    // Whether s8 inputs are read where they lie.
  bool prefetches_result;

  explicit QuantisationPlan(const Plan& plan);
};

// What one run makes of those operands, for all threads.
class QuantisedFilter {
 public:
  QuantisedFilter(const QuantisationPlan& plan, const Filter& filter, void* const* buffers);

  // For the columns from `output` on.
  Requantisation ending(DataType c_type, int64_t output) const;

  // Whether the products with the input take `contract_small_integers`.
  bool has_small_weights() const { return has_small_weights_; }

  // What turns an input into a level.
  int32_t shift() const { return shift_; }

  // A product with the input.
  void multiply(const Contraction& job, std::span<const Term> terms,
                const Requantisation& ending) const {
    if (has_small_weights_) return contract_small_integers(job, terms, ending);
    shifts_in_tile_ ? contract_signed_integers(job, terms, ending) : contract(job, terms, ending);
  }

  // On the tile that the filter has, for levels as `copy_levels` leaves them.
  void contract(const Contraction& job, std::span<const Term> terms,
                const Requantisation& ending) const {
    filter_.span ? contract_integers_in_groups(job, terms, ending, filter_.span)
                 : contract_integers(job, terms, ending);
  }

  // For the depthwise tiles, which take the inputs with no shift.
  ChannelZeros zeros(int64_t channel) const {
    return {has_src_zeros_ ? src_zeros_.data() + channel : nullptr,
            weight_zeros_.data() ? weight_zeros_.data() + channel : nullptr};
  }

 private:
  friend class Corrections;

  // Any s32 is a sum of so many levels, each worth 256 times the one before.
  static constexpr int kMostDigits = 4, kDigitBits = 8;

  void split_into_digits();
  void examine(const void* weights);

  const Filter& filter_;
  int64_t groups_, group_steps_;
  bool shifts_in_tile_, prefetches_result_;
  bool has_src_zeros_, has_small_weights_ = false;
  Scratch<float> scales_;
  Scratch<int32_t> src_zeros_, weight_zeros_;  // The second are negated.
  Scratch<Level> levels_;                      // z, as [digit][group][step][kStepDepth].
  int digits_ = 0;
  int32_t shift_ = 0;
  float factor_ = 1, zero_point_ = 0;
};

// One thread's last two terms of that formula, for the products of one block of the weights.
class Corrections {
 public:
  // The most that a block and a product have of each.
  Corrections(const QuantisedFilter& quantised, int64_t groups, int64_t columns, int64_t taps,
              int64_t terms, int64_t rows);

  // Sums z * weight for each tap of the block, unless the last block was the same.
  void prepare(void* weights, Range groups, Range columns, const PixelBox& taps, Range steps);

  // For a product on `counts` taps from `first` on, `apart` on each axis. Valid until the next.
  std::span<const Correction> of(const Contraction& job, std::span<const Term> terms, int64_t group,
                                 const Pixel& first, const Pixel& counts, const Pixel& apart);

 private:
  void sum_taps(void* weights, int64_t group, int digit);
  Correction by_taps(int64_t group, const Pixel& first, const Pixel& counts, const Pixel& apart);
  Correction by_rows(const Contraction& job, std::span<const Term> terms, int64_t group,
                     int64_t taps);

  const QuantisedFilter& quantised_;
  int64_t pitch_;
  Scratch<int32_t> table_;  // As [group][tap][pitch_], negated.
  Scratch<int32_t> column_sums_, row_sums_;
  Scratch<Term> terms_;
  Range groups_{}, columns_{}, steps_{};
  PixelBox taps_{};
  Correction found_[2];
};

}  // namespace primlib
