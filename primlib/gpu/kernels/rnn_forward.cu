// All steps of one layer, from the products of its input. ops/rnn_network.py names the tape.
#include "rnn_matrix.cuh"

// What a unit reads at a step, a step ahead of its use.
struct Inputs {
  real products[4];
  decltype(Tensors::augru_attention)::Type attention;
};

// What a unit computes at a step.
struct Record {
  real h, c, gates[4], new_h, new_c, unprojected, candidate, reset_h;
};

class Unit {
 public:
  __device__ Unit(const Seat& seat, const Tensors& tensors)
      : seat_(seat),
        tensors_(tensors),
        first_(seat, tensors.first_mail, tensors.first_matrix, seat.sizes.state, hidden(), 0),
        second_(seat, tensors.second_mail, tensors.second_matrix, hidden(), seat.sizes.outputs,
                first_.shared_size()) {
    first_.start_job();
    if (kMatrices == 2) second_.start_job();
    const bool owns = seat.owns(hidden());
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      const int iter_row = gate - (kGates - kIterBiases);
      bias_[gate] = tensors.bias.get(owns, gate, seat.unit);
      iter_bias_[gate] = tensors.bias_iter.get(owns && iter_row >= 0, iter_row, seat.unit);
      peephole_[gate] = tensors.weights_peephole.get(owns && gate < 3, gate, seat.unit);
      scale_[gate] = scale(tensors.weights_layer_scales, gate);
      iter_scale_[gate] = scale(tensors.weights_iter_scales, gate);
    }
  }

  __device__ Inputs fetch(Index step) const {
    const bool runs = seat_.runs(step) && seat_.owns(hidden());
    const Index t = seat_.time(step);
    Inputs inputs = {{}, tensors_.augru_attention.fetch(kAttends && runs, t, seat_.n)};
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      inputs.products[gate] =
          tensors_.products.fetch(runs, t, seat_.n, gate * hidden() + seat_.unit);
    }
    return inputs;
  }

  __device__ Record advance(Index step, real h, real c, const Inputs& inputs) {
    Record record = {h, c};
    real x[4] = {}, products[4] = {};
    first_.multiply(step, &h, products, kQuantises);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      x[gate] = inputs.products[gate] * scale_[gate] + bias_[gate];
      products[gate] = products[gate] * iter_scale_[gate] + iter_bias_[gate];
      record.gates[gate] = x[gate] + products[gate];
    }
    if (kCell == lstm_cell) {
      lstm(step, record);
    } else if (kGates == 3) {
      record.candidate = products[2];
      gru(step, record, x[2], convert<real>(inputs.attention));
    } else {
      const real sum = record.gates[0];
      record.new_h = record.gates[0] = kCell == relu_cell   ? eltwise::relu(sum, 0, 0)
                                       : kCell == tanh_cell ? tanh(sum)
                                                            : logistic(sum);
    }
    return record;
  }

  __device__ void save(Index step, const Record& record) const {
    const Index t = seat_.time(step), n = seat_.n, unit = seat_.unit;
    tensors_.dst_layer.set(seat_.owns(seat_.sizes.outputs), record.new_h, t, n, unit);
    if (!kTrains) return;
    const Index row = seat_.tape_row(step);
    const bool owns = seat_.owns(hidden());
    tensors_.h.set(seat_.owns(seat_.sizes.state), record.h, row, unit);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      tensors_.gates.set(owns, record.gates[gate], row, gate * hidden() + unit);
    }
    tensors_.c.set(owns && kCell == lstm_cell, record.c, row, unit);
    tensors_.new_c.set(owns && kCell == lstm_cell, record.new_c, row, unit);
    tensors_.unprojected.set(owns && kProjects, record.unprojected, row, unit);
    tensors_.candidate.set(owns && kCell == lbr_gru_cell, record.candidate, row, unit);
    tensors_.reset_h.set(owns && kCell == gru_cell, record.reset_h, row, unit);
  }

 private:
  __device__ int hidden() const { return seat_.sizes.hidden; }

  template <class Scales>
  __device__ real scale(const Scales& scales, int gate) const {
    return kQuantises && scales.is_given() ? scales.get(seat_.owns(hidden()), gate, seat_.unit) : 1;
  }

  __device__ real peep(int row, real c) const {
    return tensors_.weights_peephole.is_given() ? peephole_[row] * c : 0;
  }

  __device__ void lstm(Index step, Record& record) {
    auto& [i, f, g, o] = record.gates;
    i = logistic(i + peep(0, record.c));
    f = logistic(f + peep(1, record.c));
    g = tanh(g);
    record.new_c = f * record.c + i * g;
    o = logistic(o + peep(2, record.new_c));
    record.new_h = record.unprojected = o * tanh(record.new_c);
    if (kProjects) second_.multiply(step, &record.unprojected, &record.new_h);
  }

  __device__ void gru(Index step, Record& record, real x, real attention) {
    real* gates = record.gates;
    const real reset = gates[kResetGate] = logistic(gates[kResetGate]);
    const real update = (1 - attention) * (gates[kUpdateGate] = logistic(gates[kUpdateGate]));
    if (kCell == gru_cell) {
      record.reset_h = reset * record.h;
      second_.multiply(step, &record.reset_h, &record.candidate, kQuantises);
    }
    gates[2] = tanh(x + (kCell == gru_cell ? iter_scale_[2] : reset) * record.candidate);
    record.new_h = update * record.h + (1 - update) * gates[2];
  }

  const Seat& seat_;
  const Tensors& tensors_;
  FirstMatrix first_;
  SecondMatrix second_;
  real bias_[4], iter_bias_[4], peephole_[4], scale_[4], iter_scale_[4];
};

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    rnn_forward(const Arguments arguments, const Buffers buffers) {
  for_each_job(arguments, buffers, [&](const Seat& seat, const Tensors& tensors) {
    Unit unit(seat, tensors);
    real h = tensors.src_iter.get(seat.owns(seat.sizes.state), seat.n, seat.unit);
    real c = tensors.src_iter_c.get(seat.owns(seat.sizes.hidden), seat.n, seat.unit);
    Inputs next = unit.fetch(0);
    for (Index step = 0; step < seat.longest; ++step) {
      const Inputs inputs = next;
      next = unit.fetch(step + 1);
      const Record record = unit.advance(step, h, c, inputs);
      if (!seat.runs(step)) continue;
      h = record.new_h;
      c = record.new_c;
      unit.save(step, record);
    }
    if (seat.row >= seat.rows) return;
    for (Index step = seat.length; step < arguments.steps; ++step) unit.save(step, {});
    tensors.dst_iter.set(seat.owns(seat.sizes.outputs), h, seat.n, seat.unit);
    tensors.dst_iter_c.set(seat.owns(seat.sizes.hidden), c, seat.n, seat.unit);
  });
}
