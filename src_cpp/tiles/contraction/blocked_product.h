// One thread's part of a matrix product: the loops that cut it into blocks for the caches, pack
// those that need it, and finish with the epilogue. primlib/cpu/products/blocking.py makes the
// plan.
//
//   for each block of the depth:      pack A
//     for each block of the columns:  pack B, or expand it if it is compressed
//       for each group of rows:       multiply; after the last depth, apply the epilogue
#pragma once

#include <cstdint>
#include <optional>

#include "base/plan.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "tiles/contraction/compressed.h"
#include "tiles/stages/epilogue.h"

namespace primlib {

// dst = epilogue(a * b) on the given rows and columns. Each view starts at row 0 and column 0.
struct Part {
  Range rows, columns;
  int64_t depth;  // At most that of the plan.
  // a, b, dst, any bias that the tile adds, the epilogue's operands, and then any scales and zero
  // points of a compressed b.
  const View* views;

  static constexpr int kFirstOperand = 3;
  const View& a() const { return views[0]; }
  const View& b() const { return views[1]; }
  const View& dst() const { return views[2]; }
  const float* bias() const { return static_cast<const float*>(views[kFirstOperand].data); }
};

class BlockedProduct {
 public:
  explicit BlockedProduct(const Plan& plan);

  // What one thread needs for parts of up to `rows` x `columns`.
  struct Workspace {
    int64_t sums_stride;
    Scratch<float> a, b, sums;
    Scratch<double> totals;
    Scratch<uint8_t> codes;
  };
  Workspace workspace(int64_t rows, int64_t columns) const;

  // `next` is the part that the thread is likely to be given next, if any.
  void compute(const Part& part, const Part* next, const Workspace& workspace) const;

 private:
  struct Block {
    Range depth, columns;
  };

  Block block_at(const Part& part, int64_t k, int64_t column) const;
  View left(const Part& part, int64_t k, int64_t depth, float* room) const;
  Weights right(const Part& part, const Block& block) const;
  Weights in_panels(const Part& part, const Block& block, Scaling& scaling, uint8_t* room) const;
  Weights packed(const Weights& b, const Block& block, float* to) const;
  Upcoming after(const Part& part, const Block& block, const Part* next) const;
  View sums_of(const Part& part, int64_t row, int64_t column, const Workspace& workspace) const;
  void finish(const Part& part, Range rows, const Block& block, const View& sums,
              const Workspace& workspace) const;

  Epilogue epilogue_;
  DataType a_type_, b_type_;
  int64_t depth_, b_panel_stride_;
  bool sums_in_dst_;
  void (*tile_)(const Contraction&);
  bool packs_a_, packs_b_, packs_pairs_, in_pairs_, adds_bias_, rectifies_, prefetches_;
  int64_t block_depth_, block_columns_, group_rows_, float_depth_;
  std::optional<Scaling> scaling_;
  int scales_view_ = 0, zero_points_view_ = 0;
};

}  // namespace primlib
