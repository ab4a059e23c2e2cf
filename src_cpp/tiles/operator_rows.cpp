#include "tiles/operator_rows.h"

#include <numeric>

#include "tiles/binary_formulas.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

// Shorter rows are joined, against copies of the operand's one row.
constexpr int64_t kLongRow = 128, kJoined = 4096;

// Two bf16 values a lane. A NaN that such values give has no low bits, so rounding leaves it alone.
template <auto kFormula>
PRIMLIB_INLINE Bits on_pairs(Bits x, Bits y) {
  const auto rounded = [](Vec v) { return Bits(v) + 0x7fffu + ((Bits(v) >> 16) & 1u); };
  const Bits low = rounded(kFormula({}, Vec(x << 16), Vec(y << 16)));
  const Bits high = rounded(kFormula({}, Vec(x & 0xffff0000u), Vec(y & 0xffff0000u)));
  return (low >> 16) | (high & 0xffff0000u);
}

template <auto kFormula, class T, bool kIsConstant>
__attribute__((flatten)) void map_rows(const View& source, const View& dst, const View& operand,
                                       int64_t rows, int64_t columns, Outlet* outlet) {
  const T *x = static_cast<const T*>(source.data), *y = static_cast<const T*>(operand.data);
  T* out = static_cast<T*>(dst.data);
  const int64_t x_stride = source.row_stride, y_stride = operand.row_stride,
                stride = dst.row_stride;
  for (; rows > 0; --rows, x += x_stride, y += y_stride, out += stride) {
    Vec constant{};
    if constexpr (kIsConstant && std::is_same_v<T, float>)
      constant = splat(*y);
    else if (kIsConstant)
      constant = splat(load_first(y, 1)[0]);
    const auto result = [=](int64_t at, int lanes) {
      const Vec other = kIsConstant ? constant : load_lanes(y + at, lanes);
      return kFormula({}, load_lanes(x + at, lanes), other);
    };
    if constexpr (std::is_same_v<T, float>) {
      if (outlet) {
        outlet->stream_run(out, columns, result);
        continue;
      }
    }
    int64_t done = 0;
    if constexpr (std::is_same_v<T, BFloat16>) {
      for (; done + 2 * kLanes <= columns; done += 2 * kLanes) {
        const Bits other =
            kIsConstant ? Bits(constant) | Bits(constant) >> 16 : load_as<Bits>(y + done);
        store_as(out + done, on_pairs<kFormula>(load_as<Bits>(x + done), other));
      }
    }
    for_each_vector(columns - done, [&](int64_t more, int lanes) {
      store_lanes(out + done + more, result(done + more, lanes), lanes);
    });
  }
}

// The condition has a byte for each element.
template <class T>
void select_rows(const View& source, const View& dst, const View* operands, int64_t rows,
                 int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* x = static_cast<const T*>(source.data) + row * source.row_stride;
    const T* y = static_cast<const T*>(operands[0].data) + row * operands[0].row_stride;
    const auto* keeps =
        static_cast<const uint8_t*>(operands[1].data) + row * operands[1].row_stride;
    T* out = static_cast<T*>(dst.data) + row * dst.row_stride;
    for_each_vector(columns, [&](int64_t at, int lanes) {
      const Vec first = load_lanes(x + at, lanes), second = load_lanes(y + at, lanes);
      store_lanes(out + at, load_lanes(keeps + at, lanes) != 0.0f ? first : second, lanes);
    });
  }
}

}  // namespace

OperatorRows::OperatorRows(const Plan& plan) : type_(data_type(plan["dst_dtype"])) {
  const std::vector<Plan>& stages = plan["stages"].items();
  if (stages.size() != 1) return;
  if (type_ > DataType::f16 || data_type(plan["source_dtype"]) != type_) return;
  rectifies_ = stages[0]["function"].text() == "relu" && stages[0]["alpha"].real() == 0 &&
               type_ != DataType::f32;
  if (rectifies_) {
    with_float_type(type_, [&]<class T>(T) { loops_[0] = map_rows<binary::max, T, true>; });
  }
  if (stages[0]["operand_dtypes"].items().empty()) return;
  if (data_type(stages[0]["operand_dtypes"].items()[0]) != type_) return;
  if (stages[0]["function"].text() == "select" &&
      size_of(data_type(stages[0]["operand_dtypes"].items()[1])) == 1) {
    with_float_type(type_, [&]<class T>(T) { select_ = select_rows<T>; });
  }
  const auto offer = [&]<auto kFormula>(const char* name) {
    if (stages[0]["function"].text() != name) return;
    with_float_type(type_, [&]<class T>(T) {
      loops_[0] = map_rows<kFormula, T, true>;
      loops_[1] = map_rows<kFormula, T, false>;
    });
  };
  offer.operator()<binary::add>("add");
  offer.operator()<binary::sub>("sub");
  offer.operator()<binary::mul>("mul");
  offer.operator()<binary::div>("div");
  offer.operator()<binary::min>("min");
  offer.operator()<binary::max>("max");
  offer.operator()<binary::prelu>("prelu");
  offer.operator()<binary::ge>("ge");
  offer.operator()<binary::gt>("gt");
  offer.operator()<binary::le>("le");
  offer.operator()<binary::lt>("lt");
  offer.operator()<binary::eq>("eq");
  offer.operator()<binary::ne>("ne");
}

void OperatorRows::run(const View& source, const View& dst, const View& operand, int64_t rows,
                       int64_t columns, Outlet* outlet) const {
  const Loop loop = loops_[operand.column_stride];
  if (columns == 0) return;
  if (rows > 1 && dst.row_stride != columns) outlet = nullptr;
  if (!outlet || type_ == DataType::f32) {
    loop(source, dst, operand, rows, columns, outlet);
    if (outlet) outlet->flush();
    return;
  }
  const int64_t size = size_of(type_), burst = Outlet::kBurstBytes / size;
  const int64_t height = std::max<int64_t>(burst / columns, 1);
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += burst) {
      const int64_t count = std::min(height, rows - row), width = std::min(burst, columns - column);
      char* const to = static_cast<char*>(dst.from(type_, row, column).data);
      const View room{outlet->room_for(to, count * width * size), width, 1};
      loop(source.from(type_, row, column), room, operand.from(type_, row, column), count, width,
           nullptr);
    }
  }
  outlet->flush();
}

bool OperatorRows::try_apply(const View& source, const View& dst, const View* operands,
                             int64_t rows, int64_t columns, Outlet* outlet) const {
  if (source.column_stride != 1 || dst.column_stride != 1) return false;
  if (select_ && operands[0].column_stride == 1 && operands[1].column_stride == 1) {
    select_(source, dst, operands, rows, columns);
    return true;
  }
  if (!loops_[0]) return false;
  float zero = 0;
  const View operand = rectifies_ ? View{&zero, 0, 0} : operands[0];
  if (operand.column_stride != 0 && operand.column_stride != 1) return false;
  const int64_t unit = std::lcm(columns, 2 * kLanes);
  const bool joins = operand.column_stride == 1 && operand.row_stride == 0 && columns < kLongRow &&
                     source.row_stride == columns && dst.row_stride == columns &&
                     rows * columns >= 4 * std::max(unit, kLongRow);
  if (!joins) {
    run(source, dst, operand, rows, columns, outlet);
    return true;
  }

  alignas(64) char copies[kJoined * sizeof(float)];
  const int64_t length = unit * (2 * kLongRow / unit + 1), size = size_of(type_);
  std::memcpy(copies, operand.data, columns * size);
  for (int64_t done = columns; done < length; done *= 2) {
    std::memcpy(copies + done * size, copies, std::min(done, length - done) * size);
  }
  const int64_t long_rows = rows * columns / length;
  const View from{source.data, length, 1}, to{dst.data, length, 1}, repeated{copies, 0, 1};
  run(from, to, repeated, long_rows, length, outlet);
  run(from.from(type_, long_rows, 0), to.from(type_, long_rows, 0), repeated, 1,
      rows * columns % length, outlet);
  return true;
}

}  // namespace primlib
