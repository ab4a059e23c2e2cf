// Attention on a panel of rows, with one row to a lane.
//
// The queries are held transposed, as lines of kPanelRows floats, and so are the scores. The
// softmax then needs no sum over lanes, and keys and values need no packing. A head's rows are cut
// into vectors from their end, so that under causality the vector with idle lanes has the least to
// do. Those lanes repeat the first row. A row's bits do not depend on the rest of its panel.
#pragma once

#include "base/scratch.h"
#include "tiles/attention/attention.h"

namespace primlib {

// Some keys and their values in f32, in rows of whole vectors.
struct KeyBlock {
  int64_t first, count;
  Matrix<const float> keys, values;
  Matrix<const float> key_factors, value_factors;  // For `to_lines`: the same, or their pairs.
};

// Gives the blocks of a head, to each panel in order from the first. Those that are dense are read
// where they lie. Of the others it keeps copies from panel to panel, as far as there is room.
class KeyBlocks {
 public:
  explicit KeyBlocks(const Attention& attention);

  // The block that starts at key `first`, out of those below `end`.
  KeyBlock load(const Head& head, int64_t first, int64_t end);

 private:
  const Attention& attention_;
  Scratch<float> room_;
  int64_t head_ = -1, kept_ = 0;
};

class Panel {
 public:
  // Reads the queries of at most kStripVectors `vectors` and scales them. `floats` sizes `room`.
  Panel(const Attention& attention, const Head& head, Range vectors, float* room);
  static int64_t floats(const Attention& attention);

  // The lanes that have rows, and those rows.
  Range lanes() const { return {first_lane_, end_lane_}; }
  Range rows() const { return rows_; }
  // The most keys that a row sees.
  int64_t reach() const { return seen_by_all_ + more_seen_[end_lane_ - 1]; }
  // How many of a block's keys the row in `lane` sees.
  int64_t seen(int lane, const KeyBlock& block) const {
    return std::clamp<int64_t>(seen_by_all_ + more_seen_[lane] - block.first, 0, block.count);
  }
  // Those that the vector at `lane` has scores for: all that a row sees, in whole strips.
  int64_t scored(int lane, const KeyBlock& block) const {
    return std::min(block.count,
                    divide_up(seen(lane + kLanes - 1, block), kStripRows) * kStripRows);
  }

  // Transposes columns of a tensor of queries, times `factor`, into whole vectors of `lines`.
  void read_lines(const HeadTensor& tensor, Range columns, float factor, float* lines) const;
  // Writes the row of each lane times its factor. That may overwrite `rows`.
  void write_rows(const HeadTensor& tensor, int64_t columns, Matrix<float> rows,
                  const float* factors) const;

  // A line of masked scores for each key.
  void score(const KeyBlock& block, float* scores) const;

  // The three products, each as far as the rows see the keys. Matrices of queries have a row for
  // each lane, and those of keys one for each key of the block.

  // products = keys * lines, over `features`. A product of pairs is then multiplied by `factor`.
  void to_lines(const KeyBlock& block, Matrix<const float> keys, int64_t features,
                const float* lines, float factor, float* products) const;
  // queries (+)= transposed weights * keys, with `decays` as for `multiply_lanes`.
  void to_queries(const KeyBlock& block, const float* weights, Matrix<const float> keys,
                  Matrix<float> queries, const float* decays) const;
  // keys += weights * queries.
  void to_keys(const KeyBlock& block, const float* weights, Matrix<const float> queries,
               Matrix<float> keys) const;

 private:
  void add_mask(const KeyBlock& block, float* scores) const;

  const Attention& attention_;
  const Head& head_;
  float *queries_, *mask_, *spare_;
  Range rows_;
  int first_lane_, end_lane_;
  int64_t seen_by_all_;
  alignas(sizeof(Vec)) int32_t more_seen_[kPanelRows] = {};
};

// The last of a series of panels that are as equal as can be.
inline Range last_panel(Range vectors) {
  return {vectors.end - divide_up(vectors.size(), divide_up(vectors.size(), kStripVectors)),
          vectors.end};
}

}  // namespace primlib
