// Data types, and rows of them to and from f32.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/plan.h"
#include "simd/vec.h"

namespace primlib {

// A bool is stored as a u8, and read as one.
enum class DataType { f32, bf16, f16, s32, s8, u8 };

// From the type's name in Python.
DataType data_type(const Plan& name);

// Calls `function(T{})` with the storage type T of `type`.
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

inline int64_t size_of(DataType type) {
  constexpr int8_t kSizes[] = {4, 2, 2, 4, 1, 1};
  return kSizes[static_cast<int>(type)];
}

inline void* advance(void* data, DataType type, int64_t elements) {
  return static_cast<char*>(data) + elements * size_of(type);
}

inline const void* advance(const void* data, DataType type, int64_t elements) {
  return static_cast<const char*>(data) + elements * size_of(type);
}

// to[i] = from[i * stride] for i < count. The stride may be zero or negative.
void to_f32(DataType type, const void* from, int64_t stride, float* to, int64_t count);

// to[i * stride] = from[i] for i < count, rounded to nearest with ties to even. Integers saturate,
// and NaN gives 0.
void from_f32(DataType type, const float* from, void* to, int64_t stride, int64_t count);

}  // namespace primlib
