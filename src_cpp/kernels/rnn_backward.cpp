// One recurrent pass, backward: the gradients of the gates go to the tape from the last step to the
// first, and then give that of the input. The matrices of the plan are the weights transposed.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/contraction/grid.h"
#include "tiles/rnn/rnn_pass.h"

namespace primlib {
namespace {

struct BackwardPass : RnnPass {
  explicit BackwardPass(const Plan& plan)
      : RnnPass(plan, "diff_"),
        candidate_weights(plan, "weights_candidate"),
        diff_attention(plan["views"], "diff_augru_attention") {}

  GateMatrix candidate_weights;  // A GRU's last gate of weights_iter, which state_weights lacks.
  NamedView diff_attention;
};

// One thread's way through its share.
class Walk {
 public:
  static constexpr int kSharedRows = 3;

  Walk(const BackwardPass& pass, Buffers buffers, const Sequences& sequences, const Share& share)
      : pass_(pass),
        buffers_(buffers),
        sequences_(sequences),
        share_(share),
        rows_(share.count),
        units_(share.columns(pass.cell.hidden)),
        outputs_(share.columns(pass.outputs)),
        state_(share.columns(pass.state)),
        peephole_(pass.peephole ? 3 * pass.cell.hidden : 0),
        diff_h_{share.shared, pass.state_stride()},
        diff_c_(diff_h_.from(rows_)),
        halfway_(diff_h_.from(2 * rows_)) {}

  void run() const {
    pass_.read_peephole(buffers_, units_, peephole_.data(), pass_.cell.hidden);
    for (int64_t row = 0; row < rows_; ++row) {
      pass_.last_h.read(buffers_, 0, index(row), outputs_, diff_h_.at(row) + outputs_.begin);
      pass_.last_c.read(buffers_, 0, index(row), units_, diff_c_.at(row) + units_.begin);
    }
    for (int64_t step = sequences_.length(share_.first) - 1; step >= 0; --step) retreat(step);
    for (int64_t row = 0; row < rows_; ++row) {
      pass_.first_h.write(buffers_, 0, index(row), state_, diff_h_.at(row) + state_.begin);
      pass_.first_c.write(buffers_, 0, index(row), units_, diff_c_.at(row) + units_.begin);
      const Range rest{sequences_.length(share_.rank(row)), pass_.steps};
      pass_.src.clear(buffers_, rest, index(row), share_.columns(pass_.inputs));
      pass_.diff_attention.clear(buffers_, rest, index(row), {0, 1});
    }
  }

 private:
  int64_t index(int64_t row) const { return sequences_.index(share_.rank(row)); }
  int64_t time(int64_t row, int64_t step) const {
    return sequences_.time(share_.rank(row), step, pass_.reverse);
  }

  // This share's rows of a field of the tape at one step.
  Rows taped(const NamedView& field, int64_t step, int64_t column = 0) const {
    if (!field) return {nullptr, 0};
    return {field.at(buffers_, 0, sequences_.first_row(step) + share_.first, column),
            field.stride(1) * share_.stride};
  }

  // Calls function(row, its CellGradient) on each running row.
  template <class Function>
  void for_each_row(int64_t step, int64_t rows, Rows diff_h, Function function) const {
    const auto own = [&](const NamedView& field) { return taped(field, step, units_.begin); };
    const Tape& tape = pass_.tape;
    const Rows gates = own(tape.gates), h = own(tape.h), c = own(tape.c), new_c = own(tape.new_c);
    const Rows candidate = own(tape.candidate), diff_candidate = own(tape.diff_candidate);
    const Rows diff_gates = own(tape.diff_gates);
    for (int64_t row = 0; row < rows; ++row) {
      function(row, {.count = units_.end - units_.begin,
                     .gates = gates.at(row),
                     .h = h.at(row),
                     .c = c.at(row),
                     .new_c = new_c.at(row),
                     .candidate = candidate.at(row),
                     .diff_gates = diff_gates.at(row),
                     .diff_candidate = diff_candidate.at(row),
                     .peephole = peephole_.data(),
                     .peephole_stride = pass_.cell.hidden,
                     .diff_h = diff_h.at(row) + units_.begin,
                     .diff_c = diff_c_.at(row) + units_.begin,
                     .attention = pass_.attention_at(buffers_, time(row, step), index(row))});
    }
  }

  void add_output_gradient(int64_t step, int64_t rows) const {
    const Rows taped_h = taped(pass_.tape.diff_h, step, outputs_.begin);
    const int64_t count = outputs_.end - outputs_.begin;
    for (int64_t row = 0; row < rows; ++row) {
      float *sum = diff_h_.at(row) + outputs_.begin, *term = halfway_.at(row) + outputs_.begin;
      pass_.dst.read(buffers_, time(row, step), index(row), outputs_, term);
      for (int64_t j = 0; j < count; j += kLanes) store(sum + j, load(sum + j) + load(term + j));
      if (pass_.projection) copy_floats(sum, taped_h.at(row), count);
    }
  }

  void prefetch_row(int64_t step, int64_t row) const {
    const int64_t tape_row = sequences_.first_row(step) + share_.rank(row);
    pass_.prefetch_values(buffers_, tape_row, units_);
    pass_.prefetch_gates(pass_.tape.diff_gates, buffers_, tape_row, units_);
    pass_.tape.diff_candidate.prefetch(buffers_, 0, tape_row, units_);
    if (pass_.cell.gates == 3) pass_.tape.h.prefetch(buffers_, 0, tape_row, units_);
  }

  void retreat(int64_t step) const {
    const Cell& cell = pass_.cell;
    const Tape& tape = pass_.tape;
    const int64_t rows = share_.rows(sequences_.running(step));
    const auto multiply = [&](const GateMatrix& matrix, Rows a, Rows c, Range columns, bool adds) {
      const Rows own = c.from(0, columns.begin);
      matrix.multiply(buffers_, {rows, a, own, {0, 1}, columns, adds, step % 2 == 1});
    };
    add_output_gradient(step, rows);
    if (pass_.projection) {
      share_.meet();
      multiply(pass_.projection, taped(tape.diff_h, step), halfway_, units_, false);
    }
    const Rows diff_result = pass_.projection ? halfway_ : diff_h_;
    for_each_row(step, rows, diff_result, [&](int64_t row, const CellGradient& gradient) {
      if (row + 1 < rows) prefetch_row(step, row + 1);
      const float diff = cell_gradient(cell, gradient);
      pass_.diff_attention.write(buffers_, time(row, step), index(row), {0, 1}, &diff);
    });
    share_.meet();
    if (cell.kind == CellKind::gru) {
      const Rows diff_n = taped(tape.diff_gates, step, 2 * cell.hidden);
      multiply(pass_.candidate_weights, diff_n, halfway_, units_, false);
      for_each_row(step, rows, diff_h_, [&](int64_t row, const CellGradient& gradient) {
        finish_gru_gradient(cell, gradient, halfway_.at(row) + units_.begin);
      });
      share_.meet();
    }
    if (step == 0 && !pass_.first_h) return;
    if (cell.kind == CellKind::lbr_gru) {
      multiply(pass_.candidate_weights, taped(tape.diff_candidate, step), diff_h_, state_, true);
    }
    multiply(pass_.state_weights, taped(tape.diff_gates, step), diff_h_, state_, cell.gates == 3);
  }

  const BackwardPass& pass_;
  const Buffers buffers_;
  const Sequences& sequences_;
  const Share& share_;
  const int64_t rows_;
  const Range units_, outputs_, state_;
  const Scratch<float> peephole_;
  const Rows diff_h_, diff_c_, halfway_;
};

class RnnBackward : public Kernel {
 public:
  explicit RnnBackward(const Plan& plan) : pass_(plan.items()[0]) {}

  void run(Buffers buffers) const override {
    const Sequences sequences = pass_.sequences(buffers);
    const FlushDenormals guard;
    const PassCost cost{.passes = 1,
                        .hidden = pass_.cell.hidden,
                        .may_slice = !pass_.diff_attention,  // That is a sum over all units.
                        .step_values = pass_.state_weights.values() + pass_.projection.values() +
                                       pass_.candidate_weights.values(),
                        .input_values = 0,
                        .weight_bytes = pass_.state_weights.value_bytes(),
                        .shared_floats = Walk::kSharedRows * pass_.state_stride()};
    share_passes(sequences, cost, false,
                 [&](const Share& share) { Walk(pass_, buffers, sequences, share).run(); });
    source_gradient(buffers, sequences);
  }

 private:
  // A task's result stays in the second-level cache until it is scattered.
  static constexpr int64_t kTaskRows = 288, kTaskColumns = 256;
  static constexpr int64_t kRowOverhead = 12, kColumnOverhead = 8;  // As in a matmul that packs.

  void source_gradient(Buffers buffers, const Sequences& sequences) const {
    if (sequences.rows() == 0 || pass_.inputs == 0) return;
    const double products = double(sequences.rows()) * pass_.input_weights.values();
    const double nanoseconds = products / kProductsPerNanosecond;
    const GridAxis down(sequences.rows(), 1, kTaskRows, kRowOverhead);
    const GridAxis across(pass_.inputs, kPanel, kTaskColumns, kColumnOverhead);
    const Grid grid = choose_grid(1, down, across, threads_for(nanoseconds));
    const int64_t tasks = grid.row_parts * grid.column_parts;
    parallel_for(tasks, nanoseconds / tasks, [&](int64_t begin, int64_t end) {
      const Scratch<float> scratch(kTaskRows * scratch_stride(kTaskColumns));
      const Rows result{scratch.data(), scratch_stride(kTaskColumns)};
      for (int64_t task = begin; task < end; ++task) {
        const Range rows = down.part(grid.row_parts, task / grid.column_parts);
        const Range columns = across.part(grid.column_parts, task % grid.column_parts);
        const NamedView& diffs = pass_.tape.diff_gates;
        const Rows a{diffs.at(buffers, 0, rows.begin), diffs.stride(1)};
        pass_.input_weights.multiply(buffers, {rows.end - rows.begin, a, result, {0, 1}, columns});
        scatter(buffers, sequences, result, rows, columns);
      }
    });
  }

  void scatter(Buffers buffers, const Sequences& sequences, Rows from, Range rows,
               Range columns) const {
    int64_t step = sequences.step_of(rows.begin);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      step += row == sequences.first_row(step + 1);
      float* values = from.at(row - rows.begin);
      if (pass_.tape.kept) {
        const float* kept = pass_.tape.kept.at(buffers, 0, row, columns.begin);
        for (int64_t j = 0; j < columns.end - columns.begin; ++j) values[j] *= kept[j];
      }
      const int64_t rank = row - sequences.first_row(step);
      const int64_t time = sequences.time(rank, step, pass_.reverse);
      pass_.src.write(buffers, time, sequences.index(rank), columns, values);
    }
  }

  BackwardPass pass_;
};

PRIMLIB_KERNEL(RnnBackward);

}  // namespace
}  // namespace primlib
