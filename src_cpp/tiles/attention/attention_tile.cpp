#include "tiles/attention/attention_tile.h"

#include "simd/pairs.h"

namespace primlib {
namespace {

// `a(row, k)` may be asked for rows past the strip's, whose sums are dropped. `end(sums, c, row)`
// stores a row.
template <int kRows, int kVectors, class T, template <int> class Left, class End>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const Strip& strip, int64_t column,
                                                   const Matrix<const float>& left,
                                                   const End& given) {
  const Left<kRows> a(left, strip.rows);
  const int64_t depth = strip.depth, stride = strip.b.stride;
  const float* b = strip.b.data + column;
  Vec sums[kRows][kVectors] = {};
#pragma GCC unroll 1
  for (int64_t k = 0; k < depth; ++k, b += stride) {
    Vec held[kVectors];
    unrolled<kVectors>([&](int v) { held[v] = in_register(load(b + v * kLanes)); });
    unrolled<kRows>([&](int row) {
      const Vec factor = splat_bits(a(row, k));
      unrolled<kVectors>(
          [&](int v) { sums[row][v] = multiply_add<T>(factor, held[v], sums[row][v]); });
    });
  }
  const End end = given;
  const Matrix<float> c = strip.c.from(0, column);
  const int rows = strip.rows;
  unrolled<kRows>([&](int row) {
    if (row < rows) end(sums[row], c.from(row).data, row);
  });
}

template <int kRows, class T, template <int> class Left, class End>
PRIMLIB_INLINE void multiply_strip(const Strip& strip, const Matrix<const float>& left, End end) {
  if (strip.vectors == 1) return multiply_tile<kRows, 1, T, Left>(strip, 0, left, end);
  int64_t done = 0;
  // Four vectors go as two and two, since one alone does little work for each load.
  for (int64_t rest = strip.vectors; rest == 3 || rest > 4; rest -= 3, done += 3) {
    multiply_tile<kRows, 3, T, Left>(strip, done * kLanes, left, end);
  }
  for (; done < strip.vectors; done += 2)
    multiply_tile<kRows, 2, T, Left>(strip, done * kLanes, left, end);
}

template <class T, template <int> class Left, class End>
PRIMLIB_INLINE void multiply(const Strip& strip, const Matrix<const float>& left, End end) {
  if constexpr (kStripRows > 4) {
    if (strip.rows > 4) return multiply_strip<kStripRows, T, Left>(strip, left, end);
  }
  multiply_strip<4, T, Left>(strip, left, end);
}

template <int kRows>
struct Rows {
  const float* starts[kRows];

  PRIMLIB_INLINE Rows(Matrix<const float> a, int64_t count) {
    unrolled<kRows>([&](int row) {
      starts[row] = a.data;
      // A `min` would go by way of vector registers.
      a.data += a.stride & ((row + 1 - count) >> 63);
    });
  }
  PRIMLIB_INLINE const float* operator()(int row, int64_t k) const { return &starts[row][k]; }
};

template <int kRows>
struct LanesOfLines {
  const float* lines;

  PRIMLIB_INLINE LanesOfLines(Matrix<const float> a, int64_t) : lines(a.data) {}
  PRIMLIB_INLINE const float* operator()(int row, int64_t k) const {
    return &lines[k * kPanelRows + row];
  }
};

}  // namespace

void multiply_rows(const Strip& strip, Matrix<const float> a, bool accumulate) {
  multiply<float, Rows>(strip, a, [=]<int kVectors>(Vec(&sums)[kVectors], float* to, int) {
    if (accumulate) unrolled<kVectors>([&](int v) { sums[v] += load(to + v * kLanes); });
    unrolled<kVectors>([&](int v) { store(to + v * kLanes, sums[v]); });
  });
}

void multiply_pairs(const Strip& strip, Matrix<const float> a, bool accumulate, float factor) {
  const auto end = [=]<int kVectors>(Vec(&sums)[kVectors], float* to, int) {
    unrolled<kVectors>([&](int v) {
      store(to + v * kLanes,
            fma(sums[v], splat(factor), accumulate ? load(to + v * kLanes) : Vec{}));
    });
  };
  if constexpr (kMayMultiplyPairs) multiply<Pair, Rows>(strip, a, end);
}

void multiply_lanes(const Strip& strip, const float* lines, const float* decays) {
  multiply<float, LanesOfLines>(
      strip, {lines, 1}, [=]<int kVectors>(Vec(&sums)[kVectors], float* to, int row) {
        if (decays) {
          const Vec decay = splat(decays[row]);
          unrolled<kVectors>([&](int v) { sums[v] = fma(load(to + v * kLanes), decay, sums[v]); });
        }
        unrolled<kVectors>([&](int v) { store(to + v * kLanes, sums[v]); });
      });
}

}  // namespace primlib
