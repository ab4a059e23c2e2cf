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
        grid_(tensors.data_scale, tensors.data_zero_point),
        first_(seat, tensors.first_matrix, tensors.first_mail, shared_memory()),
        second_(seat, tensors.second_matrix, tensors.second_mail, first_.shared_end()),
        attention_(tensors.augru_attention.line(seat.n)),
        dst_(tensors.dst_layer.line(seat.n, seat.unit)) {
    first_.start_job();
    if (kMatrices == 2) second_.start_job();
    const bool owns = seat.owns(kHidden);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      const int iter_row = gate - (kGates - kIterBiases);
      bias_[gate] = tensors.bias.get(owns, gate, seat.unit);
      iter_bias_[gate] = tensors.bias_iter.get(owns && iter_row >= 0, iter_row, seat.unit);
      peephole_[gate] = tensors.weights_peephole.get(owns && gate < 3, gate, seat.unit);
      scale_[gate] = scale(tensors.weights_layer_scales, gate, kHidden);
      iter_scale_[gate] = scale(tensors.weights_iter_scales, gate, kHidden);
    }
    projection_scale_ = scale(tensors.weights_projection_scales, 0, kOutputs);
  }

  __device__ real first_h(real held) const {
    if (!tensors_.src_iter.is_given()) return grid_.snapped(0);
    return grid_.snapped<decltype(Tensors::src_iter)::Type>(held);
  }

  __device__ Inputs fetch(int step) const {
    const bool runs = seat_.runs(step) && seat_.owns(kHidden);
    const int t = seat_.time(step);
    Inputs inputs = {{}, attention_.fetch(kAttends && runs, t)};
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      inputs.products[gate] =
          tensors_.products.get(runs, t * seat_.batch + seat_.n, seat_.unit, gate * kHidden);
    }
    return inputs;
  }

  __device__ void offer(int step, real h) {
    const real factor = grid_.steps(h);
    if (step < seat_.longest) first_.offer(step, &factor);
  }

  __device__ Record advance(int step, State state, const Inputs& inputs) {
    Record record = {state.h, state.c};
    real x[4] = {}, products[4] = {};
    first_.multiply(step, products, kQuantises);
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
    record.new_h = grid_.snapped(record.new_h);
    return record;
  }

  __device__ void save(int step, const Record& record) const {
    put(dst_, record.new_h, seat_.time(step));
    const int row = seat_.tape_row(step), unit = seat_.unit;
    const bool owns = seat_.owns(kHidden);
    tensors_.h.set(seat_.owns(kState), record.h, row, unit);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      tensors_.gates.set(owns, record.gates[gate], row, unit, gate * kHidden);
    }
    tensors_.c.set(owns, record.c, row, unit);
    tensors_.new_c.set(owns, record.new_c, row, unit);
    tensors_.unprojected.set(owns, record.unprojected, row, unit);
    tensors_.candidate.set(owns, record.candidate, row, unit);
    tensors_.reset_h.set(owns, record.reset_h, row, unit);
  }

  template <class T>
  __device__ void put(const Tensor<T>& tensor, real h, int i, int j = 0) const {
    tensor.set(seat_.owns(kOutputs), grid_.stored<T>(h), i, j);
  }

 private:
  template <class Scales>
  __device__ real scale(const Scales& scales, int gate, int width) const {
    const bool is_given = (kQuantises || LevelGrid::kIsUsed) && scales.is_given();
    return grid_.scale() * (is_given ? scales.get(seat_.owns(width), gate, seat_.unit) : 1);
  }

  // The product of the team's values with the second matrix, before its scales.
  __device__ real second_product(int step, real value, bool quantises) {
    real factor = grid_.steps(value), product;
    second_.offer(step, &factor);
    second_.multiply(step, &product, quantises);
    return product;
  }

  __device__ real peep(int row, real c) const { return kPeeps ? peephole_[row] * c : 0; }

  __device__ void lstm(int step, Record& record) {
    auto& [i, f, g, o] = record.gates;
    i = logistic(i + peep(0, record.c));
    f = logistic(f + peep(1, record.c));
    g = tanh(g);
    record.new_c = f * record.c + i * g;
    o = logistic(o + peep(2, record.new_c));
    record.new_h = record.unprojected = o * tanh(record.new_c);
    if (kProjects) record.new_h = second_product(step, record.new_h, false) * projection_scale_;
  }

  __device__ void gru(int step, Record& record, real x, real attention) {
    real* gates = record.gates;
    const real reset = gates[kResetGate] = logistic(gates[kResetGate]);
    const real update = (1 - attention) * (gates[kUpdateGate] = logistic(gates[kUpdateGate]));
    if (kCell == gru_cell) {
      record.reset_h = reset * record.h;
      record.candidate = second_product(step, record.reset_h, kQuantises);
    }
    gates[2] = tanh(x + (kCell == gru_cell ? iter_scale_[2] : reset) * record.candidate);
    record.new_h = update * record.h + (1 - update) * gates[2];
  }

  const Seat& seat_;
  const Tensors& tensors_;
  const LevelGrid grid_;
  FirstMatrix first_;
  SecondMatrix second_;
  const decltype(Tensors::augru_attention) attention_;
  const decltype(Tensors::dst_layer) dst_;
  real bias_[4], iter_bias_[4], peephole_[4], scale_[4], iter_scale_[4], projection_scale_;
};

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    rnn_forward(const Arguments arguments, const TurnBuffers buffers) {
  const Turn turn = buffers.this_turn(arguments.steps);
  for_each_job(arguments, buffers, [&](const Seat& seat, const Tensors& tensors) {
    Unit unit(seat, tensors);
    State state = State::resume(seat, tensors, turn, tensors.src_iter, kState, tensors.src_iter_c);
    if (turn.done == 0) state.h = unit.first_h(state.h);
    unit.offer(turn.done, state.h);
    Inputs next = unit.fetch(turn.done);
    for (int step = turn.done; step < seat.longest && step < turn.until; ++step) {
      const Inputs inputs = next;
      next = unit.fetch(step + 1);
      const Record record = unit.advance(step, state, inputs);
      if (turn.is_rehearsal) break;
      unit.offer(step + 1, record.new_h);
      if (!seat.runs(step)) continue;
      state = {record.new_h, record.new_c};
      unit.save(step, record);
    }
    if (seat.row >= seat.rows || turn.is_rehearsal) return;
    if (turn.until < seat.steps) return state.carry(seat, tensors, kState);
    for (int step = seat.length; step < seat.steps; ++step) unit.save(step, {});
    unit.put(tensors.dst_iter, state.h, seat.n, seat.unit);
    tensors.dst_iter_c.set(seat.owns(kHidden), state.c, seat.n, seat.unit);
  });
}
