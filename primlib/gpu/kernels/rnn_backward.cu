// All steps of one layer from the last, to the gradients of its gates and first states. The
// matrices come transposed, and ops/rnn_network.py names the tape.
#include "rnn_matrix.cuh"

// What a unit reads at a step, a step ahead of its use.
struct Inputs {
  decltype(Tensors::diff_dst_layer)::Type diff_dst;
  decltype(Tensors::augru_attention)::Type attention;
  real h, c, new_c, candidate, gates[4];
};

// What a unit computes at a step. `attention` is its term of that gradient.
struct Gradients {
  real new_h, h, c, gates[4], candidate, attention;
};

class Unit {
 public:
  __device__ Unit(const Seat& seat, const Tensors& tensors)
      : seat_(seat),
        tensors_(tensors),
        first_(seat, tensors.first_matrix, tensors.first_mail, shared_memory()),
        second_(seat, tensors.second_matrix, tensors.second_mail, first_.shared_end()),
        attention_(tensors.augru_attention.line(seat.n)),
        diff_dst_(tensors.diff_dst_layer.line(seat.n, seat.unit)) {
    first_.start_job();
    if (kMatrices == 2) second_.start_job();
#pragma unroll
    for (int row = 0; row < 3; ++row) {
      peephole_[row] = tensors.weights_peephole.get(kPeeps && seat.owns(kHidden), row, seat.unit);
    }
  }

  __device__ Inputs fetch(int step) const {
    const bool runs = step >= 0 && seat_.runs(step), owns = runs && seat_.owns(kHidden);
    const int t = seat_.time(step), unit = seat_.unit;
    const int row = runs ? seat_.tape_row(step) : 0;
    Inputs inputs = {diff_dst_.fetch(runs && seat_.owns(kOutputs), t),
                     attention_.fetch(runs && kAttends, t),
                     tensors_.h.get(owns && kGates == 3, row, unit),
                     tensors_.c.get(owns, row, unit),
                     tensors_.new_c.get(owns, row, unit),
                     tensors_.candidate.get(owns, row, unit)};
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      inputs.gates[gate] = tensors_.gates.get(owns, row, unit, gate * kHidden);
    }
    return inputs;
  }

  __device__ Gradients retreat(int step, State later, const Inputs& inputs) {
    Gradients diff = {later.h + convert<real>(inputs.diff_dst), 0, later.c};
    if (kCell == lstm_cell) {
      lstm(step, diff, inputs);
    } else if (kGates == 3) {
      gru(step, diff, inputs);
    } else {
      const real y = inputs.gates[0];
      const real slope = kCell == relu_cell ? 1 : kCell == tanh_cell ? 1 - y * y : y * (1 - y);
      diff.gates[0] = kCell == relu_cell && y <= 0 ? 0 : diff.new_h * slope;
    }
    const real third = kCell == lbr_gru_cell ? diff.candidate : diff.gates[2];
    const real through[4] = {diff.gates[0], diff.gates[1], third, diff.gates[3]};
    first_.offer(step, through);
    return diff;
  }

  // What the gates hand on to the h before the step.
  __device__ real through_gates(int step) {
    real product;
    first_.multiply(step, &product);
    return product;
  }

  __device__ void save(int step, const Gradients& diff) const {
    const int row = seat_.tape_row(step), unit = seat_.unit;
    const bool owns = seat_.owns(kHidden);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      tensors_.diff_gates.set(owns, diff.gates[gate], row, unit, gate * kHidden);
    }
    tensors_.diff_h.set(seat_.owns(kOutputs), diff.new_h, row, unit);
    tensors_.diff_candidate.set(owns, diff.candidate, row, unit);
    tensors_.attention_terms.set(owns, diff.attention, seat_.time(step) * seat_.batch + seat_.n,
                                 unit);
  }

 private:
  __device__ void lstm(int step, Gradients& diff, const Inputs& inputs) {
    const auto& [i, f, g, o] = inputs.gates;
    auto& [diff_i, diff_f, diff_g, diff_o] = diff.gates;
    const real squashed = tanh(inputs.new_c);
    real diff_h = diff.new_h;
    if (kProjects) {
      second_.offer(step, &diff.new_h);
      second_.multiply(step, &diff_h);
    }
    diff_o = diff_h * squashed * o * (1 - o);
    diff.c += diff_h * o * (1 - squashed * squashed) + diff_o * peephole_[2];
    diff_i = diff.c * g * i * (1 - i);
    diff_f = diff.c * inputs.c * f * (1 - f);
    diff_g = diff.c * i * (1 - g * g);
    diff.c = diff.c * f + diff_i * peephole_[0] + diff_f * peephole_[1];
  }

  __device__ void gru(int step, Gradients& diff, const Inputs& inputs) {
    const real r = inputs.gates[kResetGate], u = inputs.gates[kUpdateGate], n = inputs.gates[2];
    const real unattended = 1 - convert<real>(inputs.attention);
    const real diff_mix = diff.new_h * (inputs.h - n);
    diff.attention = -diff_mix * u;
    diff.h = diff.new_h * unattended * u;
    diff.gates[2] = (diff.new_h - diff.h) * (1 - n * n);
    diff.candidate = diff.gates[2] * r;
    real diff_r = diff.gates[2] * inputs.candidate;
    if (kCell == gru_cell) {
      real diff_reset_h;
      second_.offer(step, &diff.gates[2]);
      second_.multiply(step, &diff_reset_h);
      diff.h += diff_reset_h * r;
      diff_r = diff_reset_h * inputs.h;
    }
    diff.gates[kResetGate] = diff_r * r * (1 - r);
    diff.gates[kUpdateGate] = diff_mix * unattended * u * (1 - u);
  }

  const Seat& seat_;
  const Tensors& tensors_;
  FirstMatrix first_;
  SecondMatrix second_;
  const decltype(Tensors::augru_attention) attention_;
  const decltype(Tensors::diff_dst_layer) diff_dst_;
  real peephole_[3];
};

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    rnn_backward(const Arguments arguments, const TurnBuffers buffers) {
  const Turn turn = buffers.this_turn(arguments.steps);
  for_each_job(arguments, buffers, [&](const Seat& seat, const Tensors& tensors) {
    Unit unit(seat, tensors);
    State state = State::resume(seat, tensors, turn, tensors.diff_dst_iter, kOutputs,
                                tensors.diff_dst_iter_c);
    const int remaining = seat.steps - turn.done, lowest = seat.steps - turn.until;
    int step = (remaining < seat.longest ? remaining : seat.longest) - 1;
    for (Inputs inputs = unit.fetch(step); step >= 0; --step) {
      const Gradients diff = unit.retreat(step, state, inputs);
      if (kIsStepwise && (step < lowest || turn.is_rehearsal)) break;
      if (seat.runs(step)) unit.save(step, diff);
      inputs = unit.fetch(step - 1);
      const real product = unit.through_gates(step);
      if (seat.runs(step)) state = {diff.h + product, diff.c};
    }
    if (seat.row >= seat.rows || turn.is_rehearsal) return;
    if (turn.until < seat.steps) return state.carry(seat, tensors, kOutputs);
    for (step = seat.length; step < seat.steps; ++step) unit.save(step, {});
    tensors.diff_src_iter.set(seat.owns(kState), state.h, seat.n, seat.unit);
    tensors.diff_src_iter_c.set(seat.owns(kHidden), state.c, seat.n, seat.unit);
  });
}
