#include "tiles/widen.h"

#include <algorithm>

namespace primlib {
namespace {

// Rows finished in all layers before the next, so that the lines they read stay in L1.
constexpr int64_t kBandRows = 64;
// Each row may be a stream of its own, too slow for the hardware to fetch ahead (Zen 5).
constexpr int64_t kBytesAhead = 256;

// A run of 8 from each of two places, for vectors that hold both.
template <class T>
PRIMLIB_INLINE Vec load_runs(const T* low, const T* high) {
  typedef uint64_t Runs __attribute__((vector_size(16)));
  T values[sizeof(Runs)];
  store_as(values, Runs{load_as<uint64_t>(low), load_as<uint64_t>(high)});
  return load(values);
}

template <int kColumns, class T>
PRIMLIB_INLINE void widen_row(const T* from, float* to) {
  if constexpr (kColumns < kLanes) store_first(to, load_runs(from, from), kColumns);
  unrolled<kColumns / kLanes>([&](int i) { store(to + i * kLanes, load(from + i * kLanes)); });
}

template <int kColumns, class T>
void widen_rows(const Move move, const T* source, float* target) {
  const int64_t stride = move.rows.from;
  for (int64_t top = 0; top < move.rows.size; top += kBandRows) {
    const int64_t rows = std::min(kBandRows, move.rows.size - top);
    for (int64_t layer = 0; layer < move.layers.size; ++layer) {
      const T* from = source + layer * move.layers.from + top * stride;
      float* to = target + layer * move.layers.to + top * kColumns;
      for (int64_t left = rows; left > 1; left -= 2, from += 2 * stride, to += 2 * kColumns) {
        __builtin_prefetch(from + layer % 2 * stride + kBytesAhead);
        if constexpr (kColumns < kLanes) {
          store(to, load_runs(from, from + stride));
        } else {
          widen_row<kColumns>(from, to);
          widen_row<kColumns>(from + stride, to + kColumns);
        }
      }
      if (rows % 2) widen_row<kColumns>(from, to);
    }
  }
}

}  // namespace

void widen_bytes(DataType type, const Move& move, const void* from, void* to) {
  const auto widen = [&](const auto* source) {
    move.columns.size == 8 ? widen_rows<8>(move, source, static_cast<float*>(to))
                           : widen_rows<16>(move, source, static_cast<float*>(to));
  };
  type == DataType::s8 ? widen(static_cast<const int8_t*>(from))
                       : widen(static_cast<const uint8_t*>(from));
}

}  // namespace primlib
