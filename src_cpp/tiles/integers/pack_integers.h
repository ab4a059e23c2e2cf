// Copies blocks of s8 or u8 into the forms in which the integer tile reads them.
#pragma once

#include <cstdint>

#include "simd/integers.h"
#include "tiles/convert.h"

namespace primlib {

// What brings each value of s8 or u8 into the range of T: 0, 128 or -128.
template <class T>
constexpr int32_t shift_into(DataType type) {
  if (sizeof(T) > 1 || std::is_signed_v<T> == (type == DataType::s8)) return 0;
  return type == DataType::s8 ? 128 : -128;
}

// to[i * to_stride + k] = from(i, k) + shift, and 0 up to the end of the last step. The shift is
// `shift_into<Level>(type)`, or 0 for s8 levels that meet raised weights.
void pack_levels(DataType type, const View& from, int64_t rows, int64_t depth, int32_t shift,
                 Level* to, int64_t to_stride);

// from(k, j) + shift_into<int8_t>(type), in panels of `divide_up(depth, kStepDepth)` steps that
// follow one another. What pads the last step and the last vector is arbitrary. One of the two
// strides must be 1.
void pack_bytes(DataType type, const View& from, int64_t depth, int64_t columns, LoadedBytes* to);

// The same from panels.
void widen_panels(const Bytes* from, int64_t panel_stride, int64_t steps, int64_t columns,
                  LoadedBytes* to);

// The same from 4-bit weights whose panels hold eight depths of a column in each 32 bits, and lie
// `panel_bytes` apart. Each weight rises by `nibble_shift(type)`.
void expand_nibbles(DataType type, const void* from, int64_t panel_bytes, int64_t depth,
                    int64_t columns, LoadedBytes* to);
constexpr int32_t nibble_shift(DataType type) { return type == DataType::s4 ? 8 : 0; }

// Rounds from(i, k) * 127 / the largest magnitude of its row, with ties to even. steps[i] is the
// distance between two levels, which is not finite if some value is not. Needs contiguous rows of a
// float type, and writes up to the next multiple of 64.
void quantise_rows(DataType type, const View& from, int64_t rows, int64_t depth, int8_t* to,
                   int64_t to_stride, float* steps);

// sums[i] = the sum of from(i, k) over the depth, modulo 2^32. Needs contiguous rows.
void sum_rows(DataType type, const View& from, int64_t rows, int64_t depth, int32_t* sums);

}  // namespace primlib
