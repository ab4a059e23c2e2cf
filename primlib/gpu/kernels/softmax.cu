// Softmax forward. The host defines kLogarithm, kInfAsZero and term(in), the value to normalise.
#include "row_tile.cuh"

// Nothing is subtracted from a row of -inf, so that its sum is 0 and not NaN.
__device__ inline real shift_for(real peak) { return peak == -infinity() ? 0 : peak; }

struct Summary {
  real peak = -infinity();
  real sum = 0;  // of exp(x - peak)

  __device__ static Summary merge(Summary a, Summary b) {
    const real peak = fmax(a.peak, b.peak), shift = shift_for(peak);
    return {peak, a.sum * exp(a.peak - shift) + b.sum * exp(b.peak - shift)};
  }
};

__device__ inline real value_of(const real* in, bool is_held) {
  return is_held ? term(in) : -infinity();
}

__device__ inline void summarise(const RowTile& tile, Summary (&summaries)[kRows]) {
  real peaks[kRows], sums[kRows] = {};
#pragma unroll
  for (real& peak : peaks) peak = -infinity();
  tile.each([&](const real* in, int row, bool is_held) {
    peaks[row] = fmax(peaks[row], value_of(in, is_held));
  });
  merge_group(peaks, [](real a, real b) { return fmax(a, b); });
  tile.each([&](const real* in, int row, bool is_held) {
    sums[row] += quick_exp(value_of(in, is_held) - shift_for(peaks[row]));
  });
  merge_group(sums, [](real a, real b) { return a + b; });
#pragma unroll
  for (int row = 0; row < kRows; ++row) summaries[row] = {peaks[row], sums[row]};
}

// Where the peak is still that of `summarise`, the compiler keeps its exponentials.
__device__ inline void finish(const RowTile& tile, const Summary (&summaries)[kRows],
                              const Constants& constants) {
  real norms[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const real sum = summaries[row].sum;
    norms[row] = kLogarithm ? log(sum) : kInfAsZero && sum == 0 ? 0 : 1 / sum;
  }
  tile.store([&](const real* in, int row, bool is_held) {
    const real shifted = value_of(in, is_held) - shift_for(summaries[row].peak);
    return compute(kLogarithm ? shifted - norms[row] : quick_exp(shifted) * norms[row], in,
                   constants);
  });
}

#define KERNEL_NAME softmax
#include "row_kernel.cuh"
