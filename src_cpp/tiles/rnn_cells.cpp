#include "tiles/rnn_cells.h"

#include <algorithm>

#include "simd/activations.h"

namespace primlib {
namespace {

CellKind cell_kind(const std::string& name) {
  if (name.ends_with("gru")) return name.starts_with("lbr") ? CellKind::lbr_gru : CellKind::gru;
  if (name == "lstm") return CellKind::lstm;
  return name == "relu" ? CellKind::relu : name == "tanh" ? CellKind::tanh : CellKind::logistic;
}

// One loop for each gate keeps the chains short, so that the core overlaps several.
template <class Function>
PRIMLIB_INLINE void activate(const CellStep& step, int64_t gate, Function function) {
  float* sums = step.gates + gate * step.stride;
  const float* recurrent = step.recurrent + gate * step.stride;
  const float* bias = step.bias + gate * step.stride;
  for (int64_t j = 0, count = step.count; j < count; j += kLanes) {
    store(sums + j, function(load(sums + j) + load(bias + j) + load(recurrent + j), j));
  }
}

void step_lstm(const CellStep& step, bool has_peephole) {
  const auto peeping = [&](int64_t row) {
    return [&step, has_peephole, row](Vec sum, int64_t j) {
      if (has_peephole)
        sum = fma(load(step.peephole + row * step.stride + j), load(step.c + j), sum);
      return logistic(sum);
    };
  };
  const float *input = step.gates, *forget = input + step.stride;
  activate(step, 0, peeping(0));
  activate(step, 1, peeping(1));
  activate(step, 2, [&](Vec sum, int64_t j) {
    const Vec g = tanh(sum);
    store(step.c + j, fma(load(input + j), g, load(forget + j) * load(step.c + j)));
    return g;
  });
  activate(step, 3, peeping(2));
  for (int64_t j = 0; j < step.count; j += kLanes) {
    store(step.new_h + j, load(step.gates + 3 * step.stride + j) * tanh(load(step.c + j)));
  }
}

// Stores the new h that a GRU's candidate `n` gives.
PRIMLIB_INLINE Vec mix(const Cell& cell, const CellStep& step, Vec n, int64_t j) {
  const Vec u = load(step.gates + (1 - cell.reset_gate) * step.stride + j) * (1 - step.attention);
  store(step.new_h + j, fma(u, load(step.h + j) - n, n));
  return n;
}

void step_gru(const Cell& cell, const CellStep& step) {
  for (const int64_t gate : {cell.reset_gate, 1 - cell.reset_gate}) {
    activate(step, gate, [](Vec sum, int64_t) { return logistic(sum); });
  }
  const float* reset = step.gates + cell.reset_gate * step.stride;
  float *sums = step.gates + 2 * step.stride, *recurrent = step.recurrent + 2 * step.stride;
  const float* bias = step.bias + 2 * step.stride;
  for (int64_t j = 0; j < step.count; j += kLanes) {
    if (cell.kind == CellKind::gru) {
      store(step.new_h + j, load(reset + j) * load(step.h + j));
      continue;
    }
    const Vec candidate = load(recurrent + j) + load(bias + step.stride + j);
    const Vec n = tanh(fma(load(reset + j), candidate, load(sums + j) + load(bias + j)));
    store(recurrent + j, candidate);
    store(sums + j, mix(cell, step, n, j));
  }
}

template <class Function>
PRIMLIB_INLINE void step_plain(const CellStep& step, Function function) {
  activate(step, 0, [&](Vec sum, int64_t j) {
    store(step.new_h + j, sum = function(sum));
    return sum;
  });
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
      return step_lstm(step, cell.has_peephole);
    default:
      return step_gru(cell, step);
  }
}

void finish_gru(const Cell& cell, const CellStep& step) {
  activate(step, 2, [&](Vec sum, int64_t j) { return mix(cell, step, tanh(sum), j); });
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
