// What the forward and backward kernels both know of a pass. primlib/ops/rnn_passes.py names and
// shapes the views, and primlib/cpu/rnn.py makes the plan.
#pragma once

#include "tiles/rnn/rnn_cells.h"
#include "tiles/rnn/sequences.h"

namespace primlib {

// Floats between rows of scratch: whole panels, and one more line to spread them over the cache.
constexpr int64_t scratch_stride(int64_t width) {
  return round_up(width, kPanel) + kLineBytes / sizeof(float);
}

// The fields of the workspace. Row r of one is at (0, r).
struct Tape {
  explicit Tape(const Plan& views)
      : src(views, "src"),
        kept(views, "kept"),
        h(views, "h"),
        c(views, "c"),
        gates(views, "gates"),
        new_c(views, "new_c"),
        unprojected(views, "unprojected"),
        candidate(views, "candidate"),
        reset_h(views, "reset_h"),
        diff_gates(views, "diff_gates"),
        diff_h(views, "diff_h"),
        diff_candidate(views, "diff_candidate") {}

  NamedView src, kept, h, c, gates, new_c, unprojected, candidate, reset_h;
  NamedView diff_gates, diff_h, diff_candidate;
};

// The views at the ends of a pass are those of the values, or with `prefix` of their gradients.
struct RnnPass {
  RnnPass(const Plan& plan, const std::string& prefix)
      : cell(plan),
        steps(plan["steps"].integer()),
        batch(plan["batch"].integer()),
        inputs(plan["inputs"].integer()),
        state(plan["state"].integer()),
        outputs(plan["outputs"].integer()),
        reverse(plan["reverse"].flag()),
        input_weights(plan, "weights_layer"),
        state_weights(plan, "weights_iter"),
        projection(plan, "weights_projection"),
        peephole(plan["views"], "weights_peephole"),
        lengths(plan["views"], "seq_lengths"),
        attention(plan["views"], "augru_attention"),
        src(plan["views"], prefix + "src_layer"),
        dst(plan["views"], prefix + "dst_layer"),
        first_h(plan["views"], prefix + "src_iter"),
        first_c(plan["views"], prefix + "src_iter_c"),
        last_h(plan["views"], prefix + "dst_iter"),
        last_c(plan["views"], prefix + "dst_iter_c"),
        tape(plan["views"]) {}

  Sequences sequences(Buffers buffers) const { return {lengths, buffers, steps, batch}; }

  // Of the rows that the slices of a pass share, which hold any of its states.
  int64_t state_stride() const { return scratch_stride(std::max({state, outputs, cell.hidden})); }

  float attention_at(Buffers buffers, int64_t time, int64_t index) const {
    float value = 0;
    if (attention) attention.read(buffers, time, index, {0, 1}, &value);
    return value;
  }

  void read_peephole(Buffers buffers, Range units, float* to, int64_t stride) const {
    for (int row = 0; peephole && row < 3; ++row) {
      peephole.read(buffers, 0, row, units, to + row * stride);
    }
  }

  void prefetch_gates(const NamedView& field, Buffers buffers, int64_t row, Range units) const {
    for (int64_t first = 0; first < cell.gates * cell.hidden; first += cell.hidden) {
      field.prefetch(buffers, 0, row, {first + units.begin, first + units.end});
    }
  }

  // What the cell keeps in a row of the tape. The hardware does not follow so many short runs.
  void prefetch_values(Buffers buffers, int64_t row, Range units) const {
    prefetch_gates(tape.gates, buffers, row, units);
    for (const NamedView* field : {&tape.c, &tape.new_c, &tape.candidate}) {
      field->prefetch(buffers, 0, row, units);
    }
  }

  Cell cell;
  int64_t steps, batch, inputs, state, outputs;
  bool reverse;
  GateMatrix input_weights, state_weights, projection;
  NamedView peephole, lengths, attention, src, dst, first_h, first_c, last_h, last_c;
  Tape tape;
};

}  // namespace primlib
