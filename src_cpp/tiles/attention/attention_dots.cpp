// Features are few, so the sums over lanes cost as much as the products unless a whole vector of
// scores shares them: here kLanes / kRows keys for each of kRows rows.
#include "tiles/attention/attention_dots.h"

#include <functional>

#include "tiles/lane_trees.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

constexpr int kKeysAtOnce = 4, kGroups = kLanes / kKeysAtOnce;
// All the rows take their turns on so many keys while those are in the first-level cache.
constexpr int64_t kKeysInCache = 64;
constexpr int64_t kKeysAhead = 16;

template <int kRows, class T>
[[gnu::flatten, gnu::noinline]] void score_rows(const Dots& job, int64_t row, Range keys) {
  constexpr int kTurns = kGroups / kRows, kKeys = kTurns * kKeysAtOnce;
  const int64_t features = job.features, stride = job.keys.row_stride;
  const Matrix<const float> queries = job.queries.from(row);
  const T* next = static_cast<const T*>(job.keys.data) + keys.begin * stride;
  for (int64_t key = keys.begin, left = keys.size(); key < keys.end; key += kKeys) {
    Vec groups[kGroups];
    unrolled<kTurns>([&](int turn) {
      const T* starts[kKeysAtOnce];  // The last key stands in for those past it.
      for (const T*& start : starts)
        start = std::exchange(next, next + (stride & (-(--left) >> 63)));
      Vec sums[kRows][kKeysAtOnce] = {};
      for_each_vector(features, [&](int64_t at, int lanes) {
        Vec own[kRows];
        unrolled<kRows>([&](int i) { own[i] = in_register(load(queries.from(i, at).data)); });
        unrolled<kKeysAtOnce>([&](int j) {
          __builtin_prefetch(starts[j] + kKeysAhead * stride + at);
          const Vec factor = in_register(load_lanes(starts[j] + at, lanes));
          unrolled<kRows>([&](int i) { sums[i][j] = fma(own[i], factor, sums[i][j]); });
        });
      });
      unrolled<kRows>([&](int i) {
        groups[i * kTurns + turn] = combine_lanes_of_each<kKeysAtOnce>(sums[i], std::plus{});
      });
    });
    float scores[kLanes];
    store(scores, combine_lanes_of_each<kGroups>(groups, std::plus{}));
    unrolled<kRows>([&](int i) {
      std::memcpy(job.scores.from(row + i, key).data, scores + i * kKeys, kKeys * sizeof(float));
    });
  }
}

template <class T, int kRows = kGroups>
void score_keys(const Dots& job, int64_t row, Range keys) {
  for (; row + kRows <= job.rows; row += kRows) score_rows<kRows, T>(job, row, keys);
  if constexpr (kRows > 1) score_keys<T, kRows / 2>(job, row, keys);
}

}  // namespace

void score_by_dots(const Dots& job) {
  with_float_type(job.type, [&]<class T>(T) {
    for (int64_t key = 0; key < job.count; key += kKeysInCache) {
      score_keys<T>(job, 0, {key, std::min(job.count, key + kKeysInCache)});
    }
  });
}

}  // namespace primlib
