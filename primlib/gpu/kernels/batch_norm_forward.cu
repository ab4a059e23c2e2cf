// The host also defines kAdds and kMasks, for src_1 and the workspace.
#include "channels.cuh"

enum { kScale, kShift, kStatistics };

struct Buffers {
  Data* dst;
  const Data *src, *addend;
  unsigned char* mask;
  const real *scale, *shift;
  real *mean, *variance;
  Totals* totals;
  real* origins;  // dst may be src, so a later launch cannot find them there
};

// Adds the sums of the `wanted` lanes, one a bit, to the totals. Returns those that overflowed.
__device__ inline unsigned sum(const Seat& seat, const Data* src, const real (&origins)[kRows],
                               unsigned wanted, bool shrinks, Totals (&totals)[kRows]) {
  const real shrink = shrinks ? kShrinkOfSums : 1;
  PivotedSums sums[kWidth];
  int seen = 0;
  seat.each_batch([&](const Count(&offsets)[kBatch], int count) {
    Batch<Data> batch;
    batch.load(src, offsets);
    const auto x = [&](int i, int lane) { return batch(i, lane) * shrink; };
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      if (seen == 0) {
        real pivot = 0;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) pivot += (x(i, lane) - x(0, lane)) / kBatch;
        sums[lane].pivot = finite_or_zero(x(0, lane) + pivot);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) sums[lane].add(x(i, lane), i < count);
    }
    seen += count;
  });
  const double growth = shrinks ? 1 / double(kShrinkOfSums) : 1;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    const bool has_overflowed = !shrinks && sums[lane].second - sums[lane].second != 0;
    if (has_overflowed || !(wanted >> lane & 1)) continue;
    const int row = lane % kRows;
    totals[row] = Totals::merge(totals[row], sums[lane].about(origins[row], seen, growth));
    wanted -= 1u << lane;
  }
  return wanted;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    batch_norm_forward(const Arguments arguments, const Buffers buffers) {
  const Seat seat(arguments);
  real origins[kRows];
  Totals totals[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    origins[row] = arguments.sums && arguments.positions
                       ? finite_or_zero(convert<real>(buffers.src[seat.origin + row]))
                       : seat.parameter(buffers.origins, row, arguments.summed_parts, 0);
    if (!arguments.writes && seat.reports(row)) buffers.origins[seat.channel(row)] = origins[row];
  }
  unsigned wanted = arguments.sums ? (1u << kWidth) - 1 : 0;
#pragma unroll 1
  for (bool shrinks = false; wanted; shrinks = true) {
    wanted = sum(seat, buffers.src, origins, wanted, shrinks, totals);
  }
  seat.exchange(totals, buffers.totals);
  if (!arguments.writes) return;

  real means[kRows], factors[kRows], shifts[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    double variance;
    if (arguments.has_global_stats) {
      means[row] = seat.parameter(buffers.mean, row, true, 0);
      variance = seat.parameter(buffers.variance, row, true, 1);
    } else {
      means[row] = totals[row].mean(origins[row], arguments.share);
      variance = totals[row].variance(arguments.share);
      if (arguments.has_parameter[kStatistics] && seat.reports(row)) {
        buffers.mean[seat.channel(row)] = means[row];
        buffers.variance[seat.channel(row)] = variance;
      }
    }
    means[row] /= 2;
    factors[row] = seat.parameter(buffers.scale, row, arguments.has_parameter[kScale], 1) *
                   twice_the_factor(variance, arguments.epsilon);
    shifts[row] = seat.parameter(buffers.shift, row, arguments.has_parameter[kShift], 0);
  }

  const bool rectifies = arguments.rectifies;
  seat.each_batch([&](const Count(&offsets)[kBatch], int count) {
    Batch<Data> x, addend;
    x.load(buffers.src, offsets);
    if constexpr (kAdds) addend.load(buffers.addend, offsets);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      real y[kWidth];
      unsigned char passes[kWidth];
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        const int row = lane % kRows;
        y[lane] = (x(i, lane) / 2 - means[row]) * factors[row] + shifts[row];
        if constexpr (kAdds) y[lane] += addend(i, lane);
        passes[lane] = !(rectifies && y[lane] <= 0);
        y[lane] = passes[lane] ? y[lane] : 0;
      }
      if (i < count) store(buffers.dst + offsets[i], y);
      if (kMasks && i < count) store(buffers.mask + offsets[i], passes);
    }
  });
}
