// Sums the host's term(in) over each row, and gives the sum to the formula as `value`: at every
// element or, if kReduces, once for the row. The host may put another FOLD in place of the sum.
#include "row_tile.cuh"

struct Summary {
  real sum = IDENTITY;

  __device__ static Summary merge(Summary a, Summary b) { return {FOLD(a.sum, b.sum)}; }
};

__device__ inline void summarise(const RowTile& tile, Summary (&summaries)[kRows]) {
  tile.each([&](const real* in, int row, bool is_held) {
    summaries[row].sum = FOLD(summaries[row].sum, is_held ? term(in) : IDENTITY);
  });
  merge_group(summaries, Summary::merge);
}

__device__ inline void finish(const RowTile& tile, const Summary (&summaries)[kRows],
                              const Constants& constants) {
  if constexpr (!kReduces) {
    tile.store(
        [&](const real* in, int row, bool) { return compute(summaries[row].sum, in, constants); });
  } else if (tile.has_row() && tile.member == 0) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      *element<0>(tile.buffers, tile.row_start.plus(row, tile.layout.steps)) =
          convert<Operand<0>::Type>(compute(summaries[row].sum, nullptr, constants));
    }
  }
}

#define KERNEL_NAME row_sum
#include "row_kernel.cuh"
