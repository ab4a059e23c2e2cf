#include "tiles/winograd/winograd_filters.h"

#include <algorithm>
#include <cstdlib>

#include "tiles/winograd/winograd_tiles.h"

namespace primlib::winograd {
namespace {

constexpr int kAllTaps = kTaps * kTaps;

// From rows of [column][tap], as backward-data finds plain weights. A call of `to_f32` for each
// would take twice as long.
void transpose_taps(const float* from, int64_t count, int64_t stride, float* copy) {
  for (; count > 0; --count, from += stride, copy += kFilterRow) {
    Vec square[kLanes];
    unrolled<kLanes>([&](int i) { square[i] = load_first(from + i * kAllTaps, kAllTaps); });
    transpose(square);
    unrolled<std::min(kAllTaps, kLanes)>([&](int tap) { store(copy + tap * kStrip, square[tap]); });
  }
}

}  // namespace

Filters::Axis::Axis(const Plan& plan)
    : block(plan["block"].integer()),
      block_stride(plan["block_stride"].integer()),
      stride(plan["stride"].integer()) {}

Filters::Filters(const Plan& plan)
    : type_(data_type(plan["dtype"])),
      offset_(plan["offset"].integer()),
      group_stride_(plan["group_stride"].integer()),
      tap_row_stride_(plan["tap_row_stride"].integer()),
      tap_stride_(plan["tap_stride"].integer()),
      rows_(plan["rows"]),
      columns_(plan["columns"]),
      taps_{range_from(plan["tap_rows"]), range_from(plan["tap_columns"])},
      is_flipped_(plan["is_flipped"].flag()) {}

Filters Filters::bound(void* buffer, int64_t group) const {
  Filters filters = *this;
  filters.data_ = advance(buffer, type_, offset_ + group * group_stride_);
  return filters;
}

// Covers a piece with strided matrices, each as contiguous as may be. Calls
// `function(view, height, width, offset in the copy, row stride in the copy)`.
template <class Function>
void Filters::for_each_matrix(Range rows, Range columns, Function function) const {
  const bool taps_follow = taps_.is_whole() && tap_row_stride_ == kTaps * tap_stride_;
  for (int64_t row = rows.begin, height; row < rows.end; row += height) {
    height = rows_.even_until(row, rows.end) - row;
    for (int64_t column = columns.begin, width; column < columns.end; column += width) {
      width = columns_.even_until(column, columns.end) - column;
      const int64_t corner = (row - rows.begin) * kFilterRow + column - columns.begin;
      const auto matrix = [&](int64_t offset, int64_t row_stride) {
        return View{advance(at(row, column), type_, offset), row_stride, columns_.stride};
      };
      if (taps_follow && rows_.stride == kAllTaps * tap_stride_) {
        function(matrix(0, tap_stride_), height * kAllTaps, width, corner, kStrip);
      } else if (taps_follow && tap_stride_ == 1) {
        for (int64_t i = 0; i < height; ++i) {
          function(matrix(i * rows_.stride, 1), kAllTaps, width, corner + i * kFilterRow, kStrip);
        }
      } else {
        taps_.for_each([&](int y, int x) {
          function(matrix(y * tap_row_stride_ + x * tap_stride_, rows_.stride), height, width,
                   corner + (y * kTaps + x) * kStrip, kFilterRow);
        });
      }
    }
  }
}

std::optional<FilterRows> Filters::in_place(Range rows, Range strip) const {
  strip = with_padding(strip);
  if (type_ != DataType::f32 || columns_.stride != 1 || strip.size() < kStrip ||
      rows_.even_until(rows.begin, rows.end) < rows.end ||
      columns_.even_until(strip.begin, strip.end) < strip.end) {
    return {};
  }
  float* first = static_cast<float*>(at(rows.begin, strip.begin));
  return FilterRows{{first, tap_row_stride_, tap_stride_}, rows_.stride};
}

FilterRows Filters::read(Range rows, Range strip, float* copy) const {
  FilterRows piece = in_place(rows, strip).value_or(filter_copy(copy));
  const bool has_plain_rows = type_ == DataType::f32 && taps_.is_whole() && tap_stride_ == 1 &&
                              tap_row_stride_ == kTaps && columns_.stride == kAllTaps &&
                              rows_.even_until(rows.begin, rows.end) == rows.end &&
                              columns_.even_until(strip.begin, strip.end) == strip.begin + kStrip;
  if (kLanes == kStrip && has_plain_rows) {
    transpose_taps(static_cast<float*>(at(rows.begin, strip.begin)), rows.size(), rows_.stride,
                   copy);
  } else if (piece.first.data == copy) {
    for_each_matrix(rows, with_padding(strip),
                    [&](View view, int64_t height, int64_t width, int64_t offset, int64_t stride) {
                      to_f32(type_, view, height, width, copy + offset, stride);
                    });
  }
  piece.taps = taps_;
  if (is_flipped_) {
    const Square taps = piece.first;
    piece.first = {taps.at(kTaps - 1, kTaps - 1), -taps.row_stride, -taps.pixel_stride};
  }
  return piece;
}

void Filters::write(Range rows, Range strip, const float* copy) const {
  for_each_matrix(rows, with_padding(strip),
                  [&](View view, int64_t height, int64_t width, int64_t offset, int64_t stride) {
                    from_f32(type_, copy + offset, stride, height, width, view);
                  });
}

Upcoming Filters::memory_of(Range rows, Range columns) const {
  const int64_t bytes = size_of(type_);
  const auto [lowest, highest] =
      std::minmax({taps_.rows.begin * tap_row_stride_ + taps_.columns.begin * tap_stride_,
                   (taps_.rows.end - 1) * tap_row_stride_ + (taps_.columns.end - 1) * tap_stride_});
  const int64_t taps = (highest - lowest) / std::max<int64_t>(std::abs(tap_stride_), 1) + 1;
  const void* first = advance(at(rows.begin, columns.begin), type_, lowest);
  const auto runs = [&](const Axis& inner, Range run, const Axis& outer, Range across) -> Upcoming {
    if (!inner.is_in_strips()) {
      return {first, across.size(), run.size() * taps * bytes, outer.stride * bytes};
    }
    return {first, divide_up(run.size(), kStrip), across.size() * outer.stride * bytes,
            inner.block_stride * bytes};
  };
  return columns_.stride > rows_.stride ? runs(rows_, rows, columns_, columns)
                                        : runs(columns_, columns, rows_, rows);
}

}  // namespace primlib::winograd
