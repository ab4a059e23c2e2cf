// A piece of a softmax that fits L1, seen as rows or strands of f32.
//
// The tensors are cut into panels of rows x axis x columns, and a piece is a stretch of a panel's
// axis. A tensor that is not contiguous f32 passes through a dense buffer.
#pragma once

#include "tiles/epilogue.h"
#include "tiles/nest.h"
#include "tiles/softmax_passes.h"
#include "tiles/softmax_row_passes.h"

namespace primlib {

// The limits on a piece, which primlib/cpu/softmax_panels.py keeps to. The first binds only where
// a tensor passes through a buffer.
constexpr int64_t kPieceFloats = kLongestRow;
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

  SoftmaxPass pass;
  std::vector<DataType> types;
  Nest panels;                  // Its last two loops count the parts of `rows` and of `columns`.
  std::vector<int64_t> ahead;   // The usual distance from a panel to the next.
  Cut rows, axis, columns;      // A blocked axis counts its blocks.
  int block, padding;           // The size of a block, and the unused part of the last.
  bool along_axis;              // Whether the lanes of a vector run along the axis.
  bool side_by_side;            // Whether strands share a row, or have one each.
  std::vector<int64_t> direct;  // Whether the output and each input is used where it lies.
  Epilogue reader, writer;      // From x to f32, and from f32 to the output.
};

class SoftmaxPiece {
 public:
  SoftmaxPiece(const SoftmaxLayout& layout, const SoftmaxPanel& panel, int64_t index);

  // Results wait in these kPieceFloats, or in the piece itself for null, until `finish`.
  void hold_results_in(float* buffer);

  // For a piece that is the whole axis.
  void run();

  void read();
  void measure();
  void finish(const float* own_shift);

  int64_t statistics() const { return layout_.along_axis ? kBundle : strands_.statistics(); }
  alignas(64) float shift[kPieceStatistics + kLanes], sum[kPieceStatistics + kLanes];

 private:
  template <class Function>
  void for_each_sheet(float* buffer, Function function) const;
  Floats floats(float* data, int64_t row_stride, int64_t axis_stride, int64_t ahead) const;
  RowBatch as_rows();
  Floats staged(float* buffer) const;
  Floats locate(int tensor);
  void write();

  const SoftmaxLayout& layout_;
  const SoftmaxPanel& panel_;
  int64_t first_, length_;
  Strands strands_;
  SoftmaxOperands operands_;
  // The spare line keeps the buffers out of each other's cache sets.
  alignas(64) float buffers_[3][kPieceFloats + 80];
};

}  // namespace primlib
