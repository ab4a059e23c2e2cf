// An attention problem, and access to the tensors of one of its heads. primlib/cpu/sdpa.py makes
// the plan.
//
// A head is one of keys and values. Its rows are the queries of all the query heads that it serves:
// row = query * group + member of the group. So no row sees fewer keys than the one before.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/arithmetic.h"
#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/attention/attention_tile.h"
#include "tiles/convert.h"

namespace primlib {

// Strided over (batch, head, group, query or key, column). False if the problem lacks it.
struct HeadTensor {
  HeadTensor(const Plan& plan, std::string_view name);
  explicit operator bool() const { return buffer >= 0; }
  bool is_plain() const { return type == DataType::f32 && column_stride == 1; }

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
  int64_t pitch, value_pitch;  // The features, up to whole vectors.
  float scale;
  bool is_causal, aligns_last;
  HeadTensor query, key, value, mask, dst, workspace;
  // Views of bf16 tensors as f32, each of which is a `Pair` of features, if their products with
  // one another are to be made that way. Only backward has those of the values.
  HeadTensor query_pairs, key_pairs, value_pairs;
  int64_t lengths_buffer, key_block, kept_keys, parts;
};

inline int64_t whole_vectors(int64_t floats) { return divide_up(floats, kLanes) * kLanes; }

class Head {
 public:
  // `index` counts through the batch too.
  Head(const Attention& attention, void* const* buffers, int64_t index);

  int64_t index() const { return batch_ * attention_.heads + head_; }

  // The keys that exist, and those that causality lets a row or a query see: always the first ones.
  int64_t length() const { return length_; }
  int64_t visible(int64_t row) const { return visible_to(row / attention_.group); }
  int64_t visible_to(int64_t query) const {
    if (!attention_.is_causal) return length_;
    const int64_t diagonal = attention_.aligns_last ? length_ - attention_.queries : 0;
    return std::clamp<int64_t>(query + 1 + diagonal, 0, length_);
  }

  // Of a tensor of keys: the matrix from key `first` on.
  View keys_of(const HeadTensor& tensor, int64_t first) const;

  // Between `rows` x `columns` of a tensor of queries and f32 values. A mask of bools is read as
  // what is added to the scores.
  void read(const HeadTensor& tensor, Range rows, Range columns, Matrix<float> to) const;
  void write(const HeadTensor& tensor, Range rows, int64_t columns, Matrix<const float> from) const;
  // Where `column` lies in each of the rows of one that `is_plain`.
  void locate(const HeadTensor& tensor, Range rows, int64_t column, float** places) const;

 private:
  // Calls `function(view of the tensor, rows before, count, step)` for runs of evenly spaced rows.
  template <class Function>
  void for_each_run(const HeadTensor& tensor, Range rows, Function function) const;

  const Attention& attention_;
  void* const* buffers_;
  int64_t batch_, head_, length_;
};

}  // namespace primlib
