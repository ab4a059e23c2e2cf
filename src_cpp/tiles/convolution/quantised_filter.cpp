#include "tiles/convolution/quantised_filter.h"

#include <algorithm>
#include <atomic>

#include "simd/small_weights.h"
#include "tiles/integers/pack_integers.h"

namespace primlib {
namespace {

using Operand = QuantisationPlan::Operand;

// to[i] = change(value i of the operand), or change(absent).
template <class T, class Change>
void expand(const std::optional<Operand>& operand, void* const* buffers, T absent, int64_t count,
            T* __restrict to, Change change) {
  const T* from =
      operand ? static_cast<const T*>(buffers[operand->buffer]) + operand->offset : &absent;
  if (count == 0) return;
  if (!operand || !operand->varies) return void(std::fill_n(to, count, change(load_as<T>(from))));
  for (int64_t i = 0; i < count; ++i) to[i] = change(load_as<T>(from + i));
}

template <class T>
T value_of(const std::optional<Operand>& operand, void* const* buffers, T absent) {
  T value;
  expand(operand, buffers, absent, 1, &value, std::identity{});
  return value;
}

}  // namespace

QuantisationPlan::QuantisationPlan(const Plan& plan)
    : groups(plan["groups"].integer()),
      src_type(data_type(plan["src_type"])),
      weight_shift(plan["weight_shift"].integer()),
      examines_weights(plan["examines_weights"].flag()),
      shifts_in_tile(plan["shifts_in_tile"].flag()),
      prefetches_result(plan["prefetches_result"].flag()) {
  for (int i = 0; i < kOperands; ++i) {
    const Plan& each = plan["operands"].items()[i];
    if (each.is_none()) continue;
    operands[i] = {each["buffer"].integer(), each["offset"].integer(), each["varies"].flag()};
  }
}

QuantisedFilter::QuantisedFilter(const QuantisationPlan& plan, const Filter& filter,
                                 void* const* buffers)
    : filter_(filter),
      groups_(plan.groups),
      group_steps_(divide_up(filter.channels, kStepDepth)),
      shifts_in_tile_(plan.shifts_in_tile),
      prefetches_result_(plan.prefetches_result),
      has_src_zeros_(plan.operands[plan.kSrcZeros]),
      scales_(plan.operands[plan.kSrcScale] || plan.operands[plan.kWeightScales]
                  ? groups_ * filter.outputs
                  : 0),
      src_zeros_(groups_ * filter.channels),
      weight_zeros_(plan.operands[plan.kWeightZeros] || plan.weight_shift ? groups_ * filter.outputs
                                                                          : 0),
      levels_(filter.step ? kMostDigits * groups_ * group_steps_ * kStepDepth : 0) {
  const auto& operands = plan.operands;
  const int64_t outputs = groups_ * filter.outputs;
  if (scales_.data()) {
    const float src_scale = value_of(operands[plan.kSrcScale], buffers, 1.0f);
    expand(operands[plan.kWeightScales], buffers, 1.0f, outputs, scales_.data(),
           [=](float scale) { return scale * src_scale; });
  }
  if (weight_zeros_.data()) {
    expand(operands[plan.kWeightZeros], buffers, 0, outputs, weight_zeros_.data(),
           [shift = plan.weight_shift](uint32_t zero) { return -(zero + shift); });
  }
  if (kGainsBySmallWeights && plan.examines_weights && !weight_zeros_.data()) examine(buffers[1]);
  if (filter.step) {
    shift_ =
        has_small_weights_ ? shift_into<uint8_t>(plan.src_type) : shift_into<Level>(plan.src_type);
  }
  if (has_src_zeros_ || shift_) {
    expand(operands[plan.kSrcZeros], buffers, 0, groups_ * filter.channels, src_zeros_.data(),
           [shift = shift_](uint32_t zero) { return zero + shift; });
    if (filter.step) split_into_digits();
  }
  factor_ = 1 / value_of(operands[plan.kDstScale], buffers, 1.0f);
  zero_point_ = value_of(operands[plan.kDstZero], buffers, 0);
}

void QuantisedFilter::examine(const void* weights) {
  constexpr int64_t kPiece = 1 << 14;
  constexpr double kNanoseconds = kPiece / 50;
  const int64_t count = groups_ * filter_.group_stride;
  std::atomic<bool> all_small = true;
  parallel_for(divide_up(count, kPiece), kNanoseconds, [&](int64_t begin, int64_t end) {
    const Range some{begin * kPiece, std::min(count, end * kPiece)};
    if (!are_small(static_cast<const Bytes*>(weights) + some.begin, some.size())) all_small = false;
  });
  has_small_weights_ = all_small;
}

void QuantisedFilter::split_into_digits() {
  const int64_t channels = filter_.channels, padded = group_steps_ * kStepDepth;
  const Scratch<uint32_t> left(groups_ * channels);
  std::copy_n(src_zeros_.data(), groups_ * channels, left.data());
  const auto is_left = [&] {
    uint32_t any = 0;
    for (int64_t i = 0; i < groups_ * channels; ++i) any |= left[i];
    return any != 0;
  };
  for (; digits_ < kMostDigits && is_left(); ++digits_) {
    Level* digits = levels_.data() + digits_ * groups_ * padded;
    std::fill_n(digits, groups_ * padded, 0);
    for (int64_t group = 0; group < groups_; ++group, digits += padded) {
      uint32_t* __restrict rest = left.data() + group * channels;
      for (int64_t c = 0; c < channels; ++c) {
        // A level of 16 bits still has to be a value of s8 or of u8.
        const bool is_byte = sizeof(Level) == 1 || rest[c] + 128 < 384;
        const Level digit = is_byte ? rest[c] : rest[c] & 0xff;
        digits[c] = digit;
        rest[c] = (rest[c] - digit) >> kDigitBits;
      }
    }
  }
}

Requantisation QuantisedFilter::ending(DataType c_type, int64_t output) const {
  return {.c_type = c_type,
          .column_scales = scales_.data() ? scales_.data() + output : nullptr,
          .factor = factor_,
          .zero_point = zero_point_,
          .prefetches_c = prefetches_result_};
}

Corrections::Corrections(const QuantisedFilter& quantised, int64_t groups, int64_t columns,
                         int64_t taps, int64_t terms, int64_t rows)
    : quantised_(quantised),
      pitch_(divide_up(columns, kLanes) * kLanes),
      table_(quantised.digits_ ? groups * taps * pitch_ : 0),
      column_sums_(quantised.digits_ ? pitch_ : 0),
      row_sums_(quantised.weight_zeros_.data() ? rows : 0),
      terms_(quantised.weight_zeros_.data() ? terms : 0) {}

void Corrections::prepare(void* weights, Range groups, Range columns, const PixelBox& taps,
                          Range steps) {
  const auto same = [](Range a, Range b) { return a.begin == b.begin && a.end == b.end; };
  if (same(groups, groups_) && same(columns, columns_) && same(steps, steps_) &&
      std::ranges::equal(taps, taps_, same)) {
    return;
  }
  groups_ = groups;
  columns_ = columns;
  steps_ = steps;
  taps_ = taps;
  for (int digit = 0; digit < quantised_.digits_; ++digit) {
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      sum_taps(weights, group, digit);
    }
  }
}

// Each is a product with z as its one row.
void Corrections::sum_taps(void* weights, int64_t group, int digit) {
  const Filter& filter = quantised_.filter_;
  const int64_t first = (digit * quantised_.groups_ + group) * quantised_.group_steps_ +
                        (filter.span ? filter.input_at(columns_.begin) : steps_.begin);
  constexpr int64_t kOrigin = 0;
  const Contraction job{
      .rows = 1,
      .columns = columns_.size(),
      .depth = steps_.size(),
      .a = {quantised_.levels_.data() + first * kStepDepth, 0, 1},
      .b = {{weights, filter.panel, 1}, filter.type, filter.panel_stride},
      .c = reinterpret_cast<float*>(column_sums_.data()),
      .c_row_stride = 0,
      .a_rows = &kOrigin,
      .c_rows = &kOrigin,
  };
  int32_t* to = table_.data() + (group - groups_.begin) * volume(taps_) * pitch_;
  const auto sum_tap = [&](int64_t index, int64_t) {
    const Term tap{0, index};
    quantised_.contract(job, {&tap, 1}, {});
    for (int64_t j = 0; j < job.columns; j += kLanes) {
      const Bits sums = load_as<Bits>(column_sums_.data() + j) << digit * quantised_.kDigitBits;
      store_as(to + j, (digit ? load_as<Bits>(to + j) : Bits{}) - sums);
    }
    to += pitch_;
  };
  for_each_point(sizes(taps_), filter.index(group, columns_.begin, corner(taps_), steps_.begin),
                 filter.tap_strides, 0, {}, sum_tap);
}

std::span<const Correction> Corrections::of(const Contraction& job, std::span<const Term> terms,
                                            int64_t group, const Pixel& first, const Pixel& counts,
                                            const Pixel& apart) {
  size_t count = 0;
  if (table_.data()) found_[count++] = by_taps(group, first, counts, apart);
  if (row_sums_.data()) {
    found_[count++] = by_rows(job, terms, group, counts[0] * counts[1] * counts[2] * counts[3]);
  }
  return {found_, count};
}

Correction Corrections::by_taps(int64_t group, const Pixel& first, const Pixel& counts,
                                const Pixel& apart) {
  Pixel strides;
  int64_t stride = pitch_;
  for (int axis = kPixelAxes; axis-- > 0; stride *= taps_[axis].size()) strides[axis] = stride;
  const int64_t origin =
      (group - groups_.begin) * stride + dot(first, strides) - dot(corner(taps_), strides);
  for (int64_t column = 0; column < columns_.size(); column += kLanes) {
    Bits sum{};
    for_each_point(counts, origin + column, times(strides, apart), 0, {},
                   [&](int64_t index, int64_t) { sum += load_as<Bits>(table_.data() + index); });
    store_as(column_sums_.data() + column, sum);
  }
  return {nullptr, column_sums_.data()};
}

// The sums of the levels are the same product on a column of ones.
Correction Corrections::by_rows(const Contraction& job, std::span<const Term> terms, int64_t group,
                                int64_t taps) {
  const Filter& filter = quantised_.filter_;
  const int64_t end = std::min(steps_.end * kStepDepth, filter.channels);
  uint32_t zeros = 0;
  for (int64_t c = steps_.begin * kStepDepth; quantised_.digits_ > 0 && c < end; ++c) {
    zeros += quantised_.src_zeros_[group * filter.channels + c];
  }
  const int32_t all_zeros = -zeros * taps;
  const Correction less_zeros{nullptr, &all_zeros};
  int8_t ones[kLanes * kStepDepth];
  std::ranges::fill(ones, 1);
  std::ranges::transform(terms, terms_.data(), [](Term term) { return Term{term.a, 0}; });
  contract_integers({.rows = job.rows,
                     .columns = 1,
                     .depth = job.depth,
                     .a = job.a,
                     .b = {{ones, 0, 1}},
                     .c = reinterpret_cast<float*>(row_sums_.data()),
                     .c_row_stride = 1,
                     .a_rows = job.a_rows},
                    {terms_.data(), terms.size()}, {.corrections = {&less_zeros, 1}});
  const int64_t output = group * filter.outputs + columns_.begin;
  return {row_sums_.data(), quantised_.weight_zeros_.data() + output};
}

}  // namespace primlib
