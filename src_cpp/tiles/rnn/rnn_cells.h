// The arithmetic of the recurrent cells and of their gradients, on some hidden units of one row.
#pragma once

#include <cstdint>

#include "base/plan.h"
#include "tiles/rnn/gate_matrix.h"

namespace primlib {

// An AUGRU is the GRU of its kind, with an attention that is not zero.
enum class CellKind { relu, tanh, logistic, lstm, gru, lbr_gru };

struct Cell {
  explicit Cell(const Plan& plan);

  CellKind kind;
  int64_t gates, hidden;
  int64_t reset_gate;  // 0 or 1; the other of a GRU's first two gates updates.
  bool has_peephole;
};

// All memory here has room for whole vectors. Gates lie `stride` apart, but in the two products.
struct CellStep {
  int64_t count, stride, product_stride;
  const float* input;  // The input's products.
  float* gates;        // The activated gates, which may take the place of those.
  float* recurrent;    // The state's products. That of an lbr_gru's last gate gets its bias.
  const float* bias;   // One for each gate, and an lbr_gru's fourth.
  const float* peephole;
  const float* h;
  float* c;  // Updated in place.
  float* new_h;
  float attention;
};

// A plain GRU stops at new_h = r * h, and `finish_gru` follows once the last product is there.
void step_cell(const Cell& cell, const CellStep& step);
void finish_gru(const Cell& cell, const CellStep& step);

// The tape's fields are dense, with gates `Cell::hidden` apart. The rest has room for vectors.
struct CellGradient {
  int64_t count;
  const float *gates, *h, *c, *new_c, *candidate;
  float *diff_gates, *diff_candidate;
  const float* peephole;
  int64_t peephole_stride;
  float* diff_h;  // Of the new state. A GRU leaves what goes straight to the old one.
  float* diff_c;  // Updated in place.
  float attention;
};

// Returns the attention's gradient. A plain GRU leaves its reset gate to `finish_gru_gradient`.
float cell_gradient(const Cell& cell, const CellGradient& row);
void finish_gru_gradient(const Cell& cell, const CellGradient& row, const float* diff_reset_h);

}  // namespace primlib
