// A few rows of b stay in registers while the sums of every row of c pass by.
#include <algorithm>

#include "base/scratch.h"
#include "tiles/contraction.h"

namespace primlib {
namespace {

// The rows of b that are multiplied together lie far apart, each at the head of a long stream.
constexpr int kStreams = 4;

// `sums` holds one chain of every element, by panel and then by row, so it is walked in order.
template <int kDepth, int kVectors, class T, class Read>
PRIMLIB_INLINE void update(const float* a, int64_t a_stride, int64_t a_step, const T* b,
                           int64_t b_step, float* sums, int64_t rows, Read read) {
  Vec held[kDepth][kVectors];
#pragma GCC unroll 8
  for (int k = 0; k < kDepth; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) held[k][v] = read(b + k * b_step + v * kLanes);
  }
  for (; rows > 0; --rows, a += a_stride, sums += kPanel) {
    Vec factors[kDepth];
#pragma GCC unroll 8
    for (int k = 0; k < kDepth; ++k) factors[k] = splat_bits(a + k * a_step);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Vec sum = load(sums + v * kLanes);
#pragma GCC unroll 8
      for (int k = 0; k < kDepth; ++k) sum = multiply_add<T>(factors[k], held[k][v], sum);
      store(sums + v * kLanes, sum);
    }
  }
}

// Adds kDepth * `length` products from `first` on, as kDepth streams of that length.
template <class T, int kDepth, int kRows = 0>
__attribute__((noinline)) void sweep(const Contraction& job, int64_t first, int64_t length,
                                     float* sums) {
  const int64_t rows = kRows ? kRows : job.rows, columns = job.columns;
  const int64_t a_stride = job.a.row_stride, b_stride = job.b.view.row_stride;
  const int64_t b_step = length * b_stride;
  const bool prefetches = job.prefetches;
  for (int64_t k = first; k < first + length; ++k) {
    const float* a = static_cast<const float*>(job.a.data) + k;
    const T* b = static_cast<const T*>(job.b.view.data) + k * b_stride;
    int64_t j = 0;
    for (; j + kPanel <= columns; j += kPanel) {
      for (int stream = 0; prefetches && stream < kDepth; ++stream) {
        for (size_t i = 0; i < kPanel; i += kLineBytes / sizeof(T)) {
          __builtin_prefetch(b + stream * b_step + b_stride + j + i, 0, 2);
        }
      }
      update<kDepth, kPanelVectors>(a, a_stride, length, b + j, b_step, sums + j * rows, rows,
                                    [](const T* from) { return load(from); });
    }
    for (float* last = sums + j * rows; j < columns; j += kLanes, last += kLanes) {
      const int lanes = std::min<int64_t>(kLanes, columns - j);
      update<kDepth, 1>(a, a_stride, length, b + j, b_step, last, rows,
                        [lanes](const T* from) { return load_first(from, lanes); });
    }
  }
}

void flush(const Contraction& job, const float* sums, bool accumulate) {
  const int64_t rows = job.rows, columns = job.columns;
  for (int64_t row = 0; row < rows; ++row) {
    float* c = job.c + row * job.c_row_stride;
    for (uint64_t j = 0; j < static_cast<uint64_t>(columns); j += kLanes) {
      const Vec sum = load(sums + (j / kPanel * rows + row) * kPanel + j % kPanel);
      const int64_t lanes = columns - j;
      if (lanes >= kLanes) {
        store(c + j, accumulate ? sum + load(c + j) : sum);
      } else {
        store_first(c + j, accumulate ? sum + load_first(c + j, lanes) : sum, lanes);
      }
    }
  }
}

}  // namespace

void contract_by_rows(const Contraction& job) {
  const int64_t count = job.rows * (job.columns + kPanel);
  const Scratch<float> sums(count);
  with_type(job.b, [&]<class T>(T) {
    for (int64_t first = 0; first == 0 || first < job.depth; first += kChainSteps<T>) {
      std::fill_n(sums.data(), count, 0.0f);
      const int64_t depth = std::min(job.depth - first, kChainSteps<T>), length = depth / kStreams;
      (job.rows == 1 ? sweep<T, kStreams, 1> : sweep<T, kStreams>)(job, first, length, sums.data());
      sweep<T, 1>(job, first + length * kStreams, depth % kStreams, sums.data());
      flush(job, sums.data(), job.accumulate || first > 0);
    }
  });
}

}  // namespace primlib
