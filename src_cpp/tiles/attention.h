// An attention problem, and access to the tensors of one of its heads. primlib/cpu/sdpa.py makes
// the plan.
//
// A head is one of keys and values. Its rows are the queries of all the query heads that it serves:
// row = member of the group * queries + query.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

// Strided over (batch, head, group, query or key, column). False if the problem lacks it.
struct HeadTensor {
  HeadTensor(const Plan& plan, std::string_view name);
  explicit operator bool() const { return buffer >= 0; }

  int64_t buffer = -1, offset = 0;
  DataType type = DataType::f32;
  int64_t batch_stride = 0, head_stride = 0, group_stride = 0, row_stride = 0, column_stride = 0;
};

struct Attention {
  explicit Attention(const Plan& plan);

  // Throws std::invalid_argument for a length out of range.
  void check_lengths(void* const* buffers) const;
  int64_t rows() const { return group * queries; }
  int64_t all_heads() const { return batch * heads; }
  // One core's time for `rows` rows and `keys` keys in a forward pass, roughly.
  double nanoseconds(int64_t rows, int64_t keys) const;

  int64_t batch, heads, group, queries, keys, features, value_features;
  float scale;
  bool is_causal, aligns_last;
  HeadTensor query, key, value, mask, dst, workspace;
  int64_t lengths_buffer, key_block, parts;
};

inline int64_t size(Range range) { return range.end - range.begin; }
inline View transposed(const View& view) {
  return {view.data, view.column_stride, view.row_stride};
}

class Head {
 public:
  // `index` counts through the batch too.
  Head(const Attention& attention, void* const* buffers, int64_t index);

  // The keys that exist, and those that causality lets a row see: in both cases the first ones.
  int64_t length() const { return length_; }
  int64_t visible(int64_t row) const;

  // Of a tensor of keys: the matrix from key `first` on, and the memory of some of its keys.
  View keys_of(const HeadTensor& tensor, int64_t first) const;
  Upcoming memory_of(const HeadTensor& tensor, Range keys, int64_t columns) const;

  // Between `rows` x `columns` of a tensor of queries and f32 values that are contiguous along one
  // of the two.
  void read(const HeadTensor& tensor, Range rows, Range columns, const View& to) const;
  void write(const HeadTensor& tensor, Range rows, int64_t columns, const View& from) const;

  // As `read`, but gives what is added to the scores, whatever the mask's type.
  void read_mask(Range rows, Range keys, const View& to) const;

 private:
  // Calls `function(view of the tensor, rows before, count)` for the rows of each query head.
  template <class Function>
  void for_each_run(const HeadTensor& tensor, Range rows, Function function) const;

  const Attention& attention_;
  void* const* buffers_;
  int64_t batch_, head_, length_;
};

}  // namespace primlib
