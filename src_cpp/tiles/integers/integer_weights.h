// The right factor of an integer product, block by block, as the main tile takes it.
#pragma once

#include "base/plan.h"
#include "base/thread_pool.h"
#include "simd/integers.h"
#include "tiles/contraction/contraction.h"

namespace primlib {

class IntegerWeights {
 public:
  // From the plan of the product.
  explicit IntegerWeights(const Plan& plan);

  // Some rows and columns of a matrix of weights.
  struct Block {
    const View& matrix;
    Range depth, columns;
  };

  // The room that `for_tile` needs for a block of so many steps and columns.
  int64_t room_bytes(int64_t steps, int64_t columns) const;

  struct Ready {
    Weights weights;
    bool are_small;  // See simd/small_weights.h.
  };
  Ready for_tile(const Block& block, void* room) const;

  Upcoming memory_of(const Block& block) const;

  DataType type() const { return type_; }
  bool has_panels() const { return panel_bytes_ != 0; }
  bool is_examined() const { return is_examined_; }

 private:
  int64_t bytes_above(int64_t k) const;
  void* start_of(const Block& block) const;
  Weights packed(const Block& block, LoadedBytes* room) const;

  DataType type_;
  int64_t panel_bytes_;
  bool is_packed_, is_examined_;
};

}  // namespace primlib
