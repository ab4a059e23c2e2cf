#include "tiles/convert.h"

#include <algorithm>
#include <stdexcept>

namespace primlib {
namespace {

// A row of at least one vector ends with a whole vector that overlaps the one before.
template <class From, class To>
void convert_dense(const From* from, To* to, int64_t count) {
  if (count < kLanes) return store_first(to, load_first(from, count), count);
  const int64_t last = count - kLanes;
  const Vec tail = load(from + last);
#pragma GCC unroll 2
  for (int64_t i = 0; i < last; i += kLanes) store(to + i, load(from + i));
  store(to + last, tail);
}

// Strided values pass through a dense buffer of this many.
constexpr int64_t kGathered = 64;

template <class T>
void gather(const T* from, int64_t stride, float* to, int64_t count) {
  T dense[kGathered];
  for (int64_t first = 0; first < count; first += kGathered) {
    const int64_t size = std::min(kGathered, count - first);
    for (int64_t i = 0; i < size; ++i) dense[i] = load_as<T>(from + (first + i) * stride);
    convert_dense(dense, to + first, size);
  }
}

template <class T>
void scatter(const float* from, T* to, int64_t stride, int64_t count) {
  T dense[kGathered];
  for (int64_t first = 0; first < count; first += kGathered) {
    const int64_t size = std::min(kGathered, count - first);
    convert_dense(from + first, dense, size);
    for (int64_t i = 0; i < size; ++i) store_as(to + (first + i) * stride, dense[i]);
  }
}

}  // namespace

DataType data_type(const Plan& name) {
  const std::string& text = name.text();
  if (text == "f32") return DataType::f32;
  if (text == "bf16") return DataType::bf16;
  if (text == "f16") return DataType::f16;
  if (text == "s32") return DataType::s32;
  if (text == "s8") return DataType::s8;
  if (text == "u8" || text == "bool") return DataType::u8;
  throw std::logic_error("no kernel converts " + text);
}

void to_f32(DataType type, const void* from, int64_t stride, float* to, int64_t count) {
  with_type(type, [&]<class T>(T) {
    const T* typed = static_cast<const T*>(from);
    stride == 1 ? convert_dense(typed, to, count) : gather(typed, stride, to, count);
  });
}

void from_f32(DataType type, const float* from, void* to, int64_t stride, int64_t count) {
  with_type(type, [&]<class T>(T) {
    T* typed = static_cast<T*>(to);
    stride == 1 ? convert_dense(from, typed, count) : scatter(from, typed, stride, count);
  });
}

}  // namespace primlib
