#include "tiles/stages/epilogue.h"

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

// Whether a stage takes it as it lies.
bool is_dense_float(const View& view, DataType type) {
  return type <= DataType::f16 && view.column_stride == 1;
}

bool is_direct_operand(const View& view, DataType type) {
  return type <= DataType::f16 && (view.column_stride == 1 || view.column_stride == 0);
}

// Rows that lie end to end in every input and in the output run as one.
void run(StageFunction function, StageBlock& block, int input_count) {
  const int64_t rows = block.rows, columns = block.columns;
  const auto continues = [&](const View& view) {
    return view.row_stride == columns * view.column_stride;
  };
  if (continues(block.out) && std::all_of(block.inputs, block.inputs + input_count, continues)) {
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
  Stencil stencil;
  bool streams = false;

  StageTensor of(const View& view, DataType type) const {
    return {view.from(type, first_row, first_column), type};
  }

  StageTensor in(float* buffer) const { return {{buffer, columns, 1}, DataType::f32}; }

  // What repeats is converted once.
  StageTensor read_operand(const View& whole, DataType type, float* buffer) const {
    if (is_direct_operand(whole, type)) return of(whole, type);
    const bool differs_down = whole.row_stride != 0, differs_across = whole.column_stride != 0;
    const int64_t width = differs_across ? columns : 1;
    to_f32(type, of(whole, type), differs_down ? rows : 1, width, buffer, width);
    return {{buffer, differs_down ? width : 0, differs_across}, DataType::f32};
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
    const View& view = input.operand == Input::kDst ? dst : operands[input.operand];
    return is_direct_operand(view, input.type);
  };
  return stages_.size() == 1 && is_dense_float(source, source_type_) &&
         is_dense_float(dst, dst_type_) && std::ranges::all_of(stages_[0].inputs, is_direct);
}

void Epilogue::apply(const View& source, const View& dst, const View* operands, int64_t rows,
                     int64_t columns, Stencil stencil) const {
  if (columns == 0) return;
  if (stages_.empty() && is_dense_f32(dst, dst_type_)) {
    return to_f32(source_type_, source, rows, columns, static_cast<float*>(dst.data),
                  dst.row_stride);
  }
  if (stages_.empty() && is_dense_f32(source, source_type_)) {
    return from_f32(dst_type_, static_cast<float*>(source.data), source.row_stride, rows, columns,
                    dst);
  }
  apply_in_pieces(source, dst, operands, {0, 0, rows, columns, stencil});
}

void Epilogue::stream(const View& source, const View& dst, const View* operands, int64_t rows,
                      int64_t columns, Stencil stencil) const {
  const int64_t size = size_of(dst_type_);
  const bool is_aligned = reinterpret_cast<uintptr_t>(dst.data) % size == 0;
  if (stages_.empty() || !is_aligned) return apply(source, dst, operands, rows, columns, stencil);
  // Rows go together if they lie alike in their lines.
  const int64_t height = dst.row_stride * size % kLineBytes == 0 ? rows : 1;
  for (int64_t row = 0; row < rows; row += height) {
    const auto start = reinterpret_cast<uintptr_t>(dst.from(dst_type_, row, 0).data);
    const int64_t head = std::min<int64_t>(-start % kLineBytes / size, columns);
    if (head > 0) apply_in_pieces(source, dst, operands, {row, 0, height, head, stencil});
    if (head == columns) continue;
    apply_in_pieces(source, dst, operands, {row, head, height, columns - head, stencil, true});
  }
}

void Epilogue::apply_in_pieces(const View& source, const View& dst, const View* operands,
                               const Piece& whole) const {
  if (needs_no_buffer(source, dst, operands)) return apply(source, dst, operands, whole);
  const int64_t rows = whole.rows, end = whole.first_column + whole.columns;
  const int64_t width = std::min(whole.columns, kPieceSize);
  const int64_t height = rows * width <= kPieceSize ? rows : kPieceSize / width;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = whole.first_column; column < end; column += width) {
      apply(source, dst, operands,
            Piece{whole.first_row + row, column, std::min(height, rows - row),
                  std::min(width, end - column), whole.stencil, whole.streams});
    }
  }
}

void Epilogue::apply(const View& source, const View& dst, const View* operands,
                     const Piece& piece) const {
  alignas(64) float buffers[3][kPieceSize];
  const StageTensor target = piece.of(dst, dst_type_);
  StageBlock block;
  block.rows = piece.rows;
  block.columns = piece.columns;
  if (!stages_.empty() && is_dense_float(source, source_type_)) {
    block.inputs[0] = piece.of(source, source_type_);
  } else {
    to_f32(source_type_, piece.of(source, source_type_), piece.rows, piece.columns, buffers[0],
           piece.columns);
    block.inputs[0] = piece.in(buffers[0]);
  }
  for (const Stage& stage : stages_) {
    int count = 1;
    for (const Input& input : stage.inputs) {
      const View& view = input.operand == Input::kDst ? dst : operands[input.operand];
      block.inputs[count] = piece.read_operand(view, input.type, buffers[count]);
      ++count;
    }
    const bool ends_in_dst = &stage == &stages_.back() && is_dense_float(dst, dst_type_);
    block.out = ends_in_dst ? target : piece.in(buffers[0]);
    block.streams = ends_in_dst && piece.streams;
    block.stencil = ends_in_dst ? piece.stencil : Stencil{};
    block.alpha = stage.alpha;
    block.beta = stage.beta;
    run(stage.function, block, count);
    if (ends_in_dst) return;
    block.inputs[0] = block.out;
  }
  from_f32(dst_type_, buffers[0], piece.columns, piece.rows, piece.columns, target);
}

}  // namespace primlib
