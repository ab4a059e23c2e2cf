#include "tiles/rnn/rnn_cells.h"

#include <algorithm>

#include "simd/activations.h"

namespace primlib {
namespace {

CellKind cell_kind(const std::string& name) {
  if (name.ends_with("gru")) return name.starts_with("lbr") ? CellKind::lbr_gru : CellKind::gru;
  if (name == "lstm") return CellKind::lstm;
  return name == "relu" ? CellKind::relu : name == "tanh" ? CellKind::tanh : CellKind::logistic;
}

PRIMLIB_INLINE Vec input_sum(const CellStep& step, int64_t gate, int64_t j) {
  return load(step.input + gate * step.product_stride + j) +
         load(step.bias + gate * step.stride + j);
}

// A gate's sum at column j. The state's product is added last, since it is the last to arrive.
PRIMLIB_INLINE Vec gate_sum(const CellStep& step, int64_t gate, int64_t j) {
  return input_sum(step, gate, j) + load(step.recurrent + gate * step.product_stride + j);
}

PRIMLIB_INLINE void keep(const CellStep& step, int64_t gate, int64_t j, Vec value) {
  store(step.gates + gate * step.stride + j, value);
}

// Functions that wait for others have a loop of their own, so that the core overlaps its turns.
template <bool kPeeps>
PRIMLIB_INLINE void step_lstm(const CellStep& step) {
  const auto opening = [&](int64_t gate, int64_t peephole,
                           int64_t j) __attribute__((always_inline)) {
    const Vec sum = gate_sum(step, gate, j);
    if (!kPeeps) return logistic(sum);
    return logistic(fma(load(step.peephole + peephole * step.stride + j), load(step.c + j), sum));
  };
  for (int64_t j = 0; j < step.count; j += kLanes) {
    const Vec g = tanh(gate_sum(step, 2, j)), i = opening(0, 0, j), f = opening(1, 1, j);
    store(step.c + j, fma(i, g, f * load(step.c + j)));
    keep(step, 0, j, i);
    keep(step, 1, j, f);
    keep(step, 2, j, g);
  }
  for (int64_t j = 0; j < step.count; j += kLanes) {
    const Vec o = opening(3, 2, j);
    store(step.new_h + j, o * tanh(load(step.c + j)));
    keep(step, 3, j, o);
  }
}

// Stores the new h that a GRU's candidate `n` gives.
PRIMLIB_INLINE void mix(const CellStep& step, int64_t update_gate, Vec n, int64_t j) {
  const Vec u = load(step.gates + update_gate * step.stride + j) * (1 - step.attention);
  store(step.new_h + j, fma(u, load(step.h + j) - n, n));
  keep(step, 2, j, n);
}

template <bool kLinearBeforeReset>
PRIMLIB_INLINE void step_gru(const CellStep& step, int64_t reset_gate) {
  for (int64_t j = 0; j < step.count; j += kLanes) {
    const Vec r = logistic(gate_sum(step, reset_gate, j));
    const Vec u = logistic(gate_sum(step, 1 - reset_gate, j));
    keep(step, reset_gate, j, r);
    keep(step, 1 - reset_gate, j, u);
    if (!kLinearBeforeReset) store(step.new_h + j, r * load(step.h + j));
  }
  for (int64_t j = 0; kLinearBeforeReset && j < step.count; j += kLanes) {
    float* recurrent = step.recurrent + 2 * step.product_stride + j;
    const Vec r = load(step.gates + reset_gate * step.stride + j);
    const Vec candidate = load(recurrent) + load(step.bias + 3 * step.stride + j);
    mix(step, 1 - reset_gate, tanh(fma(r, candidate, input_sum(step, 2, j))), j);
    store(recurrent, candidate);
  }
}

template <class Function>
PRIMLIB_INLINE void step_plain(const CellStep& step, Function function) {
  for (int64_t j = 0; j < step.count; j += kLanes) {
    const Vec result = function(gate_sum(step, 0, j));
    store(step.new_h + j, result);
    keep(step, 0, j, result);
  }
}

// One vector of a row of the tape, which may be its ragged last.
struct Piece {
  int64_t column;
  int count;

  Vec operator()(const float* row) const {
    return count == kLanes ? load(row + column) : load_first(row + column, count);
  }
  void put(float* row, Vec value) const {
    count == kLanes ? store(row + column, value) : store_first(row + column, value, count);
  }
};

template <class Body>
PRIMLIB_INLINE void for_each_vector(int64_t count, Body body) {
  int64_t j = 0;
  for (; j + kLanes <= count; j += kLanes) body(Piece{j, kLanes});
  if (j < count) body(Piece{j, int(count - j)});
}

PRIMLIB_INLINE Vec logistic_slope(Vec y) { return y * (1.0f - y); }
PRIMLIB_INLINE Vec tanh_slope(Vec y) { return 1.0f - y * y; }

PRIMLIB_INLINE void lstm_gradient(const Cell& cell, const CellGradient& row, Piece at) {
  const auto gate = [&](int g) { return at(row.gates + g * cell.hidden); };
  const auto peephole = [&](int p) { return at(row.peephole + p * row.peephole_stride); };
  const Vec i = gate(0), f = gate(1), g = gate(2), o = gate(3);
  const Vec squashed = tanh(at(row.new_c)), diff_h = at(row.diff_h);
  const Vec diff_o = diff_h * squashed * logistic_slope(o);
  Vec diff_c = fma(diff_h * o, tanh_slope(squashed), at(row.diff_c));
  if (cell.has_peephole) diff_c = fma(diff_o, peephole(2), diff_c);
  const Vec diff_i = diff_c * g * logistic_slope(i);
  const Vec diff_f = diff_c * at(row.c) * logistic_slope(f);
  at.put(row.diff_gates, diff_i);
  at.put(row.diff_gates + cell.hidden, diff_f);
  at.put(row.diff_gates + 2 * cell.hidden, diff_c * i * tanh_slope(g));
  at.put(row.diff_gates + 3 * cell.hidden, diff_o);
  diff_c *= f;
  if (cell.has_peephole) diff_c = fma(diff_i, peephole(0), fma(diff_f, peephole(1), diff_c));
  at.put(row.diff_c, diff_c);
}

PRIMLIB_INLINE Vec gru_gradient(const Cell& cell, const CellGradient& row, Piece at) {
  const int64_t reset = cell.reset_gate * cell.hidden, update = cell.hidden - reset;
  const Vec u = at(row.gates + update), n = at(row.gates + 2 * cell.hidden);
  const Vec diff_h = at(row.diff_h), diff_mix = diff_h * (at(row.h) - n);
  const Vec kept = u * (1 - row.attention), diff_n = diff_h * (1.0f - kept) * tanh_slope(n);
  at.put(row.diff_gates + update, diff_mix * kept * (1.0f - u));
  at.put(row.diff_gates + 2 * cell.hidden, diff_n);
  at.put(row.diff_h, diff_h * kept);
  if (cell.kind == CellKind::lbr_gru) {
    const Vec r = at(row.gates + reset);
    at.put(row.diff_gates + reset, diff_n * at(row.candidate) * logistic_slope(r));
    at.put(row.diff_candidate, diff_n * r);
  }
  return -diff_mix * u;
}

}  // namespace

Cell::Cell(const Plan& plan)
    : kind(cell_kind(plan["cell"].text())),
      gates(plan["gates"].integer()),
      hidden(plan["hidden"].integer()),
      reset_gate(plan["reset_gate"].integer()),
      has_peephole(NamedView(plan["views"], "weights_peephole")) {}

void step_cell(const Cell& cell, const CellStep& given) {
  const CellStep step = given;  // A copy, which no store can be thought to change.
  switch (cell.kind) {
    case CellKind::relu:
      return step_plain(step, [](Vec sum) { return max(Vec{}, sum); });
    case CellKind::tanh:
      return step_plain(step, [](Vec sum) { return tanh(sum); });
    case CellKind::logistic:
      return step_plain(step, [](Vec sum) { return logistic(sum); });
    case CellKind::lstm:
      return cell.has_peephole ? step_lstm<true>(step) : step_lstm<false>(step);
    case CellKind::gru:
      return step_gru<false>(step, cell.reset_gate);
    case CellKind::lbr_gru:
      return step_gru<true>(step, cell.reset_gate);
  }
}

void finish_gru(const Cell& cell, const CellStep& given) {
  const CellStep step = given;
  for (int64_t j = 0; j < step.count; j += kLanes) {
    mix(step, 1 - cell.reset_gate, tanh(gate_sum(step, 2, j)), j);
  }
}

float cell_gradient(const Cell& given_cell, const CellGradient& given_row) {
  const Cell cell = given_cell;
  const CellGradient row = given_row;
  Vec diff_attention{};
  for_each_vector(row.count, [&](Piece at) __attribute__((always_inline)) {
    if (cell.kind == CellKind::lstm) return lstm_gradient(cell, row, at);
    if (cell.gates == 3) return void(diff_attention += gru_gradient(cell, row, at));
    const Vec y = at(row.gates), diff_h = at(row.diff_h);
    if (cell.kind == CellKind::relu) return at.put(row.diff_gates, y <= 0.0f ? Vec{} : diff_h);
    at.put(row.diff_gates,
           diff_h * (cell.kind == CellKind::tanh ? tanh_slope(y) : logistic_slope(y)));
  });
  return sum_of_lanes(diff_attention);
}

void finish_gru_gradient(const Cell& cell, const CellGradient& row, const float* diff_reset_h) {
  const int64_t reset = cell.reset_gate * cell.hidden;
  for_each_vector(row.count, [&](Piece at) {
    const Vec r = at(row.gates + reset), diff = at(diff_reset_h);
    at.put(row.diff_gates + reset, diff * at(row.h) * logistic_slope(r));
    at.put(row.diff_h, fma(diff, r, at(row.diff_h)));
  });
}

}  // namespace primlib
