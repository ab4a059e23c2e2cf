// Transposes of raw bits, for elements of 1, 2, 4 or 8 bytes.
//
// All shuffles stay within 16 bytes, where every CPU does them cheaply. Wider vectors are put
// together as they are loaded.
#pragma once

#include <algorithm>
#include <utility>

#include "simd/vec.h"

namespace primlib {

// Stores of 64 bytes would each straddle two cache lines in most tiles, and gain nothing past L1.
constexpr int kWidestMove = std::min<int>(sizeof(Vec), 32);

// How many elements make 16 bytes.
template <class T>
constexpr int kQuad = 16 / sizeof(T);

template <class T, int kCount>
struct VectorOf {
  typedef T type __attribute__((vector_size(kCount * sizeof(T))));
};

#if defined(PRIMLIB_AVX2) || defined(PRIMLIB_AVX512)
// As a generic shuffle, GCC would not fold the second load into the insertion.
template <class Wide, class Quad>
PRIMLIB_INLINE Wide concatenate(Quad low, Quad high) {
  return Wide(_mm256_inserti128_si256(_mm256_castsi128_si256(__m128i(low)), __m128i(high), 1));
}
#else
template <class Wide, class Quad>
Wide concatenate(Quad low, Quad high) = delete;
#endif

// Within each group of kGroup lanes, alternates the lanes of a and b from lane kFirst on.
template <int kGroup, int kFirst, class V, int... kLane>
PRIMLIB_INLINE V interleave(V a, V b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(
      a, b,
      (kLane / kGroup * kGroup + kFirst + kLane % kGroup / 2 + kLane % 2 * sizeof...(kLane))...);
}

// to[row * pitch + col] = from[col * stride + row], for kQuad<T> rows and kCols columns, a power of
// two of at most kWidestMove bytes. Columns from `cols` on are not read, and give zeros. Rows from
// `rows` on are read but not written. Rows are written in ascending order.
template <class T, int kCols>
PRIMLIB_INLINE void transpose_block(const T* from, int64_t stride, T* to, int64_t pitch,
                                    int64_t rows, int64_t cols) {
  constexpr int kRows = kQuad<T>, kCount = std::max(kRows, kCols);
  constexpr auto lanes = std::make_integer_sequence<int, kCount>{};
  using Quad = typename VectorOf<T, kRows>::type;
  using Row = typename VectorOf<T, kCount>::type;
  const auto column = [&](int col) __attribute__((always_inline)) {
    return col < kCols && col < cols ? load_as<Quad>(from + col * stride) : Quad{};
  };

  Row block[kRows], next[kRows];
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) {
    if constexpr (kCount == kRows) {
      block[i] = column(i);
    } else {
      block[i] = concatenate<Row>(column(i), column(i + kRows));
    }
  }
  // Each round rotates the bits of an element's (vector, lane) index by one place.
#pragma GCC unroll 4
  for (int round = 1; round < kRows; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows / 2; ++i) {
      next[2 * i] = interleave<kRows, 0>(block[i], block[i + kRows / 2], lanes);
      next[2 * i + 1] = interleave<kRows, kRows / 2>(block[i], block[i + kRows / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) block[i] = next[i];
  }
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
    const Row values = block[row];
    if (row < rows) std::memcpy(to + row * pitch, &values, kCols * sizeof(T));
  }
}

}  // namespace primlib
