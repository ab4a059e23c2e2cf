// Up to 3 x 3 taps of the weights as a matrix of filters, in pieces of at most kChunk rows by
// kChunk columns. Forward, rows are input channels and columns output channels.
#pragma once

#include <optional>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/prefetch.h"
#include "tiles/winograd_transforms.h"

namespace primlib::winograd {

class Filters {
 public:
  explicit Filters(const Plan& plan);

  Filters bound(void* buffer, int64_t group) const;

  const Taps& taps() const { return taps_; }

  // The piece where it lies, if it is whole vectors of f32 there.
  std::optional<FilterRows> in_place(Range rows, Range columns) const;
  // The piece in place, or else in `copy`.
  FilterRows read(Range rows, Range columns, float* copy) const;
  void write(Range rows, Range columns, const float* copy) const;

  // The first of `columns` that lie together, if the weights are in strips; else all.
  Range first_strip(Range columns) const {
    if (columns_.block != kStrip || columns_.stride != 1) return columns;
    return {columns.begin, columns_.even_until(columns.begin, columns.end)};
  }

  // Where the piece lies, or its first strip, if that is in long runs.
  Upcoming memory_of(Range rows, Range columns) const;

 private:
  // Blocks of `block` indices. One without blocks is a single block.
  struct Axis {
    int64_t block, block_stride, stride;

    explicit Axis(const Plan& plan);
    int64_t offset(int64_t index) const {
      return index / block * block_stride + index % block * stride;
    }
    // How far, up to `end`, the stride holds from `index` on.
    int64_t even_until(int64_t index, int64_t end) const {
      return std::min(end, (index / block + 1) * block);
    }
  };

  void* at(int64_t row, int64_t column) const {
    return advance(data_, type_, rows_.offset(row) + columns_.offset(column));
  }

  template <class Function>
  void for_each_matrix(Range rows, Range columns, Function function) const;

  void* data_ = nullptr;
  DataType type_;
  int64_t offset_, group_stride_, tap_row_stride_, tap_stride_;
  Axis rows_, columns_;
  Taps taps_;
  bool is_flipped_;  // Whether `read` gives the taps in reverse. They are then whole.
};

}  // namespace primlib::winograd
