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

// What a first pass finds. The sum is shrunk, so that it cannot overflow.
struct Survey {
  static constexpr real kShrink = 0x1p-24;
  real count = 0, sum = 0, peak = 0;

  __device__ static Survey merge(Survey a, Survey b) {
    return {a.count + b.count, a.sum + b.sum, fmax(a.peak, b.peak)};
  }

  __device__ bool is_huge() const { return peak > real(0x1p50); }
};

// The values are in registers, so a first pass can afford to find a pivot that is nearly the mean.
__device__ inline void summarise(const RowTile& tile, Summary (&summaries)[kRows]) {
  Survey surveys[kRows];
  tile.each([&](const real* in, int row, bool is_held) {
    const Survey own{1, term(in) * Survey::kShrink, fabs(term(in))};
    surveys[row] = Survey::merge(surveys[row], is_held ? own : Survey{});
  });
  merge_group(surveys, Survey::merge);
  PivotedSums sums[kRows];
  const auto shrink = [&](int row) { return surveys[row].is_huge() ? kShrinkOfSums : real(1); };
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const real mean = surveys[row].sum / surveys[row].count;
    sums[row].pivot = kCentres ? finite_or_zero(mean * (shrink(row) / Survey::kShrink)) : 0;
  }
  tile.each([&](const real* in, int row, bool is_held) {
    sums[row].add(term(in) * shrink(row), is_held);
  });
  Pair moments[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) moments[row] = {sums[row].first, sums[row].second};
  merge_group(moments, Pair::merge);
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    // Exact for a constant row, whose pivot may be off in its last places.
    const double count = surveys[row].count, first = kCentres ? moments[row].first : 0;
    const double spread = moments[row].second * count - first * first;
    const real share = count > 0 ? 1 / surveys[row].count : 0;
    const double growth = surveys[row].is_huge() ? 1 / double(kShrinkOfSums) : 1;
    summaries[row] = {count, (sums[row].pivot + (count > 0 ? first / count : 0)) * growth,
                      spread < 0 ? 0 : spread * share * share * growth * growth};
  }
}

__device__ inline void finish(const RowTile& tile, const Summary (&summaries)[kRows],
                              const Constants& constants) {
  real half_means[kRows], factors[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    half_means[row] = summaries[row].mean / 2;
    factors[row] = twice_the_factor(summaries[row].variance, constants[0]);
    if constexpr (kReports) {
      if (tile.has_row() && tile.member == 0) {
        if (kCentres) tile.report(0, row) = summaries[row].mean;
        tile.report(kCentres, row) = summaries[row].variance;
      }
    }
  }
  tile.store([&](const real* in, int row, bool) {
    return compute((term(in) / 2 - half_means[row]) * factors[row], in, constants);
  });
}

#define KERNEL_NAME standardise
#include "row_kernel.cuh"
