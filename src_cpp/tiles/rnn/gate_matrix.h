// The weights of a recurrent pass, (depth, gates, width), times a few rows at a time.
#pragma once

#include "tiles/rnn/level_grid.h"
#include "tiles/rnn/named_view.h"

namespace primlib {

// f32 values by row and gate, from some first column.
struct Rows {
  float* data;
  int64_t row_stride, gate_stride = 0;

  float* at(int64_t row, int64_t gate = 0) const {
    return data + row * row_stride + gate * gate_stride;
  }
  Rows from(int64_t row, int64_t column = 0) const {
    return {at(row) + column, row_stride, gate_stride};
  }
};

// c(row, gate)[j] (+)= sum over k of a(row)[k] * weights(k, gate, columns.begin + j).
// `columns` starts at a panel, and each gate of c has room for whole panels.
struct GateProduct {
  int64_t rows;
  Rows a, c;
  Range gates, columns;
  bool accumulate = false;  // Not on s8 weights.
  // Starts where the last product ended, on the weights that are still in cache.
  bool backwards = false;
  // The same within each sum of packed floats. Unlike `backwards`, this changes the bits.
  bool descends = false;
  float* room = nullptr;  // `GateMatrix::room_for_row()` floats for each row, and for one more.
  // Under static quantisation: what the rows are rounded to, and room like a row of c for the sums
  // of the columns, which the first product leaves for the later ones.
  const LevelGrid* grid = nullptr;
  float* column_sums = nullptr;
  bool is_first = false;
};

class GateMatrix {
 public:
  GateMatrix(const Plan& pass, std::string_view name);

  explicit operator bool() const { return bool(weights_); }
  int64_t values() const { return depth_ * gates_ * width_; }
  int64_t value_bytes() const { return size_of(weights_.type()); }
  int64_t room_for_row() const;
  // Whether each product packs the blocks of plain weights anew, and so should have many rows.
  bool packs() const { return packs_; }

  // On s8 weights each row of `a` is quantised first.
  void multiply(Buffers buffers, const GateProduct& job) const;

 private:
  void* corner(Buffers buffers, int64_t gate, int64_t column) const;
  template <class Multiply>
  void for_each_panel(Buffers buffers, const GateProduct& job, bool is_one_row,
                      const Multiply& multiply) const;
  void multiply_blocks(Buffers buffers, const GateProduct& job) const;
  void multiply_integers(Buffers buffers, const GateProduct& job) const;

  NamedView weights_, scales_;
  int64_t depth_ = 0, gates_ = 0, width_ = 0;
  int64_t panel_stride_ = 0;  // 0 for plain weights, contiguous along the depth or the width.
  int64_t block_columns_ = 0, block_depth_ = 0;
  bool packs_ = false, joins_gates_ = false, prefetches_ = false;
};

}  // namespace primlib
