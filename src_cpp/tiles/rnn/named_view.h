// A strided tensor of up to three axes in one of a step's buffers, found in a plan by its name.
#pragma once

#include <string_view>

#include "base/plan.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/prefetch.h"

namespace primlib {

using Buffers = void* const*;

// Copies f32 values, with no call: rows of a recurrent network are often a few vectors long.
PRIMLIB_INLINE void copy_floats(const float* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(to + i, load(from + i));
  if (i < count) store_first(to + i, load_first(from + i, count - i), count - i);
}

// The same past the caches, but for the lines that it fills only in part.
inline void stream_floats(const float* from, float* to, int64_t count) {
  constexpr int64_t kLine = kLineBytes / sizeof(float);
  const int64_t first =
      std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) / sizeof(float) % kLine, count);
  const int64_t end = first + (count - first) / kLine * kLine;
  copy_floats(from, to, first);
  for (int64_t i = first; i < end; i += kLanes) stream(to + i, load(from + i));
  copy_floats(from + end, to + end, count - end);
}

// Element (i, j, column). A tensor of fewer axes lacks the first ones.
class NamedView {
 public:
  NamedView(const Plan& views, std::string_view name) {
    for (const Plan& view : views.items()) {
      if (view["name"].text() != name) continue;
      buffer_ = view["buffer"].integer();
      type_ = data_type(view["dtype"]);
      offset_ = view["offset"].integer();
      std::ranges::copy(view["strides"].integers(), strides_);
      adds_ = view["adds"].flag();
    }
  }

  explicit operator bool() const { return buffer_ >= 0; }
  DataType type() const { return type_; }
  int64_t stride(int axis) const { return strides_[axis]; }

  template <class T = float>
  T* at(Buffers buffers, int64_t i, int64_t j, int64_t column = 0) const {
    const int64_t offset = offset_ + i * strides_[0] + j * strides_[1] + column * strides_[2];
    return static_cast<T*>(advance(buffers[buffer_], type_, offset));
  }

  // A view that the plan lacks reads as zeros.
  void read(Buffers buffers, int64_t i, int64_t j, Range columns, float* to) const {
    const int64_t count = columns.end - columns.begin;
    if (!*this) return void(std::fill_n(to, count, 0.0f));
    void* from = at<void>(buffers, i, j, columns.begin);
    if (is_dense_f32()) return copy_floats(static_cast<float*>(from), to, count);
    to_f32(type_, {from, 0, strides_[2]}, 1, count, to, count);
  }

  // Does nothing to a view that the plan lacks. One that `adds` is f32.
  void write(Buffers buffers, int64_t i, int64_t j, Range columns, const float* from) const {
    if (!*this) return;
    const int64_t count = columns.end - columns.begin;
    float* to = at(buffers, i, j, columns.begin);
    if (adds_) {
      for (int64_t k = 0; k < count; ++k) to[k * strides_[2]] += from[k];
    } else if (is_dense_f32()) {
      copy_floats(from, to, count);
    } else {
      from_f32(type_, from, count, 1, count, {to, 0, strides_[2]});
    }
  }

  // Asks for the cache lines of dense columns.
  PRIMLIB_INLINE void prefetch(Buffers buffers, int64_t i, int64_t j, Range columns) const {
    if (!*this || strides_[2] != 1) return;
    const char* end = at<char>(buffers, i, j, columns.end);
    for (const char* line = at<char>(buffers, i, j, columns.begin); line < end;
         line += kLineBytes) {
      __builtin_prefetch(line);
    }
  }

  // Writes `value` to (i, j, columns) for each i of `steps`.
  void clear(Buffers buffers, Range steps, int64_t j, Range columns, float value = 0) const {
    if (!*this || adds_ || steps.begin == steps.end) return;
    with_type(type_, [&]<class T>(T zero) {
      from_f32(type_, &value, 1, 1, 1, {&zero, 0, 1});
      for (int64_t i = steps.begin; i < steps.end; ++i) {
        T* to = at<T>(buffers, i, j);
        for (int64_t k = columns.begin; k < columns.end; ++k) to[k * strides_[2]] = zero;
      }
    });
  }

 private:
  bool is_dense_f32() const { return type_ == DataType::f32 && strides_[2] == 1; }

  int64_t buffer_ = -1, offset_ = 0, strides_[3] = {};
  DataType type_ = DataType::f32;
  bool adds_ = false;
};

}  // namespace primlib
