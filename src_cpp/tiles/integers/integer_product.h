// One thread's part of a product of 8-bit integers. primlib/cpu/products/integer_product.py makes
// the plan.
//
//   quantise, pack and sum the rows of A, unless the last part had the same
//   for each segment of the depth:      gather its scales and zero points
//     for each block of the segment:
//       for each block of the columns:  pack B; sum its columns
//         for each group of rows:       multiply; after the last depth, apply the epilogue
//
// With zero points p and q, a segment of n values sums to
//
//   sum of a * b  -  p(i) * sum of b  -  q(j) * (sum of a - n * p(i))
#pragma once

#include <optional>

#include "tiles/contraction/blocked_product.h"
#include "tiles/integers/contraction_of_integers.h"
#include "tiles/integers/integer_weights.h"

namespace primlib {

class IntegerProduct {
 public:
  explicit IntegerProduct(const Plan& plan);

  struct Workspace {
    Scratch<> memory{0};
    int64_t rows, columns;  // The lengths of those below that have a value for each.
    int8_t* quantised;
    Level* levels;
    uint8_t* narrow_levels;  // For small weights.
    std::byte* b;
    int32_t *row_sums, *column_sums, *left_shifts, *right_shifts, *row_terms;
    float *row_scales, *column_scales, *partial, *staged;
    // The rows that are prepared, and where the tile finds them.
    const void* first_row = nullptr;
    int64_t row_count = 0;
    View a;
  };
  Workspace workspace(int64_t rows, int64_t columns) const;

  void compute(const Part& part, const Part* next, Workspace& workspace) const;

 private:
  // The places in the plan's list of what the tile applies.
  enum Role { kLeftScale, kRightScale, kLeftZero, kRightZero, kBias, kDstScale, kDstZero, kRoles };

  struct Operand {
    int64_t tensor, group, stride;
  };

  struct Block {
    Range segment, depth, columns;
  };

  bool has(Role role) const { return operands_[role].has_value(); }
  View operand(const Part& part, Role role, int64_t k) const;
  void prepare_rows(const Part& part, Workspace& workspace) const;
  void gather_zero_points(const Part& part, Range segment, const Workspace& workspace) const;
  Requantisation gather_scales(const Part& part, int64_t k, const Workspace& workspace) const;
  Upcoming after(const Part& part, const Block& block, const Part* next) const;
  void sum_apart(const Part& part, const Block& block, const Workspace& workspace) const;
  void multiply(const Part& part, const Block& block, const Requantisation& scaling,
                const Upcoming& upcoming, const Workspace& workspace) const;
  void apply_epilogue(const Part& part, Range rows, Range columns, const View& values) const;

  DataType a_type_;
  IntegerWeights b_;
  DataType dst_type_;
  int64_t depth_, segment_;
  int64_t block_depth_, block_columns_, group_rows_;
  bool prefetches_, keeps_integers_, rectifies_;
  std::optional<Operand> operands_[kRoles];
  std::optional<Epilogue> epilogue_;

  void (*few_rows_)(const Contraction&,
                    bool);  // What multiplies in place of the main tile, if any.
  bool sums_apart_;  // Whether the sums are made first, with those of a row of ones, and then
                     // finished.
  bool quantises_, raises_, packs_a_;
  DataType byte_type_;                // Of the left factor, once it is quantised.
  int32_t left_shift_, right_shift_;  // What the tile sees, less the factors' own values.
  bool sums_columns_, sums_rows_;
  int64_t segments_, segment_steps_;
};

}  // namespace primlib
