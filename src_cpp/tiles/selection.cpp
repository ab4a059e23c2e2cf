#include "tiles/selection.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <string>

namespace primlib {
namespace {

constexpr double kNanosecondsPerIndex = 0.03;

[[noreturn]] void refuse(const char* name, int64_t place, int64_t value, int64_t low,
                         int64_t high) {
  using std::to_string;
  throw std::invalid_argument(std::string(name) + "[" + to_string(place) + "] is " +
                              to_string(value) + "; expected " + to_string(low) + " to " +
                              to_string(high));
}

void require_within(const char* name, int64_t place, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high) refuse(name, place, value, low, high);
}

}  // namespace

SelectionSizes::SelectionSizes(const Plan& plan)
    : rows(plan["rows"].integer()),
      features(plan["features"].integer()),
      columns(plan["columns"].integer()),
      capacity(plan["capacity"].integer()) {}

void check_rising(const char* name, const int32_t* values, int64_t count, int64_t highest) {
  int falls = 0;
  for (int64_t i = 1; i < count; ++i) falls |= values[i] < values[i - 1];
  if (count == 0 || (!falls && values[0] >= 0 && values[count - 1] <= highest)) return;
  for (int64_t i = 0; i < count; ++i) {
    require_within(name, i, values[i], i ? values[i - 1] : 0, highest);
  }
}

void check_indices(const int32_t* indices, int64_t count, int64_t columns) {
  std::atomic<bool> has_fault = false;
  parallel_for(count, kNanosecondsPerIndex, [&](int64_t begin, int64_t end) {
    uint32_t largest = 0;  // A negative index counts as a huge one.
    for (int64_t i = begin; i < end; ++i) largest = std::max<uint32_t>(largest, indices[i]);
    if (largest >= columns) has_fault = true;
  });
  for (int64_t i = 0; has_fault && i < count; ++i) {
    require_within("selection_indices", i, indices[i], 0, columns - 1);
  }
}

void Selection::check() const {
  require_within("selection_offsets", 0, offsets[0], 0, 0);
  check_rising("selection_offsets", offsets, rows + 1, capacity);
  check_indices(indices, count(), columns);
}

SortedSelection::SortedSelection(const Selection& selection)
    : columns_(selection.columns),
      starts_(columns_ + 2),
      rows_(selection.count()),
      places_(selection.count()) {
  // A counting sort. Each column's cursor starts at its own start, and ends at the next one's.
  int32_t* const cursors = starts_.data() + 1;
  const int32_t* const indices = selection.indices;
  std::fill_n(starts_.data(), columns_ + 2, 0);
  for (int64_t place = 0, end = selection.count(); place < end; ++place) {
    ++cursors[int64_t{indices[place]} + 1];
  }
  std::partial_sum(cursors, cursors + columns_, cursors);
  for (int64_t row = 0; row < selection.rows; ++row) {
    const auto [begin, end] = selection.row(row);
    for (int64_t place = begin; place < end; ++place) {
      const int32_t sorted = cursors[indices[place]]++;
      rows_[sorted] = row;
      places_[sorted] = place;
    }
  }
}

RowMatrix::RowMatrix(const Plan& plan)
    : type(data_type(plan["dtype"])),
      offset(plan["offset"].integer()),
      stride(plan["stride"].integer()),
      is_worth_fetching(plan["is_worth_fetching"].flag()) {}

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
