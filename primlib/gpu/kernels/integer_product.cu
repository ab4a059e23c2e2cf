// A block sums a square of a product of integers, and each of its threads 4 x 4 results of that.
// The factors pass through shared memory, less their zero points. Sums wrap around.
#include "operands.cuh"

enum { kLeft = 1, kRight, kLeftScale, kRightScale, kLeftZero, kRightZero, kFirstOther };
constexpr int kSide = 64, kChunk = 16, kEach = 4, kAcross = kSide / kEach;

struct Arguments {
  Nest<kLoops, kOperands> squares;
  Offsets down, across;
  Index rows, columns, depth, segment;
  Index left_step, right_step;  // along the depth
  struct {
    Index size, stride;
  } groups[4];
  Constants constants;
};

struct Shared {
  unsigned left[kChunk][kSide + 1], right[kChunk][kSide + 1];
  float peaks[kSide];  // of the rows that are quantised here
};

struct Square {
  const Arguments& arguments;
  const Buffers& buffers;
  Offsets corner;
  int rows, columns;

  // Of an operand at a place in the square, `moved` elements on.
  template <int kIndex, class To>
  __device__ To read(int row, int column, Index moved) const {
    moved += row * arguments.down.of[kIndex] + column * arguments.across.of[kIndex];
    const auto value = element<kIndex>(buffers, corner)[moved];
    if constexpr (kSame<To, int>) {
      return convert<double>(value);
    } else {
      return convert<To>(value);
    }
  }

  template <int kIndex, class To>
  __device__ To of_group(int row, int column, Index k) const {
    const auto group = arguments.groups[kIndex - kLeftScale];
    return read<kIndex, To>(row, column, k / group.size * group.stride);
  }

  // Four neighbouring threads share a row. As integers, magnitudes keep their order, NaN last.
  __device__ void find_peaks(float* peaks) const {
    const int row = threadIdx.x / 4;
    int peak = 0;
    for (Index k = threadIdx.x % 4; row < rows && k < arguments.depth; k += 4) {
      const int size = bits_as<int>(fabs(read<kLeft, float>(row, 0, k * arguments.left_step)));
      peak = size > peak ? size : peak;
    }
    for (int distance = 1; distance < 4; distance *= 2) {
      const int other = from_lane(peak, distance);
      peak = other > peak ? other : peak;
    }
    if (threadIdx.x % 4 == 0) peaks[row] = bits_as<float>(peak);
    __syncthreads();
  }

  // The depths from `first`, with zeros from `end` on and outside the result.
  __device__ void fetch(Shared& shared, Index first, Index end) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < kChunk * kSide; i += kAcross * kAcross) {
      const int row = i / kChunk, column = i % kSide;
      const Index left_k = first + i % kChunk, right_k = first + i / kSide;
      unsigned left = 0, right = 0;
      if (row < rows && left_k < end) {
        const float value = read<kLeft, float>(row, 0, left_k * arguments.left_step);
        left = kQuantises ? convert<signed char>(value * (127 / shared.peaks[row])) : int(value);
        if (kHasLeftZeros) left -= of_group<kLeftZero, int>(row, 0, first);
      }
      if (column < columns && right_k < end) {
        right = int(read<kRight, float>(0, column, right_k * arguments.right_step));
        if (kHasRightZeros) right -= of_group<kRightZero, int>(0, column, first);
      }
      shared.left[i % kChunk][row] = left;
      shared.right[i / kSide][column] = right;
    }
  }

  __device__ real scaled(int sum, int row, int column, Index k, const float* peaks) const {
    real value = sum;
    if (kHasRightScales) value *= of_group<kRightScale, real>(0, column, k);
    if (kHasLeftScales) value *= of_group<kLeftScale, real>(row, 0, k);
    return kQuantises ? value * (peaks[row] / 127) : value;
  }
};

extern "C" __global__ void __launch_bounds__(kAcross* kAcross)
    integer_product(const Arguments arguments, const Buffers buffers) {
  Shared& shared = *static_cast<Shared*>(shared_memory());
  const auto place = arguments.squares.locate(blockIdx.x);
  const Square square{arguments, buffers, place.offsets,
                      at_most(arguments.rows - place.counters[1] * kSide, kSide),
                      at_most(arguments.columns - place.counters[0] * kSide, kSide)};
  if (kQuantises) square.find_peaks(shared.peaks);
  const auto row_of = [](int i) { return int(threadIdx.x) / kAcross + i / kEach * kAcross; };
  const auto column_of = [](int i) { return int(threadIdx.x) % kAcross + i % kEach * kAcross; };
  const auto is_inside = [&](int i) {
    return row_of(i) < square.rows && column_of(i) < square.columns;
  };

  unsigned sums[kEach * kEach] = {};
  real values[kEach * kEach] = {};
  for (Index start = 0; start < arguments.depth; start += arguments.segment) {
    const Index end =
        start + arguments.segment < arguments.depth ? start + arguments.segment : arguments.depth;
    for (Index first = start; first < end; first += kChunk) {
      square.fetch(shared, first, end);
      __syncthreads();
#pragma unroll 4
      for (int k = 0; k < kChunk; ++k) {
#pragma unroll
        for (int i = 0; i < kEach * kEach; ++i) {
          sums[i] += shared.left[k][row_of(i)] * shared.right[k][column_of(i)];
        }
      }
      __syncthreads();
    }
    if (kKeepsIntegers) continue;
#pragma unroll
    for (int i = 0; i < kEach * kEach; ++i) {
      if (is_inside(i)) {
        values[i] += square.scaled(sums[i], row_of(i), column_of(i), start, shared.peaks);
      }
      sums[i] = 0;
    }
  }

#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i) {
    if (!is_inside(i)) continue;
    const Offsets at =
        place.offsets.plus(row_of(i), arguments.down).plus(column_of(i), arguments.across);
    Inputs<kFirstOther> others;
    others.load(buffers, at, at, 0, 1);
    real in[kOperands];
    others.read(0, in);
    const real value = kKeepsIntegers ? real(int(sums[i])) : values[i];
    store_output({compute(value, in, arguments.constants)}, buffers, at, at, 0, 1);
  }
}
