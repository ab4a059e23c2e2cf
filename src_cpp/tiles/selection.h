// The selection of the selective inner product: a CSR pattern. The kernels that take one have its
// offsets and indices as their first two buffers. primlib/cpu/selective_inner_product.py plans
// them.
#pragma once

#include <cstdint>
#include <memory>

#include "base/kernel.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"

namespace primlib {

struct SelectionSizes {
  explicit SelectionSizes(const Plan& plan);

  int64_t rows, features, columns, capacity;
};

// Line i has the entries from starts[i] up to starts[i + 1], and each of them a partner: the lines
// are rows and the partners columns, or the other way round.
struct Lines {
  int64_t count;
  const int32_t *starts, *partners;

  int64_t entries() const { return starts[count]; }
};

// Throw std::invalid_argument for the first value that is out of range: from the one before it, or
// 0, to `highest`; and from 0 up to `columns`.
void check_rising(const char* name, const int32_t* values, int64_t count, int64_t highest);
void check_indices(const int32_t* indices, int64_t count, int64_t columns);

struct Selection : SelectionSizes {
  Selection(const SelectionSizes& sizes, void* const* buffers)
      : SelectionSizes(sizes),
        offsets(static_cast<const int32_t*>(buffers[0])),
        indices(static_cast<const int32_t*>(buffers[1])) {}

  // Throws std::invalid_argument for the first offset or index that is out of range. Everything
  // else needs a selection that has passed.
  void check() const;

  int64_t count() const { return offsets[rows]; }
  Range row(int64_t index) const { return {offsets[index], offsets[index + 1]}; }

  Lines by_rows() const { return {rows, offsets, indices}; }

  const int32_t *offsets, *indices;
};

// A selection sorted by column, in its own order within each.
class SortedSelection {
 public:
  explicit SortedSelection(const Selection& selection);

  Lines by_columns() const { return {columns_, starts_.data(), rows_.data()}; }
  // Each entry's index in the selection.
  const int32_t* places() const { return places_.data(); }

 private:
  int64_t columns_;
  Scratch<int32_t> starts_, rows_, places_;
};

// A matrix with contiguous rows, in a buffer that comes later.
struct RowMatrix {
  explicit RowMatrix(const Plan& plan);

  template <class T>
  T* row(T* buffer, int64_t index) const {
    return buffer + offset + index * stride;
  }

  DataType type;
  int64_t offset, stride;
  bool is_worth_fetching;  // Whether its rows come from beyond the core's own caches.
};

// The ordinary product that serves a dense selection, `height` rows of the selection at a time.
class DenseProduct {
 public:
  explicit DenseProduct(const Plan& plan);

  bool suits(const Selection& selection) const { return matmul_ && selection.count() >= least_; }
  int64_t height() const { return height_; }

  // Calls `function(first, fresh, block)` with room for height x columns floats that stand for the
  // rows from `first`. The last block steps back to be whole: its rows before `fresh` are repeats.
  void for_each_block(const Selection& selection,
                      FunctionRef<int64_t, int64_t, float*> function) const;

  void multiply(void* left, void* right, void* result) const;

 private:
  std::unique_ptr<Kernel> matmul_;
  int64_t least_ = 0, height_ = 0;
  bool is_swapped_ = false;
};

}  // namespace primlib
