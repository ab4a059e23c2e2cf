// The gradients of attention. Scores are computed again, a block at a time, and five products take
// them to the three gradients.
//
// The panels of a head are dealt out to its parts in turn, which evens out causal work. Each part
// has its own f32 gradients of keys and values, and those of a head are then added in order.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/attention/attention_passes.h"

namespace primlib {
namespace {

// The keys whose gradients one task merges.
constexpr int64_t kMergedKeys = 64;

constexpr auto kNoDecay = [] {
  std::array<float, kPanelRows> ones{};
  ones.fill(1);
  return ones;
}();

class AttentionBackward : public Kernel {
 public:
  explicit AttentionBackward(const Plan& plan)
      : a_(plan),
        diff_dst_(plan, "diff_dst"),
        diff_dst_pairs_(plan, "diff_dst_pairs"),
        diff_query_(plan, "diff_query"),
        diff_key_(plan, "diff_key"),
        diff_value_(plan, "diff_value"),
        part_floats_(a_.keys * (a_.pitch + a_.value_pitch)),
        own_floats_(2 * (a_.key_block + a_.pitch + a_.value_pitch) * kPanelRows) {}

  void run(void* const* buffers) const override {
    a_.check_lengths(buffers);
    const FlushDenormals guard;
    const int64_t parts = a_.parts, vectors = divide_up(a_.rows(), kLanes);
    const Scratch<float> shared(parts > 1 ? a_.all_heads() * parts * part_floats_ : 0);
    const double cost = 2.5 * a_.nanoseconds(a_.rows() / parts, a_.keys);
    parallel_for(a_.all_heads() * parts, cost, [&](int64_t begin, int64_t end) {
      const Scratch<float> own(parts > 1 ? 0 : part_floats_), room(own_floats_ + Panel::floats(a_));
      KeyBlocks blocks(a_);
      for (int64_t task = begin; task < end; ++task) {
        const Head head(a_, buffers, task / parts);
        float* const part = parts > 1 ? shared.data() + task * part_floats_ : own.data();
        std::fill_n(part, part_floats_, 0.0f);
        for (int64_t left = vectors, turn = 0; left > 0; left = last_panel({0, left}).begin) {
          if (turn++ % parts != task % parts) continue;
          const Panel panel(a_, head, last_panel({0, left}), room.data() + own_floats_);
          differentiate(head, panel, blocks, room.data(), part);
        }
        if (parts == 1) finish(head, {0, a_.keys}, part);
      }
    });
    if (parts == 1) return;
    const int64_t pieces = divide_up(a_.keys, kMergedKeys);
    const double merging = 0.1 * parts * kMergedKeys * (a_.pitch + a_.value_pitch);
    parallel_for(a_.all_heads() * pieces, merging, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t index = task / pieces, key = task % pieces * kMergedKeys;
        finish(Head(a_, buffers, index), {key, std::min(a_.keys, key + kMergedKeys)},
               shared.data() + index * parts * part_floats_);
      }
    });
  }

 private:
  // A part has the gradients of all keys, and then those of all values.
  Matrix<float> diff_keys(float* part) const { return {part, a_.pitch}; }
  Matrix<float> diff_values(float* part) const {
    return {part + a_.keys * a_.pitch, a_.value_pitch};
  }

  void differentiate(const Head& head, const Panel& panel, KeyBlocks& blocks, float* room,
                     float* part) const {
    const auto take = [&](int64_t lines) { return std::exchange(room, room + lines * kPanelRows); };
    float *scores = take(a_.key_block), *gradients = take(a_.key_block);
    float* const diff_dst_lines = take(a_.value_pitch);
    const Matrix<float> diff_dst{take(a_.value_pitch), a_.value_pitch};
    const Matrix<float> queries{take(a_.pitch), a_.pitch}, diff_queries{take(a_.pitch), a_.pitch};
    const Range lanes = panel.lanes(), rows = panel.rows(), features{0, a_.value_features};

    alignas(sizeof(Vec)) float statistics[kLanes * kPanelRows], means[kPanelRows];
    panel.read_lines(a_.workspace, {0, 2}, 1, statistics);
    panel.read_lines(diff_dst_, features, 1, diff_dst_lines);
    float* const dst_lines = diff_dst.data;  // Until the rows take their place.
    panel.read_lines(a_.dst, features, 1, dst_lines);
    Vec sums[kStripVectors] = {};
    for (int64_t at = 0; at < features.end * kPanelRows; at += kPanelRows) {
      unrolled<kStripVectors>([&](int v) {
        sums[v] =
            fma(load(dst_lines + at + v * kLanes), load(diff_dst_lines + at + v * kLanes), sums[v]);
      });
    }
    unrolled<kStripVectors>([&](int v) { store(means + v * kLanes, sums[v]); });
    if (diff_dst_pairs_)
      panel.read_lines(diff_dst_pairs_, {0, features.end / 2}, 1, diff_dst_lines);
    head.read(diff_dst_, rows, features, diff_dst.from(lanes.begin));
    head.read(a_.query, rows, {0, a_.features}, queries.from(lanes.begin));

    for (int64_t key = 0; key == 0 || key < panel.reach(); key += a_.key_block) {
      const KeyBlock block = blocks.load(head, key, panel.reach());
      panel.score(block, scores);
      panel.to_lines(block, block.value_factors, features.end, diff_dst_lines, 1, gradients);
      weigh_backward(panel, block, scores, gradients, statistics, means);
      panel.to_keys(block, scores, diff_dst, diff_values(part).from(key));
      panel.to_keys(block, gradients, queries, diff_keys(part).from(key));
      panel.to_queries(block, gradients, block.keys, diff_queries, key ? kNoDecay.data() : nullptr);
    }
    float scales[kPanelRows];
    std::ranges::fill(scales, a_.scale);
    panel.write_rows(diff_query_, a_.features, diff_queries, scales);
  }

  // Adds the parts of some keys up in the first, and writes them.
  void finish(const Head& head, Range keys, float* parts) const {
    const auto write = [&](const HeadTensor& tensor, Matrix<float> sums, int64_t columns,
                           float factor) {
      const int64_t count = a_.parts, step = part_floats_;
      float* const end = sums.from(keys.size()).data;
      for (float* at = sums.data; (count > 1 || factor != 1) && at < end; at += kLanes) {
        Vec sum = load(at);
        for (int64_t part = 1; part < count; ++part) sum += load(at + part * step);
        store(at, sum * factor);
      }
      from_f32(tensor.type, sums.data, sums.stride, keys.size(), columns,
               head.keys_of(tensor, keys.begin));
    };
    write(diff_key_, diff_keys(parts).from(keys.begin), a_.features, a_.scale);
    write(diff_value_, diff_values(parts).from(keys.begin), a_.value_features, 1);
  }

  Attention a_;
  HeadTensor diff_dst_, diff_dst_pairs_, diff_query_, diff_key_, diff_value_;
  int64_t part_floats_, own_floats_;
};

PRIMLIB_KERNEL(AttentionBackward);

}  // namespace
}  // namespace primlib
