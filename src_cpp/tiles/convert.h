// Data types, and tiles of them to and from f32.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/plan.h"
#include "simd/vec.h"

namespace primlib {

// A bool is stored as a u8, and read as one. The types after u8 are those of simd/narrow.h. Here
// each of their values has a byte, even one of 4 bits.
enum class DataType { f32, bf16, f16, s32, s8, u8, f8_e4m3, f8_e5m2, e8m0, f4_e2m1, s4, u4 };

inline bool is_narrow(DataType type) { return type > DataType::u8; }

// From the type's name in Python.
DataType data_type(const Plan& name);

// Calls `function(T{})` with the storage type T of `type`, which is not narrow.
template <class Function>
PRIMLIB_INLINE auto with_type(DataType type, Function function) {
  switch (type) {
    case DataType::bf16:
      return function(BFloat16{});
    case DataType::f16:
      return function(Half{});
    case DataType::s32:
      return function(int32_t{});
    case DataType::s8:
      return function(int8_t{});
    case DataType::u8:
      return function(uint8_t{});
    default:
      return function(float{});
  }
}

// The same for a type that is known to be a float, with half the instances.
template <class Function>
PRIMLIB_INLINE void with_float_type(DataType type, Function function) {
  if (type == DataType::bf16) return function(BFloat16{});
  if (type == DataType::f16) return function(Half{});
  function(float{});
}

inline int64_t size_of(DataType type) {
  static constexpr int8_t kSizes[] = {4, 2, 2, 4, 1, 1, 1, 1, 1, 1, 1, 1};
  return kSizes[static_cast<int>(type)];
}

inline void* advance(void* data, DataType type, int64_t elements) {
  return static_cast<char*>(data) + elements * size_of(type);
}

inline const void* advance(const void* data, DataType type, int64_t elements) {
  return static_cast<const char*>(data) + elements * size_of(type);
}

// Value (r, c) of a tile is data[r * row_stride + c * column_stride]. Strides count elements, and
// may be negative, or zero to broadcast.
struct View {
  void* data;
  int64_t row_stride, column_stride;

  View from(DataType type, int64_t row, int64_t column) const {
    return {advance(data, type, row * row_stride + column * column_stride), row_stride,
            column_stride};
  }
};

// to[r * to_stride + c] = from(r, c).
void to_f32(DataType type, const View& from, int64_t rows, int64_t columns, float* to,
            int64_t to_stride);

// to(r, c) = from[r * from_stride + c], rounded to nearest with ties to even. Integers saturate,
// and NaN gives 0.
void from_f32(DataType type, const float* from, int64_t from_stride, int64_t rows, int64_t columns,
              const View& to);

}  // namespace primlib
