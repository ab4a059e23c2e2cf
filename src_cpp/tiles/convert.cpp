#include "tiles/convert.h"

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "simd/bfloat_runs.h"
#include "simd/narrow.h"

namespace primlib {
namespace {

template <class T>
struct Tile {
  T* data;
  int64_t row_stride, column_stride;

  T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Tile transposed() const { return {data, column_stride, row_stride}; }
};

// Needs a whole vector. The last one overlaps the one before.
template <class From, class To>
PRIMLIB_INLINE void convert_run(const From* from, To* to, int64_t count) {
  const int64_t last = count - kLanes;
  const Vec tail = load(from + last);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const From* four = from + i;
    store_four(to + i,
               {load(four), load(four + kLanes), load(four + 2 * kLanes), load(four + 3 * kLanes)});
  }
  for (; i < last; i += kLanes) store(to + i, load(from + i));
  store(to + last, tail);
}

template <class From, class To>
PRIMLIB_INLINE void convert_rows(Tile<const From> from, Tile<To> to, int64_t rows,
                                 int64_t columns) {
  int64_t row = 0, done = 0;
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, BFloat16>) {
    // The quick way ends at the first zero, and pieces limit the work that is then done twice.
    constexpr int64_t kPiece = 512;
    while (row < rows) {
      const int64_t left = columns - done, count = left < 2 * kPiece ? left : kPiece;
      if (!try_round_nonzeros(from.at(row, done), to.at(row, done), count)) break;
      done = count == left ? 0 : done + count;
      row += count == left;
    }
  }
  for (; row < rows; ++row, done = 0)
    convert_run(from.at(row, done), to.at(row, done), columns - done);
}

// From contiguous columns to contiguous rows. Needs a whole square; those at the edges overlap.
template <class From, class To>
void convert_squares(Tile<const From> from, Tile<To> to, int64_t rows, int64_t columns) {
  for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
    const int64_t column = std::min(next_column, columns - kLanes);
    for (int64_t next_row = 0; next_row < rows; next_row += kLanes) {
      const int64_t row = std::min(next_row, rows - kLanes);
      Vec square[kLanes];
      const From* source = from.at(row, column);
      To* target = to.at(row, column);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i, source += from.column_stride) {
        asm("" : "+r"(source));  // Or GCC keeps all the addresses, and spills them.
        square[i] = load(source);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i, target += to.row_stride) {
        asm("" : "+r"(target));
        store(target, square[i]);
      }
    }
  }
}

// The same for f32 with a side shorter than a vector.
void convert_parts_of_squares(Tile<const float> from, Tile<float> to, int64_t rows,
                              int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int width = std::min<int64_t>(kLanes, columns - column);
    for (int64_t row = 0; row < rows; row += kLanes) {
      const int height = std::min<int64_t>(kLanes, rows - row);
      Vec square[kLanes];
      unrolled<kLanes>([&](int i) {
        square[i] = i < width ? load_first(from.at(row, column + i), height) : Vec{};
      });
      transpose(square);
      unrolled<kLanes>([&](int i) {
        if (i < height) store_first(to.at(row + i, column), square[i], width);
      });
    }
  }
}

// Gathers a row into a dense buffer, converts that, and scatters the result.
template <class From, class To>
void convert_strided(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                     int64_t count) {
  if constexpr (std::is_same_v<From, To>) {
    for (int64_t i = 0; i < count; ++i)
      store_as(to + i * to_stride, load_as<To>(from + i * from_stride));
  } else {
    constexpr int64_t kGathered = 128;
    From gathered[kGathered];
    To converted[kGathered];
    for (int64_t first = 0; first < count; first += kGathered) {
      const int64_t size = std::min(kGathered, count - first);
      if (size < kLanes) std::fill_n(gathered, kLanes, From{});
      convert_strided(from + first * from_stride, from_stride, gathered, 1, size);
      convert_run(gathered, converted, std::max<int64_t>(size, kLanes));
      convert_strided(converted, 1, to + first * to_stride, to_stride, size);
    }
  }
}

template <class From, class To>
void convert(Tile<const From> from, Tile<To> to, int64_t rows, int64_t columns) {
  if (from.row_stride == columns * from.column_stride &&
      to.row_stride == columns * to.column_stride) {
    columns *= std::exchange(rows, 1);
  }
  if constexpr (std::is_same_v<From, To>) {
    // A square takes as long as gathering a quarter of its values.
    const int64_t used = std::min<int64_t>(rows, kLanes) * std::min<int64_t>(columns, kLanes);
    if (used < kLanes * kLanes && 4 * used >= kLanes * kLanes) {
      if (from.row_stride == 1 && to.column_stride == 1)
        return convert_parts_of_squares(from, to, rows, columns);
      if (from.column_stride == 1 && to.row_stride == 1) {
        return convert_parts_of_squares(from.transposed(), to.transposed(), columns, rows);
      }
    }
  }
  // Work along whichever side is long enough for vectors and contiguous in the destination.
  if (columns < kLanes ? rows > columns
                       : to.column_stride != 1 && to.row_stride == 1 && rows >= kLanes) {
    from = from.transposed();
    to = to.transposed();
    std::swap(rows, columns);
  }
  const bool stores_vectors = to.column_stride == 1 && columns >= kLanes;
  if (stores_vectors && from.column_stride == 1) {
    convert_rows(from, to, rows, columns);
  } else if (stores_vectors && from.row_stride == 1 && rows >= kLanes) {
    convert_squares(from, to, rows, columns);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      convert_strided(from.at(row, 0), from.column_stride, to.at(row, 0), to.column_stride,
                      columns);
    }
  }
}

template <class Function>
void with_any_type(DataType type, Function function) {
  if (!is_narrow(type)) return with_type(type, function);
  if (type == DataType::f8_e4m3) return function(E4M3{});
  if (type == DataType::f8_e5m2) return function(E5M2{});
  if (type == DataType::e8m0) return function(E8M0{});
  if (type == DataType::f4_e2m1) return function(E2M1{});
  type == DataType::s4 ? function(Int4{}) : function(UInt4{});
}

}  // namespace

DataType data_type(const Plan& name) {
  static constexpr std::string_view kNames[] = {
      "f32", "bf16", "f16", "s32", "s8", "u8", "f8_e4m3", "f8_e5m2", "e8m0", "f4_e2m1", "s4", "u4"};
  if (name.text() == "bool") return DataType::u8;
  const auto found = std::ranges::find(kNames, name.text());
  if (found == std::end(kNames)) throw std::logic_error("no kernel converts " + name.text());
  return static_cast<DataType>(found - kNames);
}

void to_f32(DataType type, const View& from, int64_t rows, int64_t columns, float* to,
            int64_t to_stride) {
  with_any_type(type, [&]<class T>(T) {
    convert<T, float>({static_cast<const T*>(from.data), from.row_stride, from.column_stride},
                      {to, to_stride, 1}, rows, columns);
  });
}

void from_f32(DataType type, const float* from, int64_t from_stride, int64_t rows, int64_t columns,
              const View& to) {
  with_any_type(type, [&]<class T>(T) {
    convert<float, T>({from, from_stride, 1},
                      {static_cast<T*>(to.data), to.row_stride, to.column_stride}, rows, columns);
  });
}

}  // namespace primlib
