// Vectors run along the depth, and each element ends with a sum over lanes.
#include <algorithm>

#include "tiles/contraction.h"

namespace primlib {
namespace {

constexpr int kDotRows = kRegisters == 16 ? 3 : 6;
constexpr int kDotColumns = 4;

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
  for (int row = 0; row < kRows; ++row)
    a_column[row] = in_register(read(a + row * a_row_stride + k));
#pragma GCC unroll 4
  for (int column = 0; column < kDotColumns; ++column) {
    const Vec factor = in_register(read(b[column] + k));
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      sums[row][column] = multiply_add<T>(a_column[row], factor, sums[row][column]);
    }
  }
}

// Up to kDotColumns columns of a job, over one chain of the depth.
template <class T>
struct Strip {
  const float* a;
  const T* b[kDotColumns];
  float* c;
  int64_t columns, depth;
  bool accumulate;
};

// Computes the strip from `row` on, kRows at a time and then fewer.
template <class T, int kRows>
PRIMLIB_INLINE void sweep(const Contraction& job, const Strip<T>& strip, int64_t row) {
  const int64_t whole = strip.depth / kLanes * kLanes, a_row_stride = job.a.row_stride;
  const int lanes = strip.depth - whole;
  const int64_t next_strip = kDotColumns * job.b.view.column_stride;
  for (; row + kRows <= job.rows; row += kRows) {
    const float* a = strip.a + row * a_row_stride;
    const bool prefetches = job.prefetches && row == 0;
    Vec sums[kRows][kDotColumns] = {};
    for (int64_t k = 0; k < whole; k += kLanes) {
      for (int j = 0; prefetches && j < kDotColumns; ++j) {
        __builtin_prefetch(strip.b[j] + k + next_strip, 0, 2);
      }
      add_products(sums, a, a_row_stride, strip.b, k, [](auto* from) { return load(from); });
    }
    if (lanes > 0) {
      add_products(sums, a, a_row_stride, strip.b, whole,
                   [lanes](auto* from) { return load_first(from, lanes); });
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      float* to = strip.c + (row + i) * job.c_row_stride;
      const Quad results = sums_of_lanes(sums[i]);
      if (strip.columns == kDotColumns) {
        store_as(to, strip.accumulate ? results + load_as<Quad>(to) : results);
        continue;
      }
      for (int j = 0; j < kDotColumns - 1 && j < strip.columns; ++j) {
        to[j] = strip.accumulate ? results[j] + to[j] : results[j];
      }
    }
  }
  if constexpr (kRows > 1) sweep<T, kRows - 1>(job, strip, row);
}

template <class T>
void contract_as(const Contraction job) {
  constexpr int64_t kChain = kChainSteps<T> * kLanes;
  for (int64_t column = 0; column < job.columns; column += kDotColumns) {
    for (int64_t k = 0; k == 0 || k < job.depth; k += kChain) {
      Strip<T> strip{.a = static_cast<const float*>(job.a.data) + k,
                     .b = {},
                     .c = job.c + column,
                     .columns = std::min<int64_t>(kDotColumns, job.columns - column),
                     .depth = std::min(kChain, job.depth - k),
                     .accumulate = job.accumulate || k > 0};
      // At the edge the last column stands in for the missing ones, whose results are dropped.
      for (int64_t j = 0; j < kDotColumns; ++j) {
        const int64_t source = column + std::min(j, strip.columns - 1);
        strip.b[j] = static_cast<const T*>(job.b.view.data) + source * job.b.view.column_stride + k;
      }
      sweep<T, kDotRows>(job, strip, 0);
    }
  }
}

}  // namespace

void contract_by_dots(const Contraction& job) {
  with_type(job.b, [&]<class T>(T) { contract_as<T>(job); });
}

}  // namespace primlib
