// The gradients of attention. Scores are computed again, a patch at a time, and five products take
// them to the three gradients.
//
// The panels of a head are dealt out to its parts in turn, which evens out causal work. Each part
// has its own f32 gradients of keys and values, and those of a head are then added in order.
#include <algorithm>
#include <span>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/attention_passes.h"
#include "tiles/contraction.h"

namespace primlib {
namespace {

// With 128 features these take half of a second-level cache of 1 MB.
constexpr int64_t kPanelsAtOnce = 3;

struct Seat {
  Panel panel;
  Statistics statistics;
  alignas(64) float means[kPanelRows];
  float *diff_dst_lines, *diff_query_lines;
  float *query_rows, *diff_dst_rows;
};

// c += the patch's `lines` times their `rows` of `columns` values.
void add_to_keys(const Panel& panel, const Patch& patch, float* lines, float* rows, int64_t columns,
                 float* c) {
  contract({.rows = size(patch.keys),
            .columns = columns,
            .depth = size(panel.rows()) - patch.lanes.begin,
            .a = {lines + patch.lanes.begin, kPanelRows, 1},
            .b = {{rows + patch.lanes.begin * columns, columns, 1}},
            .c = c + patch.keys.begin * columns,
            .c_row_stride = columns,
            .accumulate = true});
}

class AttentionBackward : public Kernel {
 public:
  explicit AttentionBackward(const Plan& plan)
      : a_(plan),
        diff_dst_(plan, "diff_dst"),
        diff_query_(plan, "diff_query"),
        diff_key_(plan, "diff_key"),
        diff_value_(plan, "diff_value"),
        part_floats_(a_.keys * (a_.features + a_.value_features)),
        seat_floats_((3 * a_.features + 2 * a_.value_features) * kPanelRows) {}

  void run(void* const* buffers) const override {
    a_.check_lengths(buffers);
    const FlushDenormals guard;
    const int64_t parts = a_.parts;
    const Scratch<float> shared(parts > 1 ? a_.all_heads() * parts * part_floats_ : 0);
    const double cost = 2.5 * a_.nanoseconds(a_.rows() / parts, a_.keys);
    parallel_for(a_.all_heads() * parts, cost, [&](int64_t begin, int64_t end) {
      const Scratch<float> own(parts > 1 ? 0 : part_floats_);
      for (int64_t task = begin; task < end; ++task) {
        const Head head(a_, buffers, task / parts);
        float* part = parts > 1 ? shared.data() + task * part_floats_ : own.data();
        differentiate(head, task % parts, part);
        if (parts == 1) finish(head, part);
      }
    });
    if (parts == 1) return;
    parallel_for(a_.all_heads(), parts * part_floats_ * 0.1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        finish(Head(a_, buffers, index), shared.data() + index * parts * part_floats_);
      }
    });
  }

 private:
  // `part` gets the gradients of all keys, and then those of all values.
  void differentiate(const Head& head, int64_t index, float* part) const {
    const int64_t patch_floats = a_.key_block * kPanelRows;
    const Scratch<float> room(2 * patch_floats + kPanelsAtOnce * seat_floats_);
    float *scores = room.data(), *gradients = scores + patch_floats;
    KeyBlock block(a_);
    std::fill_n(part, part_floats_, 0.0f);
    for (int64_t row = index * kPanelRows; row < a_.rows();) {
      Seat all_seats[kPanelsAtOnce];
      int64_t count = 0, reach = 0;
      for (; count < kPanelsAtOnce && row < a_.rows(); ++count, row += a_.parts * kPanelRows) {
        start(head, row, all_seats[count], gradients + patch_floats + count * seat_floats_);
        reach = std::max(reach, all_seats[count].panel.reach());
      }
      const std::span seats(all_seats, count);
      for (int64_t key = 0; key < reach; key += a_.key_block) {
        block.load(head, key, reach);
        for (Seat& seat : seats) take_block(head, block, seat, scores, gradients, part);
      }
      for (Seat& seat : seats) {
        for (int64_t lane = 0; lane < seat.panel.lanes().end; lane += kLanes) {
          scale_lines(seat.diff_query_lines + lane, a_.features, splat(a_.scale));
        }
        head.write(diff_query_, seat.panel.rows(), a_.features, as_panel(seat.diff_query_lines));
      }
    }
  }

  void start(const Head& head, int64_t first_row, Seat& seat, float* room) const {
    const int64_t features = a_.features, value_features = a_.value_features;
    const auto take = [&](int64_t lines) { return std::exchange(room, room + lines * kPanelRows); };
    seat.panel.start(a_, head, first_row, take(features));
    seat.diff_query_lines = take(features);
    seat.query_rows = take(features);
    seat.diff_dst_lines = take(value_features);
    seat.diff_dst_rows = take(value_features);

    const Range rows = seat.panel.rows();
    head.read(a_.workspace, rows, {0, 2}, {&seat.statistics, 1, kPanelRows});
    head.read(diff_dst_, rows, {0, value_features}, as_panel(seat.diff_dst_lines));
    float* dst_lines = seat.diff_dst_rows;  // Until the rows take their place.
    head.read(a_.dst, rows, {0, value_features}, as_panel(dst_lines));
    for (int64_t lane = 0; lane < seat.panel.lanes().end; lane += kLanes) {
      Vec mean{};
      for (int64_t at = lane; at < value_features * kPanelRows; at += kPanelRows) {
        mean = fma(load(dst_lines + at), load(seat.diff_dst_lines + at), mean);
      }
      store(seat.means + lane, mean);
    }
    head.read(diff_dst_, rows, {0, value_features}, {seat.diff_dst_rows, value_features, 1});
    head.read(a_.query, rows, {0, features}, {seat.query_rows, features, 1});
    std::fill_n(seat.diff_query_lines, features * kPanelRows, 0.0f);
  }

  void take_block(const Head& head, KeyBlock& block, Seat& seat, float* scores, float* gradients,
                  float* part) const {
    const int64_t features = a_.features, value_features = a_.value_features;
    const Panel& panel = seat.panel;
    panel.for_each_patch(block.range(), [&](const Patch& patch) {
      panel.score(head, block, patch, scores);
      contract_lines(block.values(patch), size(patch.keys), value_features, seat.diff_dst_lines,
                     gradients, patch, false, block.next_values());
      weigh_backward(patch, scores, gradients, seat.statistics, seat.means);
      add_to_keys(panel, patch, scores, seat.diff_dst_rows, value_features,
                  part + a_.keys * features);
      add_to_keys(panel, patch, gradients, seat.query_rows, features, part);
      contract_lines(transposed(block.keys(patch)), features, size(patch.keys), gradients,
                     seat.diff_query_lines, patch, true);
    });
  }

  void finish(const Head& head, float* parts) const {
    for (int64_t part = 1; part < a_.parts; ++part) {
      const float* added = parts + part * part_floats_;
      for (int64_t i = 0; i < part_floats_; ++i) parts[i] += added[i];
    }
    const int64_t keys = a_.keys, features = a_.features, value_features = a_.value_features;
    const float scale = a_.scale;
    for (int64_t i = 0; i < keys * features; ++i) parts[i] *= scale;
    from_f32(diff_key_.type, parts, features, keys, features, head.keys_of(diff_key_, 0));
    from_f32(diff_value_.type, parts + keys * features, value_features, keys, value_features,
             head.keys_of(diff_value_, 0));
  }

  Attention a_;
  HeadTensor diff_dst_, diff_query_, diff_key_, diff_value_;
  int64_t part_floats_, seat_floats_;
};

PRIMLIB_KERNEL(AttentionBackward);

}  // namespace
}  // namespace primlib
