// The host also defines kAdds and kMasks, for diff_src_1 and the workspace.
#include "channels.cuh"

enum { kScale, kDiffScale, kDiffShift };

struct Buffers {
  Data* diff_src;
  const Data *src, *diff_dst;
  Data* diff_addend;
  const unsigned char* mask;
  const real *scale, *mean, *variance;
  real *diff_scale, *diff_shift;
  Totals* totals;
};

// diff_dst, where the ReLU let the value by.
struct Gradients {
  Batch<Data> diff_dst;
  Batch<unsigned char> mask;

  __device__ Gradients(const Buffers& buffers, const Count (&offsets)[kBatch]) {
    diff_dst.load(buffers.diff_dst, offsets);
    if constexpr (kMasks) mask.load(buffers.mask, offsets);
  }

  __device__ real operator()(int i, int lane) const {
    return !kMasks || mask.fragments[i].get(lane) ? diff_dst(i, lane) : 0;
  }
};

// Sums the gradient, and its product with src - mean.
__device__ inline void sum(const Seat& seat, const Buffers& buffers, const real (&means)[kRows],
                           Totals (&totals)[kRows]) {
  real first[kWidth] = {}, second[kWidth] = {};
  seat.each_batch([&](const Count(&offsets)[kBatch], int count) {
    const Gradients dy(buffers, offsets);
    Batch<Data> x;
    x.load(buffers.src, offsets);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        if (i < count) first[lane] += dy(i, lane);
        if (i < count) second[lane] += dy(i, lane) * (x(i, lane) - means[lane % kRows]);
      }
    }
  });
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    totals[lane % kRows] = Totals::merge(totals[lane % kRows], {first[lane], second[lane]});
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    batch_norm_backward(const Arguments arguments, const Buffers buffers) {
  const Seat seat(arguments);
  real means[kRows];
  Totals totals[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) means[row] = seat.parameter(buffers.mean, row, true, 0);
  if (arguments.sums) sum(seat, buffers, means, totals);
  seat.exchange(totals, buffers.totals);
  if (!arguments.writes) return;

  real factors[kRows], drifts[kRows], slopes[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const real variance = seat.parameter(buffers.variance, row, true, 1);
    const real reciprocal = 1 / sqrt(variance + real(arguments.epsilon));
    const real diff_shift = totals[row].first, diff_scale = totals[row].second * reciprocal;
    if (seat.reports(row)) {
      if (arguments.has_parameter[kDiffScale]) buffers.diff_scale[seat.channel(row)] = diff_scale;
      if (arguments.has_parameter[kDiffShift]) buffers.diff_shift[seat.channel(row)] = diff_shift;
    }
    factors[row] =
        seat.parameter(buffers.scale, row, arguments.has_parameter[kScale], 1) * reciprocal;
    drifts[row] = diff_shift * real(arguments.share);
    slopes[row] = diff_scale * real(arguments.share) * reciprocal;
  }

  const bool moves_statistics = !arguments.has_global_stats;
  seat.each_batch([&](const Count(&offsets)[kBatch], int count) {
    const Gradients dy(buffers, offsets);
    Batch<Data> x = {};
    if (moves_statistics) x.load(buffers.src, offsets);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      real passed[kWidth], dx[kWidth];
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        const int row = lane % kRows;
        const real moved = (x(i, lane) - means[row]) * slopes[row] + drifts[row];
        passed[lane] = dy(i, lane);
        dx[lane] = (passed[lane] - (moves_statistics ? moved : 0)) * factors[row];
      }
      if (i < count) store(buffers.diff_src + offsets[i], dx);
      if (kAdds && i < count) store(buffers.diff_addend + offsets[i], passed);
    }
  });
}
