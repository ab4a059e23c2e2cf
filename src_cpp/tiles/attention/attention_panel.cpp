#include "tiles/attention/attention_panel.h"

#include "tiles/long_sum.h"

namespace primlib {
namespace {

// Rows that lie further apart would crowd into a few sets of a cache.
bool is_dense(const HeadTensor& tensor, int64_t columns) {
  return tensor.is_plain() && tensor.row_stride == columns && columns % kLanes == 0;
}

bool copies_keys(const Attention& a) {
  return !is_dense(a.key, a.features) || !is_dense(a.value, a.value_features);
}

}  // namespace

KeyBlocks::KeyBlocks(const Attention& a)
    : attention_(a),
      room_(copies_keys(a) * (a.kept_keys + a.key_block) * (a.pitch + a.value_pitch)) {}

KeyBlock KeyBlocks::load(const Head& head, int64_t first, int64_t end) {
  const Attention& a = attention_;
  if (std::exchange(head_, head.index()) != head.index()) kept_ = 0;
  const auto rows_of = [&](const HeadTensor& tensor, int64_t columns, int64_t before) {
    const View view = head.keys_of(tensor, first);
    if (is_dense(tensor, columns)) return Matrix<float>{static_cast<float*>(view.data), columns};
    const int64_t place = std::min(first, a.kept_keys) * (a.pitch + a.value_pitch) + before;
    const Matrix<float> copy{room_.data() + place, whole_vectors(columns)};
    const int64_t count = std::min(a.key_block, head.length() - first);
    if (first >= kept_) to_f32(tensor.type, view, count, columns, copy.data, copy.stride);
    return copy;
  };
  const auto pairs_of = [&](const HeadTensor& tensor) {
    return Matrix<const float>{static_cast<float*>(head.keys_of(tensor, first).data),
                               tensor.row_stride};
  };
  KeyBlock block{first, std::min(a.key_block, end - first), {}, {}, {}, {}};
  // With pairs, forward has no other use for the keys, and backward none for the values.
  if (!a.key_pairs || a.value_pairs) block.keys = rows_of(a.key, a.features, 0);
  if (!a.value_pairs) block.values = rows_of(a.value, a.value_features, a.key_block * a.pitch);
  block.key_factors = a.key_pairs ? pairs_of(a.key_pairs) : block.keys;
  block.value_factors = a.value_pairs ? pairs_of(a.value_pairs) : block.values;
  kept_ = std::clamp(first + a.key_block, kept_, a.kept_keys);
  return block;
}

int64_t Panel::floats(const Attention& a) {
  return (a.pitch + a.key_block + std::max({a.pitch, a.value_pitch, a.key_block})) * kPanelRows;
}

Panel::Panel(const Attention& a, const Head& head, Range vectors, float* room)
    : attention_(a),
      head_(head),
      queries_(room),
      mask_(queries_ + a.pitch * kPanelRows),
      spare_(mask_ + a.key_block * kPanelRows),
      end_lane_(vectors.size() * kLanes) {
  const int64_t end = vectors.end * kLanes - (whole_vectors(a.rows()) - a.rows());
  rows_ = {std::max<int64_t>(end - end_lane_, 0), end};
  first_lane_ = end_lane_ - rows_.size();
  seen_by_all_ = head.visible(rows_.begin);
  if (a.is_causal) {
    int64_t query = rows_.begin / a.group, member = rows_.begin % a.group;
    for (int lane = first_lane_; lane < end_lane_; ++lane) {
      more_seen_[lane] = head.visible_to(query) - seen_by_all_;
      if (++member == a.group) member = 0, ++query;
    }
  }
  a.query_pairs ? read_lines(a.query_pairs, {0, a.features / 2}, 1, queries_)
                : read_lines(a.query, {0, a.features}, a.scale, queries_);
}

void Panel::read_lines(const HeadTensor& tensor, Range columns, float factor, float* lines) const {
  float* rows[kPanelRows];
  if (tensor.is_plain()) {
    head_.locate(tensor, rows_, columns.begin, rows + first_lane_);
  } else {
    head_.read(tensor, rows_, columns, {spare_, columns.size()});
    for (int64_t i = 0; i < rows_.size(); ++i) rows[first_lane_ + i] = spare_ + i * columns.size();
  }
  std::fill_n(rows, first_lane_, rows[first_lane_]);
  for (int lane = 0; lane < end_lane_; lane += kLanes) {
    for (int64_t column = 0; column < columns.size(); column += kLanes) {
      const int width = std::min<int64_t>(kLanes, columns.size() - column);
      Vec square[kLanes];
      const auto read = [&](int lanes) {
        unrolled<kLanes>([&](int i) { square[i] = load_lanes(rows[lane + i] + column, lanes); });
      };
      width == kLanes ? read(kLanes) : read(width & (kLanes - 1));
      transpose(square);
      float* const to = lines + column * kPanelRows + lane;
      if (factor != 1) unrolled<kLanes>([&](int i) { square[i] *= factor; });
      unrolled<kLanes>([&](int i) { store(to + i * kPanelRows, square[i]); });
    }
  }
}

void Panel::write_rows(const HeadTensor& tensor, int64_t columns, Matrix<float> rows,
                       const float* factors) const {
  float* places[kPanelRows];
  const bool is_plain = tensor.is_plain();
  if (is_plain) head_.locate(tensor, rows_, 0, places + first_lane_);
  for (int lane = first_lane_; lane < end_lane_; ++lane) {
    float *const from = rows.from(lane).data, *const to = is_plain ? places[lane] : from;
    const Vec factor = splat(factors[lane]);
    for_each_vector(columns, [&](int64_t at, int lanes) {
      store_lanes(to + at, load(from + at) * factor, lanes);
    });
  }
  if (!is_plain) head_.write(tensor, rows_, columns, rows.from(first_lane_));
}

void Panel::score(const KeyBlock& block, float* scores) const {
  to_lines(block, block.key_factors, attention_.features, queries_, attention_.scale, scores);
  if (attention_.mask) add_mask(block, scores);
  for (int lane = 0; lane < end_lane_; lane += kLanes) {
    const int first = seen(lane, block), end = scored(lane, block);
    if (first >= end) continue;
    const Ints limits = load_as<Ints>(more_seen_ + lane) + int(seen_by_all_ - block.first);
    for (int key = first; key < end; ++key) {
      float* const at = scores + key * kPanelRows + lane;
      store(at, key < limits ? load(at) : splat(-kInfinity));
    }
  }
}

void Panel::add_mask(const KeyBlock& block, float* scores) const {
  const HeadTensor& mask = attention_.mask;
  const Range keys{block.first, block.first + block.count};
  const auto add = [&](auto addend) {
    for (int lane = 0; lane < end_lane_; lane += kLanes) {
      for (int64_t key = 0, end = scored(lane, block); key < end; ++key) {
        float* const at = scores + key * kPanelRows + lane;
        store(at, load(at) + addend(key, lane));
      }
    }
  };
  const float* const addends = mask_;
  if (mask.row_stride == 0 && (mask.group_stride == 0 || attention_.group == 1)) {
    head_.read(mask, {0, 1}, keys, {mask_, 0});
    return add([=](int64_t key, int) { return splat(addends[key]); });
  }
  read_lines(mask, keys, 1, mask_);
  add([=](int64_t key, int lane) { return load(addends + key * kPanelRows + lane); });
}

void Panel::to_lines(const KeyBlock& block, Matrix<const float> keys, int64_t features,
                     const float* lines, float factor, float* products) const {
  const bool in_pairs = bool(attention_.key_pairs);
  const int64_t depth = features >> in_pairs, chain = kLongestRun >> in_pairs;
  for (int64_t key = 0, lane = 0; lane < end_lane_; lane += kLanes) {
    for (const int64_t end = scored(lane, block); key < end; key += kStripRows) {
      const int rows = std::min<int64_t>(kStripRows, end - key);
      const Matrix<float> own{products + key * kPanelRows + lane, kPanelRows};
      for (int64_t k = 0; k == 0 || k < depth; k += chain) {
        const Matrix<const float> b{lines + k * kPanelRows + lane, kPanelRows};
        const Strip strip{rows, (end_lane_ - lane) / kLanes, std::min(chain, depth - k), b, own};
        in_pairs ? multiply_pairs(strip, keys.from(key, k), k > 0, factor)
                 : multiply_rows(strip, keys.from(key, k), k > 0);
      }
    }
  }
}

void Panel::to_queries(const KeyBlock& block, const float* weights, Matrix<const float> keys,
                       Matrix<float> queries, const float* decays) const {
  // A strip stays within a vector, since the weights of each go only as far as it sees.
  constexpr int kHeight = std::min(kStripRows, kLanes);
  for (int lane = first_lane_ / 4 * 4, rows; lane < end_lane_; lane += rows) {
    rows = kHeight - lane % kHeight;
    const int64_t depth = seen(lane + rows - 1, block);
    if (depth == 0 && decays) continue;
    multiply_lanes({rows, keys.stride / kLanes, depth, keys, queries.from(lane)}, weights + lane,
                   decays ? decays + lane : nullptr);
  }
}

void Panel::to_keys(const KeyBlock& block, const float* weights, Matrix<const float> queries,
                    Matrix<float> keys) const {
  int lane = first_lane_;
  for (int64_t key = 0; key < block.count; key += kStripRows) {
    while (seen(lane, block) <= key) ++lane;
    const int rows = std::min<int64_t>(kStripRows, block.count - key);
    multiply_rows(
        {rows, keys.stride / kLanes, end_lane_ - lane, queries.from(lane), keys.from(key)},
        {weights + key * kPanelRows + lane, kPanelRows}, true);
  }
}

}  // namespace primlib
