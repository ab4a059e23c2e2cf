#include "tiles/attention_panel.h"

#include <algorithm>

#include "tiles/contraction.h"

namespace primlib {

KeyBlock::KeyBlock(const Attention& attention)
    : attention_(attention),
      room_(attention.key_block * (attention.features + attention.value_features)) {}

void KeyBlock::load(const Head& head, int64_t first, int64_t end) {
  const Attention& a = attention_;
  range_ = {first, std::min(end, first + a.key_block)};
  keys_ = staged(head, a.key, a.features, room_.data());
  values_ = staged(head, a.value, a.value_features, room_.data() + a.key_block * a.features);
  const Range next{range_.end, std::min(end, range_.end + a.key_block)};
  next_keys_ = head.memory_of(a.key, next, a.features);
  next_values_ = head.memory_of(a.value, next, a.value_features);
}

// A copy keeps the axis that is contiguous. Rows far apart would crowd into a few sets of a cache.
View KeyBlock::staged(const Head& head, const HeadTensor& tensor, int64_t columns,
                      float* room) const {
  const View view = head.keys_of(tensor, range_.begin);
  const int64_t count = size(range_);
  if (view.row_stride == 1 && view.column_stride != 1) {
    to_f32(tensor.type, transposed(view), columns, count, room, count);
    return {room, 1, count};
  }
  if (tensor.type == DataType::f32 && view.column_stride == 1 && view.row_stride == columns) {
    return view;
  }
  to_f32(tensor.type, view, count, columns, room, columns);
  return {room, columns, 1};
}

void Panel::start(const Attention& attention, const Head& head, int64_t first, float* queries) {
  attention_ = &attention;
  queries_ = queries;
  rows_ = {first, std::min(attention.rows(), first + kPanelRows)};
  lanes_ = divide_up(size(rows_), kLanes) * kLanes;
  head.read(attention.query, rows_, {0, attention.features}, as_panel(queries));
  for (int64_t lane = 0; lane < lanes_; lane += kLanes) {
    scale_lines(queries + lane, attention.features, splat(attention.scale));
  }

  reach_ = seen_by_all_ = head.length();
  std::ranges::fill(reaches_, reach_);
  if (!attention.is_causal) return;
  std::ranges::fill(reaches_, 0);
  for (int64_t lane = 0; lane < lanes_; ++lane) {
    visible_[lane] = head.visible(std::min(first + lane, rows_.end - 1));
    reaches_[lane / kStep] = std::max(reaches_[lane / kStep], visible_[lane]);
    seen_by_all_ = std::min(seen_by_all_, visible_[lane]);
  }
  reach_ = std::ranges::max(reaches_);
}

void Panel::score(const Head& head, KeyBlock& block, const Patch& patch, float* scores) const {
  const auto [keys, lanes] = patch;
  const bool has_mask = bool(attention_->mask);
  if (has_mask) {
    head.read_mask({rows_.begin + lanes.begin, rows_.end}, keys, as_panel(scores + lanes.begin));
  }
  contract_lines(block.keys(patch), size(keys), attention_->features, queries_, scores, patch,
                 has_mask, block.next_keys());

  const int64_t first_hidden = std::max(keys.begin, seen_by_all_) - keys.begin;
  for (int64_t lane = lanes.begin; first_hidden < size(keys) && lane < lanes.end; lane += kLanes) {
    Ints seen;
    for (int i = 0; i < kLanes; ++i) {
      seen[i] = std::clamp<int64_t>(visible_[lane + i] - keys.begin, 0, size(keys));
    }
    for (int line = first_hidden; line < size(keys); ++line) {
      float* at = scores + line * kPanelRows + lane;
      store(at, line < seen ? load(at) : splat(-kInfinity));
    }
  }
}

void contract_lines(const View& a, int64_t lines, int64_t depth, float* b, float* c,
                    const Patch& patch, bool accumulate, const Upcoming& upcoming) {
  contract({.rows = lines,
            .columns = size(patch.lanes),
            .depth = depth,
            .a = a,
            .b = {{b + patch.lanes.begin, kPanelRows, 1}},
            .c = c + patch.lanes.begin,
            .c_row_stride = kPanelRows,
            .accumulate = accumulate,
            .upcoming = upcoming});
}

}  // namespace primlib
