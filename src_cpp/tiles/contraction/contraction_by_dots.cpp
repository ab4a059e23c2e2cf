// Vectors run along the depth, and each element ends with a sum over lanes.
#include <algorithm>

#include "tiles/contraction/contraction.h"

namespace primlib {
namespace {

constexpr int kDotRows = kRegisters == 16 ? 3 : 6;
constexpr int kDotColumns = 4;
// Up to so many rows take twice the columns. As many more streams bring b from memory a quarter
// faster, and half a kilobyte is enough to fetch ahead in each (Zen 5).
constexpr int kWideRows = kRegisters == 16 ? 1 : 3;
constexpr int64_t kBytesAhead = 512, kStripsAhead = 8;

typedef float Quad __attribute__((vector_size(kDotColumns * sizeof(float))));

// Lane j is the sum of the lanes of v[j].
PRIMLIB_INLINE Quad sums_of_lanes(const Vec* v) {
  const auto halved = [](Vec a, Vec b) { return even_lanes(a, b) + odd_lanes(a, b); };
  Vec sums = halved(halved(v[0], v[1]), halved(v[2], v[3]));
  if constexpr (kLanes > 8) sums += swap_lanes<8>(sums);
  if constexpr (kLanes > 4) sums += swap_lanes<4>(sums);
  return __builtin_shufflevector(sums, sums, 0, 1, 2, 3);
}

template <class T, int kRows, int kColumns, class Read>
PRIMLIB_INLINE void add_products(Vec (&sums)[kRows][kColumns], const float* a, int64_t a_row_stride,
                                 const T* const (&b)[kColumns], int64_t k, Read read) {
  Vec a_column[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row)
    a_column[row] = in_register(read(a + row * a_row_stride + k));
#pragma GCC unroll 8
  for (int column = 0; column < kColumns; ++column) {
    const Vec factor = in_register(read(b[column] + k));
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      sums[row][column] = multiply_add<T>(a_column[row], factor, sums[row][column]);
    }
  }
}

// Up to kColumns columns of a job, over one chain of the depth.
template <class T, int kColumns>
struct Strip {
  const float* a;
  const T* b[kColumns];
  float* c;
  int64_t columns, depth;
  int64_t depth_left;  // To the end of the job's.
  bool accumulate;
};

// Computes the strip from `row` on, kRows at a time and then fewer.
template <class T, int kRows, int kColumns>
PRIMLIB_INLINE void sweep(const Contraction& job, const Strip<T, kColumns>& strip, int64_t row) {
  const int64_t whole = strip.depth / kLanes * kLanes, a_row_stride = job.a.row_stride;
  const int lanes = strip.depth - whole;
  const int64_t lead = std::min<int64_t>(kBytesAhead / sizeof(T), job.depth);
  const int64_t next_strip = kColumns * job.b.view.column_stride;
  for (; row + kRows <= job.rows; row += kRows) {
    const float* a = strip.a + row * a_row_stride;
    Vec sums[kRows][kColumns] = {};
    for (int64_t k = 0; k < whole; k += kLanes) {
      if (row == 0 && job.prefetches && kColumns == kDotColumns) {
        for (const T* column : strip.b) __builtin_prefetch(column + k + next_strip, 0, 2);
      } else if (row == 0) {
        const int64_t turn = k + lead < strip.depth_left ? 0 : next_strip - job.depth;
        for (const T* column : strip.b) __builtin_prefetch(column + k + lead + turn);
      }
      add_products(sums, a, a_row_stride, strip.b, k, [](auto* from) { return load(from); });
    }
    // The hardware does not fetch ahead of partial loads, and here there are no others.
    if (whole == 0 && row == 0) {
      for (const T* column : strip.b) __builtin_prefetch(column + kStripsAhead * next_strip);
    }
    if (lanes > 0) {
      add_products(sums, a, a_row_stride, strip.b, whole,
                   [lanes](auto* from) { return load_first(from, lanes); });
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kColumns; i += kDotColumns) {
      float* to = strip.c + (row + i / kColumns) * job.c_row_stride + i % kColumns;
      const Quad results = sums_of_lanes(&sums[i / kColumns][i % kColumns]);
      if (kColumns > kDotColumns || strip.columns == kDotColumns) {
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

template <class T, int kRows, int kColumns>
void contract_columns(const Contraction job, int64_t first, int64_t end) {
  constexpr int64_t kChain = kChainSteps<T> * kLanes;
  for (int64_t column = first; column < end; column += kColumns) {
    for (int64_t k = 0; k == 0 || k < job.depth; k += kChain) {
      Strip<T, kColumns> strip{.a = static_cast<const float*>(job.a.data) + k,
                               .b = {},
                               .c = job.c + column,
                               .columns = std::min<int64_t>(kColumns, end - column),
                               .depth = std::min(kChain, job.depth - k),
                               .depth_left = job.depth - k,
                               .accumulate = job.accumulate || k > 0};
      // At the edge the last column stands in for the missing ones, whose results are dropped.
      for (int64_t j = 0; j < kColumns; ++j) {
        const int64_t source = column + std::min(j, strip.columns - 1);
        strip.b[j] = static_cast<const T*>(job.b.view.data) + source * job.b.view.column_stride + k;
      }
      sweep<T, kRows>(job, strip, 0);
    }
  }
}

}  // namespace

void contract_by_dots(const Contraction& job) {
  constexpr int kWide = 2 * kDotColumns;
  const int64_t wide = job.rows <= kWideRows ? job.columns / kWide * kWide : 0;
  with_type(job.b, [&]<class T>(T) {
    if (wide > 0) contract_columns<T, kWideRows, kWide>(job, 0, wide);
    if (wide < job.columns) contract_columns<T, kDotRows, kDotColumns>(job, wide, job.columns);
  });
}

}  // namespace primlib
