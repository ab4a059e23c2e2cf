// A piece of a softmax that stays in cache, seen as rows or columns.
//
// The tensors are cut into panels of rows x axis x columns, and a piece is a stretch of a panel's
// axis. A tensor that cannot be used where it lies passes through a dense buffer of f32.
#pragma once

#include "base/scratch.h"
#include "tiles/nest.h"
#include "tiles/softmax/softmax_column_passes.h"
#include "tiles/softmax/softmax_row_passes.h"
#include "tiles/stages/epilogue.h"

namespace primlib {

// The most statistics of a piece, which primlib/cpu/softmax_panels.py keeps to.
constexpr int64_t kPieceStatistics = 1024;

constexpr int kMaxBuffers = 3 + Epilogue::kMaxOperands;

// A loop in parts of `step`, with a stride in elements for each buffer.
struct Cut {
  explicit Cut(const Plan& plan);

  int64_t part_size(int64_t part) const { return std::min(step, size - part * step); }

  int64_t size, step, parts;
  std::vector<int64_t> strides;
};

struct SoftmaxPanel {
  int64_t rows, columns;
  char* data[kMaxBuffers];
};

// The buffers are the output, x, y if there is one, and the operands of the reader and the writer.
struct SoftmaxLayout {
  explicit SoftmaxLayout(const Plan& plan);

  void locate(void* const* buffers, int64_t index, SoftmaxPanel& panel) const;

  // The room for a piece of one tensor. Its spare lines keep neighbours out of each other's sets.
  int64_t piece_floats() const { return (rows.step * axis.step * columns.step + 95) & -16; }
  Scratch<float> dense_buffers() const { return Scratch<float>(direct.size() * piece_floats()); }

  SoftmaxPass pass;
  std::vector<DataType> types;
  Nest panels;                 // Its last two loops count the parts of `rows` and of `columns`.
  std::vector<int64_t> ahead;  // The usual distance from a panel to the next.
  Cut rows, axis, columns;     // A blocked axis counts its blocks.
  int block, padding;          // The size of a block, and the unused part of the last.
  bool along_axis;             // Whether the lanes of a vector run along the axis.
  bool fetches;
  bool terms_in_output;         // Or else in a dense buffer.
  std::vector<int64_t> direct;  // Whether the output and each input is used where it lies.
  Epilogue reader, writer;      // From x to f32, and from f32 to the output.
};

class SoftmaxPiece {
 public:
  SoftmaxPiece(const SoftmaxLayout& layout, const SoftmaxPanel& panel, int64_t index,
               float* dense_buffers);

  // Terms wait in `buffer`, or in the dense buffer for null, until `finish`.
  void hold_terms_in(float* buffer);

  // For a piece that is the whole axis.
  void run();

  void read();
  void measure();
  void finish(const float* own_shift);

  int64_t statistics() const { return layout_.along_axis ? kLanes : sheets_.statistics(); }
  alignas(64) float shift[kPieceStatistics + kLanes], sum[kPieceStatistics + kLanes];

 private:
  template <class Function>
  void for_each_sheet(float* buffer, Function function) const;
  float* dense(int tensor) const { return buffers_ + tensor * layout_.piece_floats(); }
  RowBatch as_rows();
  SheetOperand staged(float* buffer) const;
  SheetOperand locate(int tensor);
  void write();

  const SoftmaxLayout& layout_;
  const SoftmaxPanel& panel_;
  int64_t first_, length_;
  float* buffers_;
  SoftmaxSheets sheets_;
  SoftmaxOperands operands_;
};

}  // namespace primlib
