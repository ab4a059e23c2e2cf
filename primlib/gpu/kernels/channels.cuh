// A kernel that sums over each channel and then writes each element, for batch normalisation.
//
// A block takes kColumns neighbouring columns, and a chunk of the positions along them. A column is
// kWidth channels; if kIsPlanar it is one, and a position is kWidth of its elements. A thread stays
// on one column, so that what it knows of the channels stays in registers.
//
// The host defines real, Data, Count, kThreads and kBatch, the positions loaded at a time.
#include "moments.cuh"
#include "nest.cuh"

constexpr int kRows = kIsPlanar ? 1 : kWidth;
constexpr int kGroup = kThreads / kColumns;
#include "group.cuh"

struct Arguments {
  Divisor tiles;          // of columns
  Divisor group_columns;  // that lie together
  Divisor run_positions;  // that lie at one step
  Index columns, positions, channels, group_stride, run_stride, step;
  Index chunk, parts;
  Index sums, writes;  // the two phases, of which a launch runs one or both
  Index summed_parts;  // for each channel in `totals`, where an earlier launch has left them
  Index has_global_stats, rectifies, has_parameter[3];
  double epsilon, share;  // the share of one element in its channel
};

struct Seat {
  const Arguments& arguments;
  int member;
  Count part, column, origin, begin, end;

  // A launch that only writes goes backwards, to meet what the sums have left in the cache.
  __device__ explicit Seat(const Arguments& arguments)
      : arguments(arguments), member(threadIdx.x / kColumns) {
    const Count last = arguments.tiles.value * arguments.parts - 1;
    part = arguments.summed_parts ? last - Count(blockIdx.x) : Count(blockIdx.x);
    column = arguments.tiles.take_digit(part) * kColumns + threadIdx.x % kColumns;
    Count group = has_column() ? column : 0;
    origin = arguments.group_columns.take_digit(group) * kRows;
    origin += group * Count(arguments.group_stride);
    begin = part * Count(arguments.chunk) + member;
    end = (part + 1) * Count(arguments.chunk);
    end = !has_column() ? 0 : end < arguments.positions ? end : Count(arguments.positions);
  }

  __device__ bool has_column() const { return column < arguments.columns; }
  __device__ Count channel(int row) const { return column * kRows + row; }
  __device__ bool has_channel(int row) const { return channel(row) < arguments.channels; }
  __device__ bool reports(int row) const { return part == 0 && member == 0 && has_channel(row); }

  __device__ real parameter(const real* values, int row, bool exists, real otherwise) const {
    return exists && has_channel(row) ? values[channel(row)] : otherwise;
  }

  // Calls `visit(offsets, count)` on each batch. Those from `count` on repeat the first.
  template <class Visit>
  __device__ void each_batch(Visit visit) const {
    for (Count first = begin; first < end; first += kBatch * kGroup) {
      Count offsets[kBatch];
      int count = 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const bool is_held = first + i * kGroup < end;
        Count run = is_held ? first + i * kGroup : first;
        const Count row = arguments.run_positions.take_digit(run);
        offsets[i] = origin + run * Count(arguments.run_stride) + row * Count(arguments.step);
        count += is_held;
      }
      visit(offsets, count);
    }
  }

  // Turns the threads' sums into those of whole channels, or leaves them for a later launch.
  __device__ void exchange(Totals (&totals)[kRows], Totals* stored) const {
    stored += (has_column() ? column : 0) * kRows;
    const Index pitch = arguments.columns * kRows;
    const bool is_shared = arguments.sums || arguments.summed_parts > 1;
    for (Index other = is_shared ? member : 0; other < arguments.summed_parts; other += kGroup) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        totals[row] = Totals::merge(totals[row], stored[other * pitch + row]);
      }
    }
    if (is_shared) merge_group(totals, Totals::merge);
    if (arguments.writes || member != 0 || !has_column()) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) stored[part * pitch + row] = totals[row];
  }
};

template <class T>
struct Batch {
  Fragment<T, kWidth> fragments[kBatch];

  __device__ void load(const T* tensor, const Count (&offsets)[kBatch]) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      fragments[i].template load<true>(tensor + offsets[i], 1, 0, kWidth);
    }
  }

  __device__ real operator()(int i, int lane) const {
    return convert<real>(fragments[i].get(lane));
  }
};

template <class T, class Value>
__device__ inline void store(T* first, const Value (&values)[kWidth]) {
  Fragment<T, kWidth> fragment;
  fragment.assign(values);
  fragment.template store<true>(first, 1, 0, kWidth);
}
