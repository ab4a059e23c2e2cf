#include "tiles/compressed.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/thread_pool.h"
#include "simd/codes.h"

namespace primlib {
namespace {

// With four rows the multipliers are the limit, and registers are left for decoding.
constexpr int kStripRows = 4;
constexpr int kSumsInFlight = 8;
// How far ahead codes are fetched: 4 KB leaves a fifth of memory's rate unused (Zen 5).
constexpr int64_t kCodeBytesAhead = 16 << 10;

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
      ahead_ += ahead_step_;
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

    // What is fetched meanwhile: the next groups, or else as large a part of the next panel's.
    const int64_t next_panel = first + kPanel / all_.columns;
    const bool is_by_columns = all_.column_stride > 1;
    const View next = is_by_columns ? whole.from(all_.type, group_ * kPanel, next_panel)
                      : group_ + count < all_.count ? whole.from(all_.type, group_ + count, first)
                                                    : whole.from(all_.type, 0, next_panel);
    ahead_ = static_cast<const char*>(next.data);
    ahead_step_ = (is_by_columns ? kPanel : all_.row_stride) * size_of(all_.type);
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
  const char* ahead_ = nullptr;
  int64_t ahead_step_ = 0;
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

const uint8_t* panel_at(const Weights& b, int64_t column) {
  return static_cast<const uint8_t*>(b.view.data) +
         code_bytes(b.type, column / kPanel * b.panel_stride);
}

// totals += scales * (a * (codes - zero points)) over one run. The zero point is taken from each
// code, and not from the sum, where it would cancel and break the error bound.
template <class T, bool kSubtracts, int kRows>
PRIMLIB_INLINE void add_run(const float* a, int64_t a_stride, const uint8_t* codes, int64_t depth,
                            const PanelRow& scales, const PanelRow& zero_points, PanelRow* totals) {
  constexpr int kChains = std::max(1, kSumsInFlight / (kRows * kPanelVectors));
  PanelRow sums[kChains][kRows] = {};
  for (int64_t first = 0; first < depth; first += kSlabRows, codes += kSlabBytes<T>) {
    const Slab<T> slab(codes);
    const float* rows[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      rows[row] = a + row * a_stride + first;
      asm("" : "+r"(rows[row]));  // Or GCC keeps an offset for each value, and spills them.
    }
#pragma GCC unroll 8
    for (int k = 0; k < kSlabRows; ++k) {
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        Vec value = slab.at(k, v);
        if constexpr (kSubtracts) value -= zero_points[v];
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          Vec& sum = sums[k % kChains][row][v];
          sum = fma(splat(rows[row][k]), value, sum);
        }
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    const int row = i / kPanelVectors, v = i % kPanelVectors;
    Vec sum = sums[0][row][v];
#pragma GCC unroll 4
    for (int chain = 1; chain < kChains; ++chain) sum += sums[chain][row][v];
    totals[row][v] = fma(sum, scales[v], totals[row][v]);
  }
}

// The strips take turns on each run, which stays in the first-level cache meanwhile.
template <class T, bool kSubtracts>
__attribute__((noinline)) void sum_panel(const Contraction& job, int64_t column, int64_t width,
                                         PanelRow* totals) {
  const uint8_t* panel = panel_at(job.b, column);
  const int64_t rows = job.rows, stride = job.a.row_stride;
  const auto each_strip = [&](Range run, const PanelRow& scales,
                              const PanelRow& zero_points) __attribute__((always_inline)) {
    const uint8_t* codes = panel + run.begin / kSlabRows * kSlabBytes<T>;
    for (int64_t row = 0, height; row < rows; row += height) {
      // The last two strips share their rows, since a low one does little for each code.
      const int64_t left = rows - row;
      height = left <= kStripRows ? left : left < 2 * kStripRows - 1 ? kStripRows - 1 : kStripRows;
      const float* a = static_cast<const float*>(job.a.data) + row * stride + run.begin;
      const auto add = [&]<int kRows>() __attribute__((always_inline)) {
        if (height != kRows) return;
        add_run<T, kSubtracts, kRows>(a, stride, codes, run.size(), scales, zero_points,
                                      totals + row);
      };
      add.template operator()<1>();
      add.template operator()<2>();
      add.template operator()<3>();
      add.template operator()<4>();
    }
  };
  for_each_run(*job.b.scaling, job.depth, column, width, each_strip);
}

template <class T>
void expand_panel(const Weights& b, int64_t depth, int64_t column, int64_t width, float* to) {
  const uint8_t* panel = panel_at(b, column);
  const auto expand = [&](Range run, const PanelRow& scales, const PanelRow& zero_points) {
    for (int64_t first = run.begin / kSlabRows * kSlabRows; first < run.end; first += kSlabRows) {
      const Slab<T> slab(panel + first / kSlabRows * kSlabBytes<T>);
#pragma GCC unroll 8
      for (int k = 0; k < kSlabRows; ++k) {
        if (first + k < run.begin || first + k >= run.end) continue;
        unrolled<kPanelVectors>([&](int v) {
          const Vec value = (slab.at(k, v) - zero_points[v]) * scales[v];
          store(to + (first + k) * kPanel + v * kLanes, value);
        });
      }
    }
  };
  for_each_run(*b.scaling, depth, column, width, expand);
}

}  // namespace

Grouped::Grouped(const Plan& plan) {
  if (plan.is_none()) return;
  type = data_type(plan["dtype"]);
  row_stride = plan["row_stride"].integer();
  column_stride = plan["column_stride"].integer();
  rows = plan["rows"].integer();
  columns = plan["columns"].integer();
  count = plan["groups"].integer();
}

Scaling::Scaling(const Plan& plan)
    : scales(plan["scales"]), zero_points(plan["zero_points"]), run(plan["run"].integer()) {}

void expand_codes(const Weights& b, int64_t depth, int64_t columns, float* to) {
  with_codes(b, [&]<class T>(T, auto) {
    for (int64_t column = 0; column < columns; column += kPanel) {
      const int64_t width = std::min<int64_t>(kPanel, columns - column);
      expand_panel<T>(b, depth, column, width, to + column * depth);
    }
  });
}

void contract_codes(const Contraction& job) {
  for (int64_t column = 0; column < job.columns; column += kPanel) {
    const int64_t width = std::min<int64_t>(kPanel, job.columns - column);
    PanelRow totals[kMostRowsOnCodes];
    std::fill_n(&totals[0][0], job.rows * kPanelVectors, Vec{});
    with_codes(job.b, [&]<class T>(T, auto subtracts) {
      sum_panel<T, subtracts()>(job, column, width, totals);
    });
    for (int64_t row = 0; row < job.rows; ++row) {
      float* c = job.c + row * job.c_row_stride + column;
      for (int j = 0; j < width; j += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, width - j);
        const Vec sum = totals[row][j / kLanes];
        store_first(c + j, job.accumulate ? sum + load_first(c + j, lanes) : sum, lanes);
      }
    }
  }
}

}  // namespace primlib
