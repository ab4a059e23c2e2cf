#include "tiles/softmax/softmax_piece.h"

#include <algorithm>

namespace primlib {
namespace {

template <class Result, class Items, class Function>
std::vector<Result> mapped(const Items& items, Function function) {
  std::vector<Result> results(items.size());
  std::ranges::transform(items, results.begin(), function);
  return results;
}

}  // namespace

Cut::Cut(const Plan& plan)
    : size(plan["size"].integer()),
      step(plan["step"].integer()),
      parts((size + step - 1) / step),
      strides(plan["strides"].integers()) {}

SoftmaxLayout::SoftmaxLayout(const Plan& plan)
    : pass(softmax_pass(plan["formula"].text())),
      types(mapped<DataType>(plan["dtypes"].items(), data_type)),
      panels(plan["panels"], mapped<int64_t>(types, size_of)),
      ahead(plan["ahead"].integers()),
      rows(plan["shape"]["rows"]),
      axis(plan["shape"]["axis"]),
      columns(plan["shape"]["columns"]),
      block(plan["block"].integer()),
      padding(plan["padding"].integer()),
      along_axis(plan["shape"]["along_axis"].flag()),
      fetches(plan["fetches"].flag()),
      terms_in_output(plan["terms_in_output"].flag()),
      direct(plan["direct"].integers()),
      reader(plan["reader"]),
      writer(plan["writer"]) {}

void SoftmaxLayout::locate(void* const* buffers, int64_t index, SoftmaxPanel& panel) const {
  panel.rows = rows.step * rows.parts == rows.size
                   ? rows.step
                   : rows.part_size(index / columns.parts % rows.parts);
  panel.columns = columns.parts == 1 ? columns.size : columns.part_size(index % columns.parts);
  for (size_t i = 0; i < types.size(); ++i) panel.data[i] = static_cast<char*>(buffers[i]);
  panels.seek(panel.data, index);
}

SoftmaxPiece::SoftmaxPiece(const SoftmaxLayout& layout, const SoftmaxPanel& panel, int64_t index,
                           float* dense_buffers)
    : layout_(layout),
      panel_(panel),
      first_(index * layout.axis.step),
      length_(layout.axis.part_size(index)),
      buffers_(dense_buffers),
      sheets_{panel.rows,
              length_,
              panel.columns,
              layout.block,
              index == layout.axis.parts - 1 ? layout.padding : 0,
              layout.direct[0] ? layout.types[0] : DataType::f32,
              layout.fetches},
      operands_{locate(1), locate(layout.direct.size() - 1),
                locate(0), layout.terms_in_output ? locate(0) : staged(dense(0)),
                shift,     sum} {}

RowBatch SoftmaxPiece::as_rows() {
  const auto rows = [](const SheetOperand& of) {
    return RowOperand{of.data, of.sheet_stride * int64_t{sizeof(float)}};
  };
  const RowOperand out = rows(operands_.out);
  return {{panel_.rows, length_, 1, DataType::f32, rows(operands_.x), rows(operands_.y), out},
          rows(operands_.terms),
          shift,
          sum};
}

SheetOperand SoftmaxPiece::staged(float* buffer) const {
  return {buffer, length_ * panel_.columns, panel_.columns, 0};
}

SheetOperand SoftmaxPiece::locate(int tensor) {
  if (!layout_.direct[tensor]) return staged(dense(tensor));
  const int64_t stride = layout_.axis.strides[tensor];
  const bool is_last = first_ + length_ == layout_.axis.size;
  const int64_t ahead = is_last ? layout_.ahead[tensor] - first_ * stride : length_ * stride;
  void* data = advance(panel_.data[tensor], layout_.types[tensor], first_ * stride);
  return {data, layout_.rows.strides[tensor], stride, ahead};
}

// Calls `function(views of all buffers, view of the dense buffer, rows, columns)` on 2-D sheets
// that cover the piece.
template <class Function>
void SoftmaxPiece::for_each_sheet(float* buffer, Function function) const {
  const bool one_sheet = panel_.columns == 1;
  const int64_t rows = one_sheet ? panel_.rows : length_,
                columns = one_sheet ? length_ : panel_.columns;
  const Cut &down = one_sheet ? layout_.rows : layout_.axis,
            &across = one_sheet ? layout_.axis : layout_.columns;
  View views[kMaxBuffers];
  for (int64_t row = 0; row < (one_sheet ? 1 : panel_.rows); ++row) {
    for (size_t i = 0; i < layout_.types.size(); ++i) {
      const int64_t offset = row * layout_.rows.strides[i] + first_ * layout_.axis.strides[i];
      views[i] = {advance(panel_.data[i], layout_.types[i], offset), down.strides[i],
                  across.strides[i]};
    }
    function(views, View{buffer + row * rows * columns, columns, 1}, rows, columns);
  }
}

void SoftmaxPiece::hold_terms_in(float* buffer) {
  operands_.terms = staged(buffer ? buffer : dense(0));
}

void SoftmaxPiece::read() {
  for (size_t tensor = 1; tensor < layout_.direct.size(); ++tensor) {
    if (layout_.direct[tensor]) continue;
    for_each_sheet(dense(tensor),
                   [&](const View* views, const View& staged, int64_t rows, int64_t columns) {
                     if (layout_.reader.has_stages()) {
                       layout_.reader.apply(views[tensor], staged, views + 2, rows, columns);
                     } else {
                       to_f32(layout_.types[tensor], views[tensor], rows, columns,
                              static_cast<float*>(staged.data), columns);
                     }
                   });
  }
}

void SoftmaxPiece::measure() {
  if (!layout_.along_axis) return measure_softmax(layout_.pass, sheets_, operands_);
  store(shift, Vec{});  // A row leaves most of the lanes alone.
  store(sum, splat(1.0f));
  const RowBatch row = as_rows();
  advance_softmax(layout_.pass, &row, nullptr, nullptr);
  advance_softmax(layout_.pass, nullptr, &row, nullptr);
}

void SoftmaxPiece::finish(const float* own_shift) {
  for (int64_t i = 0, count = statistics(); i < count; i += kLanes) {
    const Vec share = own_shift ? shifted_exp(load(own_shift + i), load(shift + i)) : splat(1.0f);
    store(sum + i, softmax_factor(layout_.pass, load(sum + i), share));
  }
  const RowBatch row = as_rows();
  layout_.along_axis ? advance_softmax(layout_.pass, nullptr, nullptr, &row)
                     : finish_softmax(layout_.pass, sheets_, operands_);
  write();
}

void SoftmaxPiece::run() {
  read();
  if (layout_.along_axis) {
    Outlet in_cache(false);
    softmax_of_rows(layout_.pass, as_rows(), in_cache);
  } else if (!try_softmax_in_one_pass(layout_.pass, sheets_, operands_)) {
    measure();
    return finish(nullptr);
  }
  write();
}

void SoftmaxPiece::write() {
  if (layout_.direct[0]) return;
  const int first_operand = layout_.direct.size() + layout_.reader.operand_types().size();
  for_each_sheet(static_cast<float*>(operands_.out.data),
                 [&](const View* views, const View& staged, int64_t rows, int64_t columns) {
                   layout_.writer.apply(staged, views[0], views + first_operand, rows, columns);
                 });
}

}  // namespace primlib
