#include "tiles/epilogue.h"

#include <algorithm>
#include <stdexcept>

#include "tiles/prefetch.h"

namespace primlib {
namespace {

// Values in a piece: its buffers and the lines of its operands fit any L1 together.
constexpr int64_t kPieceSize = 1024;

StageFunction find_stage(const std::string& name) {
  for (const auto stages :
       {activation_stages(), gradient_stages(), binary_stages(), exact_stages()}) {
    const auto found = std::ranges::find(stages, name, &NamedStage::name);
    if (found != stages.end()) return found->function;
  }
  throw std::logic_error("no epilogue stage is named " + name);
}

bool is_dense_f32(const View& view, DataType type) {
  return type == DataType::f32 && view.column_stride == 1;
}

// Rows that lie end to end in every input and in the output run as one.
void run(StageFunction function, StageBlock& block, int input_count) {
  const int64_t rows = block.rows, columns = block.columns;
  const auto continues = [&](const StageInput& input) {
    return input.row_stride == (input.vector_stride == 0 ? 0 : columns);
  };
  if (block.out_stride == columns &&
      std::all_of(block.inputs, block.inputs + input_count, continues)) {
    block.rows = 1;
    block.columns = rows * columns;
  }
  function(block);
  block.rows = rows;
  block.columns = columns;
}

}  // namespace

// A rectangle of the tile. Buffers hold its rows end to end.
struct Epilogue::Piece {
  int64_t first_row, first_column, rows, columns;
  bool streams = false;

  View of(const View& view, DataType type) const {
    return view.from(type, first_row, first_column);
  }

  StageInput read(const View& whole, DataType type, float* buffer) const {
    const View view = of(whole, type);
    if (is_dense_f32(view, type)) return {static_cast<float*>(view.data), view.row_stride, kLanes};
    to_f32(type, view, rows, columns, buffer, columns);
    return {buffer, columns, kLanes};
  }

  // A row that repeats is converted once, and a value that fills a row takes one vector.
  StageInput read_operand(const View& whole, DataType type, float* buffer) const {
    if (whole.column_stride != 0) {
      if (whole.row_stride != 0) return read(whole, type, buffer);
      return {Piece{0, first_column, 1, columns}.read(whole, type, buffer).data, 0, kLanes};
    }
    const int64_t distinct = whole.row_stride == 0 ? 1 : rows;
    float converted[kPieceSize / kLanes];
    View view = of(whole, type);
    if (type != DataType::f32) {
      to_f32(type, view, distinct, 1, converted, 1);
      view = {converted, 1, 0};
    }
    for (int64_t row = 0; row < distinct; ++row) {
      store(buffer + row * kLanes, splat(static_cast<float*>(view.data)[row * view.row_stride]));
    }
    return {buffer, distinct == 1 ? 0 : kLanes, 0};
  }
};

Epilogue::Epilogue(const Plan& plan)
    : source_type_(data_type(plan["source_dtype"])), dst_type_(data_type(plan["dst_dtype"])) {
  for (const Plan& entry : plan["stages"].items()) {
    Stage stage{find_stage(entry["function"].text()),
                static_cast<float>(entry["alpha"].real()),
                static_cast<float>(entry["beta"].real()),
                {}};
    if (!entry["old_dst_dtype"].is_none()) {
      stage.inputs.push_back({Input::kDst, data_type(entry["old_dst_dtype"])});
    }
    for (const Plan& name : entry["operand_dtypes"].items()) {
      stage.inputs.push_back({static_cast<int>(operand_types_.size()), data_type(name)});
      operand_types_.push_back(data_type(name));
    }
    stages_.push_back(std::move(stage));
  }
  if (operand_types_.size() > kMaxOperands) throw std::logic_error("too many epilogue operands");
}

bool Epilogue::needs_no_buffer(const View& source, const View& dst, const View* operands) const {
  const auto is_direct = [&](const Input& input) {
    return is_dense_f32(input.operand == Input::kDst ? dst : operands[input.operand], input.type);
  };
  return stages_.size() == 1 && is_dense_f32(source, source_type_) &&
         is_dense_f32(dst, dst_type_) && std::ranges::all_of(stages_[0].inputs, is_direct);
}

void Epilogue::apply(const View& source, const View& dst, const View* operands, int64_t rows,
                     int64_t columns) const {
  if (columns == 0) return;
  if (stages_.empty() && is_dense_f32(dst, dst_type_)) {
    return to_f32(source_type_, source, rows, columns, static_cast<float*>(dst.data),
                  dst.row_stride);
  }
  if (stages_.empty() && is_dense_f32(source, source_type_)) {
    return from_f32(dst_type_, static_cast<float*>(source.data), source.row_stride, rows, columns,
                    dst);
  }
  apply_in_pieces(source, dst, operands, {0, 0, rows, columns});
}

void Epilogue::stream(const View& source, const View& dst, const View* operands, int64_t rows,
                      int64_t columns) const {
  const int64_t head = -reinterpret_cast<uintptr_t>(dst.data) % kLineBytes / sizeof(float);
  if (stages_.empty() || head >= columns) return apply(source, dst, operands, rows, columns);
  if (head > 0) apply_in_pieces(source, dst, operands, {0, 0, rows, head});
  apply_in_pieces(source, dst, operands, {0, head, rows, columns - head, true});
}

void Epilogue::apply_in_pieces(const View& source, const View& dst, const View* operands,
                               const Piece& whole) const {
  if (needs_no_buffer(source, dst, operands)) return apply(source, dst, operands, whole);
  const int64_t rows = whole.rows, end = whole.first_column + whole.columns;
  const int64_t width = std::min(whole.columns, kPieceSize);
  const int64_t held = std::max<int64_t>(width, kLanes);
  const int64_t height = rows * held <= kPieceSize ? rows : kPieceSize / held;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = whole.first_column; column < end; column += width) {
      apply(source, dst, operands,
            Piece{row, column, std::min(height, rows - row), std::min(width, end - column),
                  whole.streams});
    }
  }
}

void Epilogue::apply(const View& source, const View& dst, const View* operands,
                     const Piece& piece) const {
  alignas(64) float buffers[3][kPieceSize];
  const View target = piece.of(dst, dst_type_);
  StageBlock block;
  block.rows = piece.rows;
  block.columns = piece.columns;
  StageInput& values = block.inputs[0];
  values = piece.read(source, source_type_, buffers[0]);
  for (const Stage& stage : stages_) {
    int count = 1;
    for (const Input& input : stage.inputs) {
      const View& view = input.operand == Input::kDst ? dst : operands[input.operand];
      block.inputs[count] = piece.read_operand(view, input.type, buffers[count]);
      ++count;
    }
    const bool ends_in_dst = &stage == &stages_.back() && is_dense_f32(dst, dst_type_);
    block.out = ends_in_dst ? static_cast<float*>(target.data) : buffers[0];
    block.out_stride = ends_in_dst ? dst.row_stride : piece.columns;
    block.streams = ends_in_dst && piece.streams;
    block.alpha = stage.alpha;
    block.beta = stage.beta;
    run(stage.function, block, count);
    if (ends_in_dst) return;
    values = {block.out, block.out_stride, kLanes};
  }
  from_f32(dst_type_, values.data, values.row_stride, piece.rows, piece.columns, target);
}

}  // namespace primlib
