// Up to 3 x 3 taps of the weights as a matrix of filters, in pieces of at most kChunk rows by one
// strip of columns. Forward, rows are input channels and columns output channels.
#pragma once

#include <optional>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/prefetch.h"
#include "tiles/winograd/winograd_transforms.h"

namespace primlib::winograd {

class Filters {
 public:
  explicit Filters(const Plan& plan);

  Filters bound(void* buffer, int64_t group) const;

  const Taps& taps() const { return taps_; }

  // The piece where it lies, if it is a whole strip of f32 there, with any padding.
  std::optional<FilterRows> in_place(Range rows, Range strip) const;
  // The piece in place, or else in `copy`.
  FilterRows read(Range rows, Range strip, float* copy) const;
  // Writes any padding too.
  void write(Range rows, Range strip, const float* copy) const;

  // Where any number of pieces lie, if that is in long runs.
  Upcoming memory_of(Range rows, Range columns) const;

 private:
  // Blocks of `block` indices. One without blocks is a single block.
  struct Axis {
    int64_t block, block_stride, stride;

    explicit Axis(const Plan& plan);
    int64_t offset(int64_t index) const {
      return index / block * block_stride + index % block * stride;
    }
    bool is_in_strips() const { return block == kStrip && stride == 1; }
    // How far, up to `end`, the stride holds from `index` on.
    int64_t even_until(int64_t index, int64_t end) const {
      return std::min(end, (index / block + 1) * block);
    }
  };

  void* at(int64_t row, int64_t column) const {
    return advance(data_, type_, rows_.offset(row) + columns_.offset(column));
  }

  Range with_padding(Range strip) const {
    return columns_.is_in_strips() ? Range{strip.begin, strip.begin + kStrip} : strip;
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
