// How the tiles walk one panel of compressed weights: its codes, scales and zero points.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "base/thread_pool.h"
#include "simd/codes.h"
#include "tiles/contraction/compressed.h"

namespace primlib {

// How far ahead codes are fetched: 4 KB leaves a fifth of memory's rate unused (Zen 5).
constexpr int64_t kCodeBytesAhead = 16 << 10;
// The last group of a square is due that many groups early, and eight more cover the latency.
constexpr int64_t kGroupsAhead = kLanes + 8;

using PanelRow = Vec[kPanelVectors];

template <class T>
constexpr int64_t kSlabBytes = kSlabRows * kPanel / (Nibble<T> ? 2 : 1);

// Calls `function(T{}, whether to subtract zero points)`. Unsigned codes nearly always have them.
template <class Function>
void with_codes(const Weights& b, Function function) {
  const auto with_signed = [&](auto type) {
    b.scaling->zero_points.data ? function(type, std::true_type{})
                                : function(type, std::false_type{});
  };
  if (b.type == DataType::s8) return with_signed(int8_t{});
  if (b.type == DataType::s4) return with_signed(Int4{});
  if (b.type == DataType::u8) return function(uint8_t{}, std::true_type{});
  if (b.type == DataType::u4) return function(UInt4{}, std::true_type{});
  if (b.type == DataType::f8_e4m3) return function(E4M3{}, std::false_type{});
  if (b.type == DataType::f8_e5m2) return function(E5M2{}, std::false_type{});
  function(E2M1{}, std::false_type{});
}

// kSlabRows rows of a panel.
template <class T>
class Slab {
 public:
  PRIMLIB_INLINE explicit Slab(const uint8_t* codes) : codes_(codes) {
    // In a lambda, GCC would drop these as having no effect.
#pragma GCC unroll 8
    for (int64_t byte = 0; byte < kSlabBytes<T>; byte += kLineBytes) {
      __builtin_prefetch(codes + kCodeBytesAhead + byte);
    }
    if constexpr (Nibble<T>) {
      unrolled<kPanelVectors>(
          [&](int v) { words_[v] = Bits(in_register(load_as<Vec>(codes + v * sizeof(Vec)))); });
    }
  }

  PRIMLIB_INLINE Vec at(int row, int vector) const {
    if constexpr (Nibble<T>) {
      return decode_nibble<T>(words_[vector], row);
    } else {
      return load_codes(reinterpret_cast<const T*>(codes_) + row * kPanel + vector * kLanes);
    }
  }

 private:
  const uint8_t* codes_;
  Bits words_[kPanelVectors];
};

// The scales or the zero points of one panel, run by run. A square's worth of groups is converted
// at a time, so that those which are contiguous along the depth are transposed in registers.
class PanelFactors {
 public:
  PanelFactors(const Grouped& all, float absent, int64_t column, int64_t width, Range depth)
      : all_(all), column_(column), width_(width) {
    if (!all.data) {
      for (Vec& vector : held_[0]) vector = splat(absent);
      return;
    }
    group_ = depth.begin / all.rows;
    end_ = divide_up(depth.end, all.rows);
    next_row_ = group_ * all.rows;
    place_ = kLanes;
    if (all.count > 0) aim_ahead();
  }

  // `row` moves on by at most one group from call to call.
  PRIMLIB_INLINE const PanelRow& at(int64_t row) {
    if (row >= next_row_) {
      if (++place_ >= kLanes) convert_more();
      ++group_;
      next_row_ += all_.rows;
      for (size_t byte = 0; byte < sizeof(PanelRow); byte += kLineBytes) {
        __builtin_prefetch(ahead_ + byte, 0, 2);
      }
      ahead_ = --until_next_panel_ == 0 ? next_panel_ : ahead_ + ahead_step_;
    }
    return held_[place_];
  }

 private:
  __attribute__((noinline)) void convert_more() {
    const View whole{all_.data, all_.row_stride, all_.column_stride};
    const int64_t count = std::min<int64_t>(kLanes, end_ - group_);
    const int64_t first = column_ / all_.columns, skipped = column_ % all_.columns;
    float* to = reinterpret_cast<float*>(held_);
    if (width_ < kPanel) std::fill_n(to, count * kPanel, 0.0f);
    to_f32(all_.type, whole.from(all_.type, group_, first), count,
           divide_up(skipped + width_, all_.columns), to, kPanel);
    for (int64_t i = 0; all_.columns > 1 && i < count; ++i) repeat(to + i * kPanel, skipped);
    place_ = 0;
  }

  // Values are fetched in the order in which they lie, a panel's width with each group.
  void aim_ahead() {
    const int64_t size = size_of(all_.type), first = column_ / all_.columns;
    const int64_t width = kPanel / all_.columns, later = group_ + kGroupsAhead;
    const char* data = static_cast<const char*>(all_.data);
    if (all_.column_stride > 1) {
      ahead_ = data + ((first + width) * all_.column_stride + group_ * width) * size;
      ahead_step_ = width * size;
      return;
    }
    const char* panel = data + (first + later / all_.count * width) * size;
    ahead_step_ = all_.row_stride * size;
    ahead_ = panel + later % all_.count * ahead_step_;
    next_panel_ = panel + width * size;
    until_next_panel_ = all_.count - later % all_.count;
  }

  // In place, from a value for each group of columns to one for each column.
  void repeat(float* row, int64_t skipped) const {
    for (int64_t end = width_, group = (skipped + end - 1) / all_.columns; group >= 0; --group) {
      const int64_t begin = std::max<int64_t>(group * all_.columns - skipped, 0);
      std::fill(row + begin, row + std::exchange(end, begin), float{row[group]});
    }
  }

  const Grouped& all_;
  int64_t column_, width_;
  int64_t group_ = 0, end_ = 0, next_row_ = std::numeric_limits<int64_t>::max(), place_ = 0;
  const char *ahead_ = nullptr, *next_panel_ = nullptr;
  int64_t ahead_step_ = 0, until_next_panel_ = 0;
  PanelRow held_[kLanes];
};

// Calls `function(rows of the block, scales, zero points)` for each run of one panel.
template <class Function>
PRIMLIB_INLINE void for_each_run(const Scaling& scaling, int64_t depth, int64_t column,
                                 int64_t width, Function function) {
  const Range rows{scaling.first_row, scaling.first_row + depth};
  PanelFactors scales(scaling.scales, 1, scaling.first_column + column, width, rows);
  PanelFactors zero_points(scaling.zero_points, 0, scaling.first_column + column, width, rows);
  for (int64_t k = 0, end = scaling.run - rows.begin % scaling.run; k < depth;
       k = end, end += scaling.run) {
    const int64_t row = rows.begin + k;
    function(Range{k, std::min(end, depth)}, scales.at(row), zero_points.at(row));
  }
}

inline const uint8_t* panel_at(const Weights& b, int64_t column) {
  return static_cast<const uint8_t*>(b.view.data) +
         code_bytes(b.type, column / kPanel * b.panel_stride);
}

}  // namespace primlib
