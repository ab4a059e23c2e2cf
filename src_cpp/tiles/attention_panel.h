// Attention on a panel of rows, with one row to a lane.
//
// Whatever belongs to the rows is held transposed, as lines of kPanelRows floats: queries, scores
// and results. The softmax then needs no sum over lanes, and keys and values are only ever
// broadcast, so they need no packing into panels. Lanes past the last row hold anything.
#pragma once

#include "base/scratch.h"
#include "tiles/attention.h"

namespace primlib {

// Four vectors of the widest kind. primlib/cpu/sdpa.py mirrors it.
constexpr int64_t kPanelRows = 64;

inline View as_panel(float* lines) { return {lines, 1, kPanelRows}; }

// Multiplies one vector of each of `count` lines.
PRIMLIB_INLINE void scale_lines(float* lines, int64_t count, Vec factor) {
#pragma GCC unroll 4
  for (; count > 0; --count, lines += kPanelRows) store(lines, load(lines) * factor);
}

// Some keys, and the lanes of whole vectors outside which no row sees them.
struct Patch {
  Range keys, lanes;
};

// The keys and values of one block at a time, in f32. Those that are dense are read where they lie.
class KeyBlock {
 public:
  explicit KeyBlock(const Attention& attention);

  // Takes the block that starts at key `first`, out of those below `end`.
  void load(const Head& head, int64_t first, int64_t end);
  Range range() const { return range_; }

  View keys(const Patch& patch) const { return at(keys_, patch); }
  View values(const Patch& patch) const { return at(values_, patch); }

  // The memory of the next block. Each is given once, to the product that is to fetch it.
  Upcoming next_keys() { return std::exchange(next_keys_, {}); }
  Upcoming next_values() { return std::exchange(next_values_, {}); }

 private:
  View staged(const Head& head, const HeadTensor& tensor, int64_t columns, float* room) const;
  View at(const View& view, const Patch& patch) const {
    return view.from(DataType::f32, patch.keys.begin - range_.begin, 0);
  }

  const Attention& attention_;
  Scratch<float> room_;
  Range range_{};
  View keys_{}, values_{};
  Upcoming next_keys_, next_values_;
};

class Panel {
 public:
  // Reads the rows from `first` on into `queries`, which has a line for each feature, and scales
  // them.
  void start(const Attention& attention, const Head& head, int64_t first, float* queries);

  Range rows() const { return rows_; }
  Range lanes() const { return {0, lanes_}; }
  // The most keys that a row sees.
  int64_t reach() const { return reach_; }

  // Calls `function(patch)` on patches that cover what the rows see of `keys`. They narrow along
  // the diagonal, two vectors at a time.
  template <class Function>
  void for_each_patch(Range keys, Function function) const {
    int64_t key = keys.begin;
    for (int64_t lane = 0; lane < lanes_; lane += kStep) {
      const int64_t end = std::min(keys.end, reaches_[lane / kStep]);
      if (key < end) function(Patch{{std::exchange(key, end), end}, {lane, lanes_}});
    }
  }

  // Fills a line of `scores` for each key, masked.
  void score(const Head& head, KeyBlock& block, const Patch& patch, float* scores) const;

 private:
  static constexpr int kStep = 2 * kLanes;

  const Attention* attention_;
  float* queries_;
  Range rows_;
  int64_t lanes_, reach_, seen_by_all_;
  int64_t visible_[kPanelRows], reaches_[kPanelRows / kStep];
};

// On the patch's lanes: c (+)= a * b, where a is `lines` x `depth` and the others are lines.
void contract_lines(const View& a, int64_t lines, int64_t depth, float* b, float* c,
                    const Patch& patch, bool accumulate, const Upcoming& upcoming = {});

}  // namespace primlib
