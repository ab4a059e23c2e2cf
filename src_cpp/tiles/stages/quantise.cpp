#include "tiles/stages/quantise.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace primlib {
namespace {

constexpr std::array<std::string_view, 4> kTermStages = {"sub", "mul", "div", "add"};
constexpr int kDivisor = 2;
constexpr int kStep = 4 * kLanes;
// A shorter row does not pay for the reading of its own terms.
constexpr int64_t kLongRow = 256;

enum class Terms { none, multiply, divide };

// Needs a whole step. The last overlaps the one before, so it is read first, as dst may be source.
template <class From, class To, Terms kTerms>
void quantise_row(const void* source, void* dst, int64_t count, const float* terms) {
  const From* from = static_cast<const From*>(source);
  To* to = static_cast<To*>(dst);
  const Vec shift = splat(terms[0]), scale = splat(terms[1]);
  const Vec divisor = splat(terms[kDivisor]), offset = splat(terms[3]);
  const auto value = [&](int64_t at) {
    if (kTerms == Terms::none) return load(from + at);
    const Vec shifted = load(from + at) - shift;
    return kTerms == Terms::divide ? shifted * scale / divisor + offset
                                   : fma(shifted, scale, offset);
  };
  const auto step = [&](int64_t at) {
    return std::array{value(at), value(at + kLanes), value(at + 2 * kLanes),
                      value(at + 3 * kLanes)};
  };
  const int64_t last = count - kStep;
  const auto tail = step(last);
  for (int64_t i = 0; i < last; i += kStep) store_four(to + i, step(i));
  store_four(to + last, tail);
}

}  // namespace

Quantiser::Quantiser(const Plan& plan)
    : source_type_(data_type(plan["source_dtype"])), dst_type_(data_type(plan["dst_dtype"])) {
  if (is_narrow(source_type_) || is_narrow(dst_type_)) return;
  const bool has_f32_end = source_type_ == DataType::f32 || dst_type_ == DataType::f32;
  if (plan["stages"].items().empty() && has_f32_end) return;  // The epilogue takes one loop too.
  auto next = kTermStages.begin();
  for (const Plan& stage : plan["stages"].items()) {
    next = std::find(next, kTermStages.end(), stage["function"].text());
    if (next == kTermStages.end()) return;
    const int term = next++ - kTermStages.begin();
    operands_.push_back({term, data_type(stage["operand_dtypes"].items()[0])});
  }
  const bool divides = std::ranges::count(operands_, kDivisor, &Operand::term);
  with_type(source_type_, [&]<class From>(From) {
    with_type(dst_type_, [&]<class To>(To) {
      constexpr bool kHas16BitEnds = sizeof(From) == 2 && sizeof(To) == 2;
      if constexpr (sizeof(From) == 1 || sizeof(To) == 1 ||
                    (kHas16BitEnds && !std::is_same_v<From, To>)) {
        row_ = divides ? quantise_row<From, To, Terms::divide>
                       : quantise_row<From, To, Terms::multiply>;
        if constexpr (sizeof(From) <= 2 && sizeof(To) <= 2) {
          if (operands_.empty()) row_ = quantise_row<From, To, Terms::none>;
        }
      }
    });
  });
}

bool Quantiser::try_apply(const View& source, const View& dst, const View* operands, int64_t rows,
                          int64_t columns) const {
  const auto suits = [&](const View& operand) {
    return operand.column_stride == 0 &&
           (operand.row_stride == 0 || rows == 1 || columns >= kLongRow);
  };
  if (!row_ || columns < kStep || source.column_stride != 1 || dst.column_stride != 1 ||
      !std::all_of(operands, operands + operands_.size(), suits)) {
    return false;
  }
  float terms[] = {0.0f, 1.0f, 1.0f, -0.0f};  // These change no value, nor the sign of a zero.
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (row > 0 && operands[i].row_stride == 0) continue;
      const auto [term, type] = operands_[i];
      to_f32(type, operands[i].from(type, row, 0), 1, 1, terms + term, 1);
    }
    row_(source.from(source_type_, row, 0).data, dst.from(dst_type_, row, 0).data, columns, terms);
  }
  return true;
}

}  // namespace primlib
