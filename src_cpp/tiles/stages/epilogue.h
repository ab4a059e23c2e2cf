// Applies a list of stages to a tile in f32, and rounds the result once to the destination's type.
//
// The list is interpreted, one stage at a time, on pieces that stay in L1: no kernel is compiled
// for each mix of types and post-ops. Dense floats are used where they lie, so a single stage
// among them is one plain loop. primlib/cpu/epilogue.py makes the plan.
#pragma once

#include <vector>

#include "base/plan.h"
#include "tiles/convert.h"
#include "tiles/stages/stage.h"

namespace primlib {

class Epilogue {
 public:
  // 32 post-ops of two operands each, with bias, scales, zero points and partial sums.
  static constexpr int kMaxOperands = 76;

  explicit Epilogue(const Plan& plan);

  // dst = stages(source) on a tile of any size. `operands` has a view for each of `operand_types`.
  // The source or an operand may be exactly dst; only dst is written. A stencil needs a stage,
  // and a dst of floats with a column stride of 1.
  void apply(const View& source, const View& dst, const View* operands, int64_t rows,
             int64_t columns, Stencil stencil = {}) const;

  // The same for a dst beyond the caches, which the last stage may bypass. `stream_fence` must
  // follow before another thread reads it.
  void stream(const View& source, const View& dst, const View* operands, int64_t rows,
              int64_t columns, Stencil stencil = {}) const;

  bool has_stages() const { return !stages_.empty(); }
  DataType source_type() const { return source_type_; }
  DataType dst_type() const { return dst_type_; }
  const std::vector<DataType>& operand_types() const { return operand_types_; }

 private:
  // What a stage reads beside the value: an operand, or the old contents of dst.
  struct Input {
    static constexpr int kDst = -1;
    int operand;
    DataType type;
  };

  struct Stage {
    StageFunction function;
    float alpha, beta;
    std::vector<Input> inputs;
  };

  bool needs_no_buffer(const View& source, const View& dst, const View* operands) const;

  struct Piece;
  void apply_in_pieces(const View& source, const View& dst, const View* operands,
                       const Piece& whole) const;
  void apply(const View& source, const View& dst, const View* operands, const Piece& piece) const;

  DataType source_type_, dst_type_;
  std::vector<DataType> operand_types_;
  std::vector<Stage> stages_;
};

}  // namespace primlib
