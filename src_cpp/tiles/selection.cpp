#include "tiles/selection.h"

#include <algorithm>
#include <numeric>
#include <string>

namespace primlib {
namespace {

void require_within(const char* name, int64_t place, int64_t value, int64_t low, int64_t high) {
  if (low <= value && value <= high) return;
  using std::to_string;
  throw std::invalid_argument(std::string(name) + "[" + to_string(place) + "] is " +
                              to_string(value) + "; expected " + to_string(low) + " to " +
                              to_string(high));
}

}  // namespace

SelectionSizes::SelectionSizes(const Plan& plan)
    : rows(plan["rows"].integer()),
      features(plan["features"].integer()),
      columns(plan["columns"].integer()),
      capacity(plan["capacity"].integer()) {}

void Selection::check() const {
  for (int64_t i = 0; i <= rows; ++i) {
    require_within("selection_offsets", i, offsets[i], i ? offsets[i - 1] : 0, i ? capacity : 0);
  }
  uint32_t largest = 0;  // A negative index counts as a huge one.
  for (int64_t i = 0; i < count(); ++i) largest = std::max<uint32_t>(largest, indices[i]);
  for (int64_t i = 0; largest >= columns && i < count(); ++i) {
    require_within("selection_indices", i, indices[i], 0, columns - 1);
  }
}

void Selection::list_by_rows(Entry* entries) const {
  for (int32_t row = 0; row < rows; ++row) {
    for (int32_t place = offsets[row], end = offsets[row + 1]; place < end; ++place) {
      entries[place] = {row, indices[place], place};
    }
  }
}

void Selection::list_by_columns(Entry* entries, int32_t* starts) const {
  // A counting sort. Each column's cursor starts at its own start, and ends at the next one's.
  int32_t* cursors = starts + 1;
  std::fill_n(starts, columns + 2, 0);
  for (int64_t place = 0, end = count(); place < end; ++place) ++cursors[indices[place] + 1];
  std::partial_sum(cursors, cursors + columns, cursors);
  for (int32_t row = 0; row < rows; ++row) {
    for (int32_t place = offsets[row], end = offsets[row + 1]; place < end; ++place) {
      const int32_t column = indices[place];
      entries[cursors[column]++] = {row, column, place};
    }
  }
}

RowMatrix::RowMatrix(const Plan& plan)
    : type(data_type(plan["dtype"])),
      offset(plan["offset"].integer()),
      stride(plan["stride"].integer()) {}

DenseProduct::DenseProduct(const Plan& plan) {
  if (plan.is_none()) return;
  matmul_ = make_kernel(PRIMLIB_ISA, "Matmul", plan["matmul"]);
  least_ = plan["least_count"].integer();
  height_ = plan["height"].integer();
  is_swapped_ = plan["is_swapped"].flag();
}

void DenseProduct::for_each_block(const Selection& selection,
                                  FunctionRef<int64_t, int64_t, float*> function) const {
  const Scratch<float> block(height_ * selection.columns);
  for (int64_t fresh = 0; fresh < selection.rows; fresh += height_) {
    function(std::min(fresh, selection.rows - height_), fresh, block.data());
  }
}

void DenseProduct::multiply(void* left, void* right, void* result) const {
  void* const buffers[] = {is_swapped_ ? right : left, is_swapped_ ? left : right, result};
  matmul_->run(buffers);
}

}  // namespace primlib
