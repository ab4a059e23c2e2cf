// The directions of one recurrent layer, forward.
//
//   for each chunk of steps:  gather the inputs, and multiply them all by weights_layer
//     for each step:          multiply the state by weights_iter, and apply the cell
#include <atomic>
#include <cmath>
#include <optional>
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/dropout.h"
#include "tiles/rnn/rnn_pass.h"

namespace primlib {
namespace {

// A chunk has enough rows to pay for a trip through the weights, and takes about 1 MB at most.
constexpr int64_t kFewestChunkRows = 48, kMostChunkRows = 192, kChunkFloats = 1 << 18;
constexpr int64_t kPackingChunkRows = 384;

struct ForwardPass : RnnPass {
  explicit ForwardPass(const Plan& plan)
      : RnnPass(plan, ""),
        bias(plan["views"], "bias"),
        bias_iter(plan["views"], "bias_iter"),
        seed(plan["views"], "dropout_seed"),
        scale(plan["views"], "data_scale"),
        zero_point(plan["views"], "data_zero_point"),
        levels(plan["levels"].is_none() ? DataType::f32 : data_type(plan["levels"])),
        biased_gates(plan["biased_gates"].integer()),
        layer(plan["layer"].integer()),
        least_kept(plan["least_kept"].integer()),
        kept_factor(plan["kept_factor"].real()),
        streams_tape(plan["streams_tape"].flag()),
        gates_as_one(plan["gates_as_one"].flag()) {}

  int64_t chunk_rows(int64_t row_floats) const {
    if (input_weights.packs()) return kPackingChunkRows;
    return std::clamp(kChunkFloats / row_floats, kFewestChunkRows, kMostChunkRows);
  }

  int64_t room_for_row() const {
    return std::max(
        {input_weights.room_for_row(), state_weights.room_for_row(), projection.room_for_row()});
  }

  std::optional<LevelGrid> grid(Buffers buffers) const {
    if (levels == DataType::f32) return {};
    float terms[] = {1, 0};
    if (scale) scale.read(buffers, 0, 0, {0, 1}, terms);
    zero_point.read(buffers, 0, 0, {0, 1}, terms + 1);
    return LevelGrid(terms[0], terms[1], levels == DataType::s8);
  }

  NamedView bias, bias_iter, seed, scale, zero_point;
  DataType levels;       // u8 or s8 under static quantisation.
  int64_t biased_gates;  // The last gates, for which bias_iter has a row.
  uint32_t layer, least_kept;
  float kept_factor;
  bool streams_tape;
  bool gates_as_one;  // Whether the matrices have one wide gate, of which no slice can be taken.
};

// One thread's way through its share.
class Walk {
 public:
  static constexpr int kSharedRows = 4;

  Walk(const ForwardPass& pass, Buffers buffers, const Sequences& sequences, const Share& share)
      : pass_(pass),
        buffers_(buffers),
        sequences_(sequences),
        share_(share),
        grid_(pass.grid(buffers)),
        rows_(share.count),
        units_(share.columns(pass.cell.hidden)),
        outputs_(share.columns(pass.outputs)),
        own_inputs_(share.columns(pass.inputs)),
        state_(share.columns(pass.state)),
        gate_stride_(round_up(units_.end - units_.begin, kPanel)),
        input_stride_(scratch_stride(pass.inputs)),
        sums_stride_(scratch_stride(pass.cell.gates * gate_stride_)),
        chunk_rows_(std::clamp(pass.chunk_rows(input_stride_ + sums_stride_), rows_,
                               rows_ * std::max<int64_t>(pass.steps, 1))),
        scratch_(chunk_rows_ * (input_stride_ + sums_stride_) +
                 (chunk_rows_ + 1) * pass.room_for_row() + (rows_ + 1) * sums_stride_ +
                 kParameterRows * gate_stride_ +
                 (grid_ ? kGridRows * std::max(sums_stride_, pass.state_stride()) : 0)),
        inputs_{scratch_.data(), input_stride_},
        input_sums_{inputs_.at(chunk_rows_), sums_stride_,
                    pass.gates_as_one ? pass.cell.hidden : gate_stride_},
        state_sums_(input_sums_.from(chunk_rows_)),
        bias_(state_sums_.at(rows_ + 1)),
        room_(bias_ + kParameterRows * gate_stride_),
        grid_rows_{room_ + (chunk_rows_ + 1) * pass.room_for_row(),
                   std::max(sums_stride_, pass.state_stride())},
        h_{share.shared, pass.state_stride()},
        new_h_(h_.from(rows_)),
        c_(h_.from(2 * rows_)),
        halfway_(h_.from(3 * rows_)) {}

  void run() {
    begin();
    for (int64_t step = 0; step < sequences_.length(share_.first);) {
      int64_t end = step, rows = 0;
      for (; running(end) > 0 && rows + running(end) <= chunk_rows_; rows += running(end++)) {
        gather(end, inputs_.from(rows));
      }
      // The last run ended on weights_iter; a backwards one starts there.
      const bool state_first = step == 0 && share_.backwards;
      if (state_first) multiply_state(0);
      multiply(kInput, step, {rows, inputs_, input_sums_, all_gates(), units_, false, state_first});
      for (Rows sums = input_sums_; step < end; sums = sums.from(running(step++))) {
        if (step > 0 || !state_first) multiply_state(step);
        advance(step, sums);
      }
    }
    finish();
    if (pass_.streams_tape) stream_fence();
  }

 private:
  static constexpr int kPeepholeRow = 5, kParameterRows = kPeepholeRow + 3;
  // A row for the sums of each matrix's columns, and one for levels on their way out.
  enum GridRow { kInput, kState, kProjection, kLevels, kGridRows };

  int64_t running(int64_t step) const { return share_.rows(sequences_.running(step)); }
  Range all_gates() const { return {0, pass_.cell.gates}; }
  int64_t index(int64_t row) const { return sequences_.index(share_.rank(row)); }
  int64_t time(int64_t row, int64_t step) const {
    return sequences_.time(share_.rank(row), step, pass_.reverse);
  }

  void begin() const {
    const Cell& cell = pass_.cell;
    float* spare = bias_ + cell.gates * gate_stride_;
    for (int64_t gate = 0; gate < cell.gates; ++gate) {
      float* bias = bias_ + gate * gate_stride_;
      pass_.bias.read(buffers_, 0, gate, units_, bias);
      const int64_t row = gate - (cell.gates - pass_.biased_gates);
      if (row < 0) continue;
      pass_.bias_iter.read(buffers_, 0, row, units_, spare);
      if (cell.kind == CellKind::lbr_gru && gate == 2) break;
      for (int64_t j = 0; j < units_.end - units_.begin; ++j) bias[j] += spare[j];
    }
    pass_.read_peephole(buffers_, units_, bias_ + kPeepholeRow * gate_stride_, gate_stride_);
    for (int64_t row = 0; row < rows_; ++row) {
      float* h = h_.at(row) + state_.begin;
      read_data(pass_.first_h, 0, row, state_, h);
      if (grid_) grid_->snap(h, state_.end - state_.begin);
      if (cell.kind != CellKind::lstm) continue;
      pass_.first_c.read(buffers_, 0, index(row), units_, c_.at(row) + units_.begin);
    }
  }

  // These two take values, whether the tensor holds those or their levels.
  PRIMLIB_INLINE void read_data(const NamedView& data, int64_t time, int64_t row, Range columns,
                                float* to) const {
    data.read(buffers_, time, index(row), columns, to);
    if (holds_levels(data)) grid_->to_values(to, columns.end - columns.begin);
  }

  PRIMLIB_INLINE void write_data(const NamedView& data, int64_t time, int64_t row,
                                 const float* from) const {
    if (holds_levels(data)) {
      grid_->to_levels(from, grid_rows_.at(kLevels), outputs_.end - outputs_.begin);
      from = grid_rows_.at(kLevels);
    }
    data.write(buffers_, time, index(row), outputs_, from);
  }

  bool holds_levels(const NamedView& data) const { return grid_ && data.type() == pass_.levels; }

  // Each slice reads the whole input, and records its own part of it.
  void gather(int64_t step, Rows to) const {
    const int64_t first = sequences_.first_row(step);
    for (int64_t row = 0, rows = running(step); row < rows; ++row) {
      read_data(pass_.src, time(row, step), row, {0, pass_.inputs}, to.at(row));
      if (pass_.tape.kept) drop(step, row, to.at(row));
      record(pass_.tape.src, first + share_.rank(row), to.at(row) + own_inputs_.begin, own_inputs_);
    }
  }

  void drop(int64_t step, int64_t row, float* values) const {
    const uint32_t seed = load_as<uint32_t>(pass_.seed.at(buffers_, 0, 0));
    const Draws draws(seed, pass_.layer, time(row, step) * pass_.batch + index(row),
                      pass_.least_kept);
    const Vec scale = splat(pass_.kept_factor);
    float* kept = pass_.tape.kept.at(buffers_, 0, sequences_.first_row(step) + share_.rank(row));
    for (int64_t j = 0; j < pass_.inputs; j += kLanes) {
      const Vec factors = draws.keeps(j) ? scale : Vec{};
      store(values + j, load(values + j) * factors);
      if (share_.slice > 0) continue;
      store_first(kept + j, factors, std::min<int64_t>(kLanes, pass_.inputs - j));
    }
  }

  // `from` holds `columns` of a row of the tape, which lie `offset` further on in the field.
  PRIMLIB_INLINE void record(const NamedView& field, int64_t tape_row, const float* from,
                             Range columns, int64_t offset = 0) const {
    if (!field) return;
    float* to = field.at(buffers_, 0, tape_row) + offset + columns.begin;
    const int64_t count = columns.end - columns.begin;
    pass_.streams_tape ? stream_floats(from, to, count) : copy_floats(from, to, count);
  }

  const GateMatrix& matrix(GridRow which) const {
    if (which == kProjection) return pass_.projection;
    return which == kInput ? pass_.input_weights : pass_.state_weights;
  }

  PRIMLIB_INLINE void multiply(GridRow which, int64_t step, GateProduct job) const {
    job.room = room_;
    if (pass_.gates_as_one) {
      job.gates = {0, 1};
      job.columns = {0, pass_.cell.gates * pass_.cell.hidden};
    }
    job.descends = which != kInput && step % 2;
    if (grid_) {
      job.grid = &*grid_;
      job.column_sums = grid_rows_.at(which);
      job.is_first = step == 0;
    }
    matrix(which).multiply(buffers_, job);
  }

  // Joined gates have no room for whole vectors, and so are activated into a spare row.
  PRIMLIB_INLINE float* gates(int64_t row, Rows sums) const {
    return pass_.gates_as_one ? state_sums_.at(rows_) : sums.at(row);
  }

  PRIMLIB_INLINE CellStep cell_step(int64_t step, int64_t row, Rows sums, Rows result) const {
    return {.count = units_.end - units_.begin,
            .stride = gate_stride_,
            .product_stride = sums.gate_stride,
            .input = sums.at(row),
            .gates = gates(row, sums),
            .recurrent = state_sums_.at(row),
            .bias = bias_,
            .peephole = bias_ + kPeepholeRow * gate_stride_,
            .h = h_.at(row) + units_.begin,
            .c = c_.at(row) + units_.begin,
            .new_h = result.at(row) + units_.begin,
            .attention = pass_.attention_at(buffers_, time(row, step), index(row))};
  }

  bool goes_backwards(int64_t step) const { return (step + share_.backwards) % 2; }

  PRIMLIB_INLINE void multiply_state(int64_t step) const {
    const int64_t rows = running(step);
    if (share_.slices > 1) {
      share_.meet();
      exchange_lines(std::min<int64_t>(rows, kTileRows));
    }
    const Range gates = pass_.cell.kind == CellKind::gru ? Range{0, 2} : all_gates();
    multiply(kState, step, {rows, h_, state_sums_, gates, units_, false, goes_backwards(step)});
  }

  // Asks the other cores at once for every line that this step reads or writes. One after another,
  // as they are needed, they take longer than the product of a small layer.
  void exchange_lines(int64_t rows) const {
    constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t j = 0; j < pass_.state; j += kLineFloats) __builtin_prefetch(h_.at(row) + j);
      for (int64_t j = outputs_.begin; j < outputs_.end; j += kLineFloats) new_h_.at(row)[j] = 0;
    }
  }

  // Each row is stored as soon as it is ready, so that the next one's arithmetic hides the misses.
  void advance(int64_t step, Rows sums) {
    const int64_t rows = running(step), first = sequences_.first_row(step);
    const bool resets_first = pass_.cell.kind == CellKind::gru;
    const bool has_two_halves = resets_first || pass_.projection;
    for (int64_t row = 0; row < rows; ++row) {
      if (row + 1 < rows) prefetch_row(step, row + 1);
      record(pass_.tape.c, first + share_.rank(row), c_.at(row) + units_.begin, units_);
      step_cell(pass_.cell, cell_step(step, row, sums, has_two_halves ? halfway_ : new_h_));
      if (!has_two_halves) store_row(step, row, sums);
    }
    if (has_two_halves) {
      share_.meet();
      if (resets_first) {
        multiply(kState, step,
                 {rows, halfway_, state_sums_, {2, 3}, units_, false, goes_backwards(step)});
      } else {
        multiply(kProjection, step,
                 {rows, halfway_, new_h_.from(0, outputs_.begin), {0, 1}, outputs_});
      }
      for (int64_t row = 0; row < rows; ++row) {
        if (resets_first) finish_gru(pass_.cell, cell_step(step, row, sums, new_h_));
        store_row(step, row, sums);
      }
    }
    std::swap(h_, new_h_);
  }

  void prefetch_row(int64_t step, int64_t row) const {
    pass_.dst.prefetch(buffers_, time(row, step), index(row), outputs_);
    if (!pass_.tape.gates || pass_.streams_tape) return;
    const int64_t tape_row = sequences_.first_row(step) + share_.rank(row);
    pass_.prefetch_values(buffers_, tape_row, units_);
    pass_.tape.h.prefetch(buffers_, 0, tape_row, state_);
  }

  PRIMLIB_INLINE void store_row(int64_t step, int64_t row, Rows sums) const {
    float* result = new_h_.at(row) + outputs_.begin;
    if (grid_) grid_->snap(result, outputs_.end - outputs_.begin);
    write_data(pass_.dst, time(row, step), row, result);
    if (pass_.tape.gates) record_row(sequences_.first_row(step) + share_.rank(row), row, sums);
  }

  void record_row(int64_t tape_row, int64_t row, Rows sums) const {
    const Tape& tape = pass_.tape;
    for (int64_t gate = 0; gate < pass_.cell.gates; ++gate) {
      record(tape.gates, tape_row, gates(row, sums) + gate * gate_stride_, units_,
             gate * pass_.cell.hidden);
    }
    record(tape.candidate, tape_row, state_sums_.at(row, 2), units_);
    record(tape.h, tape_row, h_.at(row) + state_.begin, state_);
    record(tape.new_c, tape_row, c_.at(row) + units_.begin, units_);
    record(tape.reset_h, tape_row, halfway_.at(row) + units_.begin, units_);
    record(tape.unprojected, tape_row, halfway_.at(row) + units_.begin, units_);
  }

  // The two buffers of h change places at each step, also under the sequences that have ended.
  void finish() const {
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t length = sequences_.length(share_.rank(row));
      const Rows h = (sequences_.length(share_.first) - length) % 2 ? new_h_ : h_;
      write_data(pass_.last_h, 0, row, h.at(row) + outputs_.begin);
      pass_.last_c.write(buffers_, 0, index(row), units_, c_.at(row) + units_.begin);
      const float zero = holds_levels(pass_.dst) ? grid_->level(Vec{})[0] : 0;
      pass_.dst.clear(buffers_, {length, pass_.steps}, index(row), outputs_, zero);
    }
  }

  const ForwardPass& pass_;
  const Buffers buffers_;
  const Sequences& sequences_;
  const Share& share_;
  const std::optional<LevelGrid> grid_;
  const int64_t rows_;
  const Range units_, outputs_, own_inputs_, state_;
  const int64_t gate_stride_, input_stride_, sums_stride_, chunk_rows_;
  const Scratch<float> scratch_;
  const Rows inputs_, input_sums_, state_sums_;
  float *const bias_, *const room_;
  const Rows grid_rows_;
  // Shared among the slices. `halfway_` is r * h, or the state before its projection.
  Rows h_, new_h_, c_, halfway_;
};

class RnnForward : public Kernel {
 public:
  explicit RnnForward(const Plan& plan) : passes_(plan.items().begin(), plan.items().end()) {}

  void run(Buffers buffers) const override {
    const ForwardPass& pass = passes_[0];
    const Sequences sequences = pass.sequences(buffers);
    const FlushDenormals guard;
    const PassCost cost{.passes = std::ssize(passes_),
                        .hidden = pass.cell.hidden,
                        .may_slice = !pass.gates_as_one,
                        .step_values = pass.state_weights.values() + pass.projection.values(),
                        .input_values = pass.input_weights.values(),
                        .weight_bytes = pass.state_weights.value_bytes(),
                        .shared_floats = Walk::kSharedRows * pass.state_stride()};
    // Runs alternate as steps do, so that a stream of single steps finds some weights in cache.
    const bool backwards = !went_backwards_.load(std::memory_order_relaxed);
    went_backwards_.store(backwards, std::memory_order_relaxed);
    share_passes(sequences, cost, backwards, [&](const Share& share) {
      Walk(passes_[share.pass], buffers, sequences, share).run();
    });
  }

 private:
  std::vector<ForwardPass> passes_;
  alignas(kAlignment) mutable std::atomic<bool> went_backwards_ =
      false;  // No result depends on it.
};

PRIMLIB_KERNEL(RnnForward);

}  // namespace
}  // namespace primlib
