// The vector types. They take the usual operators, with a scalar on either side; a comparison gives
// an Ints of 0 or -1 a lane, which `condition ? a : b` accepts.
#pragma once

#include <cstdint>
#include <cstring>

// For the small functions of an inner loop, where a call would spill every register.
#define PRIMLIB_INLINE inline __attribute__((always_inline))

namespace primlib {

#if defined(PRIMLIB_AVX512)
constexpr int kLanes = 16;
#elif defined(PRIMLIB_AVX2)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

template <class T>
struct Lanes {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
};

using Vec = Lanes<float>::type;
using Ints = Lanes<int32_t>::type;
using Bits = Lanes<uint32_t>::type;

// Storage types: all arithmetic is in f32.
enum class BFloat16 : uint16_t {};
enum class Half : uint16_t {};

// A value of any type from or to memory, with no need for alignment.
template <class V>
PRIMLIB_INLINE V load_as(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
PRIMLIB_INLINE void store_as(void* to, V value) {
  std::memcpy(to, &value, sizeof(V));
}

// Subtracting zero keeps the sign of -0.0, which adding it would lose.
PRIMLIB_INLINE Vec splat(float value) { return value - Vec{}; }

PRIMLIB_INLINE Ints lane_indices() {
  static constexpr int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_as<Ints>(kIndices);
}

// True in the first `count` lanes.
PRIMLIB_INLINE Ints first_lanes(int count) { return lane_indices() < count; }

}  // namespace primlib
