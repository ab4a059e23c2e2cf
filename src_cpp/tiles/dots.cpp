#include "tiles/dots.h"

#include <algorithm>

namespace primlib {
namespace {

typedef float Quad __attribute__((vector_size(kDotColumns * sizeof(float))));

// Within each group of four lanes: the two sums of neighbours in a, then the two in b.
PRIMLIB_INLINE Vec add_pairs(Vec a, Vec b) {
  constexpr auto even = [](int lane) {
    return lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2 * kLanes;
  };
  constexpr auto odd = [](int lane) { return decltype(even){}(lane) + 1; };
  return shuffle(a, b, even) + shuffle(a, b, odd);
}

// Lane j is the sum of the lanes of v[j].
PRIMLIB_INLINE Quad sums_of_lanes(const Vec (&v)[kDotColumns]) {
  Vec sums = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));
  if constexpr (kLanes > 8)
    sums += shuffle(sums, sums, [](int lane) { return (lane + 8) % kLanes; });
  if constexpr (kLanes > 4)
    sums += shuffle(sums, sums, [](int lane) { return (lane + 4) % kLanes; });
  return __builtin_shufflevector(sums, sums, 0, 1, 2, 3);
}

template <class T, int kRows, class Read>
PRIMLIB_INLINE void add_products(Vec (&sums)[kRows][kDotColumns], const float* a,
                                 int64_t a_row_stride, const T* const (&b)[kDotColumns], int64_t k,
                                 Read read) {
  Vec a_column[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) a_column[row] = read(a + row * a_row_stride + k);
#pragma GCC unroll 4
  for (int column = 0; column < kDotColumns; ++column) {
    const Vec factor = read(b[column] + k);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      sums[row][column] = fma(a_column[row], factor, sums[row][column]);
    }
  }
}

// Computes `columns` results in each row from `row` on, kRows at a time and then fewer.
template <class T, int kRows>
void sweep(const Dots& job, const T* const (&b)[kDotColumns], float* c, int columns, int64_t row,
           Prefetcher& prefetcher) {
  const int64_t whole = job.depth / kLanes * kLanes, a_row_stride = job.a_row_stride;
  const int lanes = job.depth - whole;
  for (; row + kRows <= job.rows; row += kRows) {
    const float* a = job.a + row * a_row_stride;
    Prefetcher::Piece upcoming = prefetcher.next_piece();
    Vec sums[kRows][kDotColumns] = {};
    for (int64_t k = 0; k < whole; k += kLanes) {
      upcoming.fetch();
      add_products(sums, a, a_row_stride, b, k, [](auto* from) { return load(from); });
    }
    if (lanes > 0) {
      add_products(sums, a, a_row_stride, b, whole,
                   [lanes](auto* from) { return load_first(from, lanes); });
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      float* to = c + (row + i) * job.c_row_stride;
      const Quad results = sums_of_lanes(sums[i]);
      if (columns == kDotColumns) {
        store_as(to, job.accumulate ? results + load_as<Quad>(to) : results);
        continue;
      }
      for (int j = 0; j < columns; ++j) to[j] = job.accumulate ? results[j] + to[j] : results[j];
    }
  }
  if constexpr (kRows > 1) {
    if (row < job.rows) sweep<T, kRows - 1>(job, b, c, columns, row, prefetcher);
  }
}

template <class T>
void dot_products_as(const Dots& job) {
  const int64_t tiles = (job.rows + kDotRows - 1) / kDotRows * (job.columns / kDotColumns);
  Prefetcher prefetcher(job.upcoming, tiles, job.depth / kLanes);
  for (int64_t first = 0; first < job.columns; first += kDotColumns) {
    // At the edge the last column stands in for the missing ones, whose results are dropped.
    const int columns = std::min<int64_t>(kDotColumns, job.columns - first);
    const T* b[kDotColumns];
    for (int j = 0; j < kDotColumns; ++j) {
      b[j] = static_cast<const T*>(job.b) + (first + std::min(j, columns - 1)) * job.b_stride;
    }
    sweep<T, kDotRows>(job, b, job.c + first, columns, 0, prefetcher);
  }
}

}  // namespace

void dot_products(const Dots& job) {
  if (job.b_type == DataType::bf16) return dot_products_as<BFloat16>(job);
  if (job.b_type == DataType::f16) return dot_products_as<Half>(job);
  dot_products_as<float>(job);
}

}  // namespace primlib
