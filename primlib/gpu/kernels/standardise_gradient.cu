// Takes a gradient, the host's term(in), back through the statistics of its row. second_term(in) is
// the standardised value. The formula gets, as `value`, what is still to be divided by the
// deviation.
#include "row_tile.cuh"

using Summary = Pair;

__device__ inline void summarise(const RowTile& tile, Summary (&summaries)[kRows]) {
  tile.each([&](const real* in, int row, bool is_held) {
    const Pair terms{term(in), term(in) * second_term(in)};
    summaries[row] = Pair::merge(summaries[row], is_held ? terms : Pair{});
  });
  merge_group(summaries, Pair::merge);
}

__device__ inline void finish(const RowTile& tile, const Summary (&summaries)[kRows],
                              const Constants& constants) {
  const real share = real(1) / tile.layout.length;
  tile.store([&](const real* in, int row, bool) {
    const real drift = kCentres ? summaries[row].first : 0;
    return compute(term(in) - share * (drift + second_term(in) * summaries[row].second), in,
                   constants);
  });
}

#define KERNEL_NAME standardise_gradient
#include "row_kernel.cuh"
