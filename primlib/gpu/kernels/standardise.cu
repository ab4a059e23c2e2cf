// Gives the formula, as `value`, the host's term(in) less its row's mean and over its deviation.
// The first constant is epsilon. If not kCentres the mean is taken as 0. If kReports, the buffers
// after the operands get each row's mean, if it has one, and variance.
#include "moments.cuh"
#include "row_tile.cuh"

struct Summary {
  double count = 0, mean = 0, variance = 0;

  __device__ static Summary merge(Summary a, Summary b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const double count = a.count + b.count, share = b.count / count, gap = b.mean - a.mean;
    return {count, a.mean * (1 - share) + b.mean * share,
            a.variance * (1 - share) + (b.variance + gap * gap * (1 - share)) * share};
  }
};

// The values are in registers, so a first pass can afford to find a pivot that is nearly the mean.
__device__ inline void summarise(const RowTile& tile, Summary (&summaries)[kRows]) {
  Pair counts[kRows], moments[kRows];
  tile.each([&](const real* in, int row, bool is_held) {
    counts[row] = Pair::merge(counts[row], is_held ? Pair{1, term(in)} : Pair{});
  });
  merge_group(counts, Pair::merge);
  PivotedSums sums[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    sums[row].pivot = kCentres ? finite_or_zero(counts[row].second / counts[row].first) : 0;
  }
  tile.each([&](const real* in, int row, bool is_held) { sums[row].add(term(in), is_held); });
#pragma unroll
  for (int row = 0; row < kRows; ++row) moments[row] = {sums[row].first, sums[row].second};
  merge_group(moments, Pair::merge);
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const Totals totals{kCentres ? moments[row].first : 0, moments[row].second};
    const real count = counts[row].first, share = count > 0 ? 1 / count : 0;
    summaries[row] = {count, totals.mean(sums[row].pivot, share), totals.variance(share)};
  }
}

__device__ inline void finish(const RowTile& tile, const Summary (&summaries)[kRows],
                              const Constants& constants) {
  real means[kRows], factors[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    means[row] = summaries[row].mean;
    factors[row] = 1 / sqrt(real(summaries[row].variance) + constants[0]);
    if constexpr (kReports) {
      if (tile.has_row() && tile.member == 0) {
        if (kCentres) tile.report(0, row) = means[row];
        tile.report(kCentres, row) = summaries[row].variance;
      }
    }
  }
  tile.store([&](const real* in, int row, bool) {
    return compute((term(in) - means[row]) * factors[row], in, constants);
  });
}

#define KERNEL_NAME standardise
#include "row_kernel.cuh"
