// How a recurrent kernel shares out its work. A job is a few sequences in one direction, through
// all their steps. A team of blocks does one job at a time; each block has a slice of the hidden
// units, and a thread keeps the state of one unit of one sequence.
#include "functions.cuh"
#include "rnn_tensors.cuh"

enum Cell { relu_cell, tanh_cell, logistic_cell, lstm_cell, gru_cell, lbr_gru_cell };

constexpr int kGates = kCell == lstm_cell ? 4 : kCell >= gru_cell ? 3 : 1;
constexpr int kUpdateGate = 1 - kResetGate;

constexpr bool kAlone = kTeamBlocks == 1, kIsStepwise = STEPWISE;

// The part of the recurrence that a launch does: all of it, unless kIsStepwise. Then a launch ends
// once it has sent the inputs of the next product, and states pass on through `carried_h` and `_c`.
// A step with two matrices is first rehearsed, which only sends the inputs of the later product.
struct Turn {
  // Counts of steps.
  Index done, until;
  Index is_rehearsal;
};

struct TurnBuffers : Buffers {
#if STEPWISE
  Turn turn;
  __device__ Turn this_turn(Index) const { return turn; }
#else
  __device__ Turn this_turn(Index steps) const { return {0, steps, false}; }
#endif
};

// The thread's sequence, row of the job and unit. Threads past the job's rows own nothing.
struct Seat : Sequence {
  int row, unit;
  // Of the job and the block.
  int job_rows, rows, first_rank, longest, first_unit;

  __device__ bool owns(int width) const { return row < rows && unit < width; }
};

// Calls work(seat, tensors) for each job of this block's team.
template <class Work>
__device__ inline void for_each_job(const Arguments& arguments, const Buffers& buffers, Work work) {
  const int job_rows = arguments.settings[0], directions = arguments.directions;
  const int row = threadIdx.x / kUnits, first_unit = blockIdx.x % kTeamBlocks * kUnits;
  const int unit = first_unit + threadIdx.x % kUnits;
  for (unsigned job = blockIdx.x / kTeamBlocks;; job += gridDim.x / kTeamBlocks) {
    const Index rest = arguments.batch - Index(job / directions) * job_rows;
    if (rest <= 0) return;
    const int direction = job % directions, first = arguments.batch - rest;
    const int rows = rest < job_rows ? rest : job_rows;
    const Tensors tensors = tensors_of(arguments, buffers, direction);
    const Sequence own(arguments, tensors, direction, first + (row < rows ? row : 0));
    const int longest = Sequence(arguments, tensors, direction, first).length;
    work(Seat{own, row, unit, job_rows, rows, first, longest, first_unit}, tensors);
  }
}

// What a unit hands from step to step: h and c, or their gradients.
struct State {
  real h, c;

  // From the op's own tensors at the first turn.
  template <class H, class C>
  __device__ static State resume(const Seat& seat, const Tensors& tensors, Turn turn,
                                 const H& first_h, int width, const C& first_c) {
    if (turn.done == 0) {
      return {first_h.get(seat.owns(width), seat.n, seat.unit),
              first_c.get(seat.owns(kHidden), seat.n, seat.unit)};
    }
    return {tensors.carried_h.get(seat.owns(width), seat.n, seat.unit),
            tensors.carried_c.get(seat.owns(kHidden), seat.n, seat.unit)};
  }

  __device__ void carry(const Seat& seat, const Tensors& tensors, int width) const {
    tensors.carried_h.set(seat.owns(width), h, seat.n, seat.unit);
    tensors.carried_c.set(seat.owns(kHidden), c, seat.n, seat.unit);
  }
};
