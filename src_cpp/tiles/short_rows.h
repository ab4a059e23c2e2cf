// Layer normalisation of rows so short that a loop along each would be all overhead. kLanes rows
// are transposed, so that each has a lane, and all the arithmetic is on whole vectors.
#pragma once

#include "base/thread_pool.h"
#include "tiles/moments.h"
#include "tiles/sample_normalization.h"

namespace primlib {

// Up to here the two transposes cost less than they save (Zen 5).
constexpr int64_t kShortRow = 2 * kLanes;

// The mean and variance in each lane of `count` columns. The first pass finds the second's pivot.
PRIMLIB_INLINE std::array<Vec, 2> moments_by_lane(const Vec* columns, int count, bool centres) {
  const float share = 1.0f / count;
  Vec mean = centres ? columns[0] : Vec{}, variance{};
  for (int pass = !centres; pass < 2; ++pass) {
    const Vec pivot = finite_or_zero(mean);
    const auto terms = [&](int i) { return Terms{columns[i] - pivot, columns[i] - pivot}; };
    SumPair chains[4];
    int i = 0;
    for (; i + 4 <= count; i += 4) unrolled<4>([&](int j) { chains[j].add(terms(i + j)); });
    for (; i < count; ++i) chains[0].add(terms(i));
    const SumPair sums = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    const Vec shift = centres ? sums.first * share : Vec{};
    mean = pivot + shift;
    variance = max(Vec{}, sums.second * share - shift * shift);
  }
  return {mean, variance};
}

template <class T>
__attribute__((flatten, noinline)) void normalise_short_rows(const SampleNormalization& sizes,
                                                             const NormalizationTensors<T> t,
                                                             Range rows) {
  const int length = sizes.length;
  Vec columns[kShortRow];
  for (int64_t first = rows.begin; first < rows.end; first += kLanes) {
    const int count = std::min<int64_t>(kLanes, rows.end - first);
    for_each_vector(length, [&](int64_t at, int lanes) {
      const T* from = t.src + first * length + at;
      Vec square[kLanes];
      unrolled<kLanes>([&](int i) {
        square[i] = i < count ? load_lanes(from, lanes) : Vec{};
        from += length;
      });
      transpose(square);
      unrolled<kLanes>([&](int i) { columns[at + i] = square[i]; });
    });
    const auto [mean, variance] = moments_by_lane(columns, length, sizes.centres);
    if (t.mean) store_lanes(t.mean + first, mean, count);
    if (t.variance) store_lanes(t.variance + first, variance, count);
    const Vec means = mean, factors = 1.0f / sqrt(variance + sizes.epsilon);
    for_each_vector(length, [&](int64_t at, int lanes) {
      const Vec scale = t.scale ? load_lanes(t.scale + at, lanes) : splat(1);
      const Vec shift = t.shift ? load_lanes(t.shift + at, lanes) : Vec{};
      Vec square[kLanes];
      unrolled<kLanes>([&](int i) { square[i] = (columns[at + i] - means) * factors; });
      transpose(square);
      T* to = t.result + first * length + at;
      unrolled<kLanes>([&](int i) {
        if (i < count) store_lanes(to, fma(square[i], scale, shift), lanes);
        to += length;
      });
    });
  }
}

}  // namespace primlib
