// How a recurrent kernel shares out its work. A job is a few sequences in one direction, through
// all their steps. A team of blocks does one job at a time; each block has a slice of the hidden
// units, and a thread keeps the state of one unit of one sequence.
#include "functions.cuh"
#include "rnn_tensors.cuh"

enum Cell { relu_cell, tanh_cell, logistic_cell, lstm_cell, gru_cell, lbr_gru_cell };

constexpr int kGates = kCell == lstm_cell ? 4 : kCell >= gru_cell ? 3 : 1;
constexpr int kUpdateGate = 1 - kResetGate;

struct Sizes {
  int state, hidden, outputs;
  int team_blocks;
  int block_units;
  int job_rows;  // Sequences, a multiple of kRowsAtOnce.
};

// The thread's sequence, row of the job and unit. Threads past the job's rows own nothing.
struct Seat : Sequence {
  int row, unit;
  // Of the job and the block.
  Sizes sizes;
  Index first_rank, longest;
  int rows, first_unit;

  __device__ bool owns(int width) const { return row < rows && unit < width; }
};

// Calls work(seat, tensors) for each job of this block's team.
template <class Work>
__device__ inline void for_each_job(const Arguments& arguments, const Buffers& buffers, Work work) {
  const Index* given = arguments.settings;
  const Sizes sizes = {int(given[0]), int(given[1]), int(given[2]),
                       int(given[3]), int(given[4]), int(given[5])};
  const int directions = arguments.directions, row = threadIdx.x / sizes.block_units;
  const int first_unit = blockIdx.x % sizes.team_blocks * sizes.block_units;
  const int unit = first_unit + threadIdx.x % sizes.block_units;
  for (unsigned job = blockIdx.x / sizes.team_blocks;; job += gridDim.x / sizes.team_blocks) {
    const Index first = Index(job / directions) * sizes.job_rows, rest = arguments.batch - first;
    if (rest <= 0) return;
    const int direction = job % directions, rows = rest < sizes.job_rows ? rest : sizes.job_rows;
    const Tensors tensors = tensors_of(arguments, buffers, direction);
    const Sequence own(arguments, tensors, direction, first + (row < rows ? row : 0));
    const Index longest = Sequence(arguments, tensors, direction, first).length;
    work(Seat{own, row, unit, sizes, first, longest, rows, first_unit}, tensors);
  }
}
