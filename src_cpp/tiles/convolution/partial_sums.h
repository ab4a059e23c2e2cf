// Adds up the partial results of a sum that threads have shared, always in the same order.
#pragma once

#include <algorithm>

#include "base/arithmetic.h"
#include "base/thread_pool.h"

namespace primlib {

inline void add_parts(const float* partial, int64_t parts, int64_t stride, float* result,
                      int64_t count) {
  constexpr int64_t kPiece = 512;
  parallel_for(divide_up(count, kPiece), parts * kPiece / 8.0, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kPiece; first < std::min(count, end * kPiece); first += kPiece) {
      const int64_t size = std::min(kPiece, count - first);
      double totals[kPiece] = {};
      for (int64_t part = 0; part < parts; ++part) {
        const float* values = partial + part * stride + first;
        for (int64_t i = 0; i < size; ++i) totals[i] += values[i];
      }
      std::copy_n(totals, size, result + first);
    }
  });
}

}  // namespace primlib
