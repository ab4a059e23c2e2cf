// The loads and stores of a pooling. Types are chosen at run time, once for all the rows of a band.
#pragma once

#include "simd/partial.h"
#include "tiles/outlet.h"
#include "tiles/pooling/window_operators.h"
#include "tiles/pooling/window_sweep.h"

namespace primlib::window {

// Calls `visit(i, cell)` on the whole vectors at each `at + offset_of(i)`.
template <class T>
struct Reader {
  static constexpr bool kIsCareful = false;

  template <class Op, int kCount, class OffsetOf, class Visit>
  static PRIMLIB_INLINE void each(const Tensors& tensors, int64_t at, OffsetOf offset_of,
                                  Visit visit) {
    const T* const values = as_one_base(reinterpret_cast<const T*>(tensors.from) + at);
    const auto with = [&](auto number_at) __attribute__((always_inline)) {
      unrolled<kCount>(
          [&](int i) { visit(i, Cell{load(values + offset_of(i)), number_at(offset_of(i))}); });
    };
    if constexpr (!Op::kReadsNumbers) {
      with([](int64_t) { return Ints{}; });
    } else if (tensors.number_type == DataType::u8) [[likely]] {
      const auto* bytes = as_one_base(reinterpret_cast<const uint8_t*>(tensors.from_numbers) + at);
      with([=](int64_t offset) { return widen(bytes + offset); });
    } else {
      const auto* words = as_one_base(reinterpret_cast<const int32_t*>(tensors.from_numbers) + at);
      with([=](int64_t offset) { return load_as<Ints>(words + offset); });
    }
  }
};

// The same for any type, at the very end of the tensors and for maxima that meet a NaN.
struct CarefulReader {
  static constexpr bool kIsCareful = true;

  template <class Op, int kCount, class OffsetOf, class Visit>
  static PRIMLIB_INLINE void each(const Tensors& tensors, int64_t at, OffsetOf offset_of,
                                  Visit visit) {
    Cell cells[kCount];
#pragma GCC unroll 1
    for (int i = 0; i < kCount; ++i) read(tensors, at + offset_of(i), Op::kReadsNumbers, cells[i]);
    unrolled<kCount>([&](int i) {
      visit(i, Cell{cells[i].value, Op::kReadsNumbers ? cells[i].number : Ints{}});
    });
  }

  [[gnu::noinline]] static void read(const Tensors& tensors, int64_t at, bool reads_numbers,
                                     Cell& cell) {
    const int lanes = std::clamp<int64_t>(tensors.readable - at, 0, kLanes);
    const auto some = [&](const char* tensor, DataType type) {
      return with_type(type, [&]<class T>(T) {
        return load_lanes(reinterpret_cast<const T*>(tensor) + (lanes ? at : 0), lanes);
      });
    };
    cell.value = some(tensors.from, tensors.from_type);
    if (!reads_numbers) return;
    cell.number = __builtin_convertvector(some(tensors.from_numbers, tensors.number_type), Ints);
  }
};

// A maximum writes the type that it reads, and so do integers. A sum from 16 bits may also write
// f32.
template <class Op, class T, class Function>
PRIMLIB_INLINE void with_written_type(Reader<T>, DataType type, Function function) {
  if constexpr (std::is_same_v<T, float>) {
    Op::kSelects ? function(float{}) : with_float_type(type, function);
  } else if constexpr (Op::kSelects || std::is_integral_v<T>) {
    function(T{});
  } else {
    type == DataType::f32 ? function(float{}) : function(T{});
  }
}

template <class Op, class Function>
PRIMLIB_INLINE void with_written_type(CarefulReader, DataType type, Function function) {
  constexpr bool kTakesBytes = std::is_same_v<Op, Sum> || std::is_same_v<Op, Max>;
  if (kTakesBytes && type == DataType::s8) return function(int8_t{});
  if (kTakesBytes && type == DataType::u8) return function(uint8_t{});
  with_float_type(type, function);
}

template <class Op, class T>
PRIMLIB_INLINE void put_values(T* to, Vec v, int count) {
  if constexpr (std::is_same_v<T, float>) {
    store_first(to, v, count);
  } else {
    T values[kLanes];
    if constexpr (Op::kSelects && std::is_same_v<T, BFloat16>) {  // It needs no rounding.
      narrow(reinterpret_cast<uint16_t*>(values), Ints(Bits(v) >> 16));
    } else {
      store_normal(values, v);
    }
    store_some(to, values, count);
  }
}

// Writes `lanes` values to each row of a band, the last row first, so that a repeated row is right.
template <class Op, class Read, int kRows>
PRIMLIB_INLINE void write(const Tensors& tensors, const Band& band, int64_t at, int lanes,
                          Cell (&cells)[kRows]) {
  if (tensors.channels) [[unlikely]] {
    const int32_t last = tensors.block - 1;
    const Ints is_real = ((lane_indices() + int32_t(at & last)) & last) < tensors.channels;
    unrolled<kRows>(
        [&](int i) { cells[i] = {is_real ? cells[i].value : Vec{}, is_real & cells[i].number}; });
  }
  const auto each = [&]<class T>(T* tensor, auto put) __attribute__((always_inline)) {
    T* const to = as_one_base(tensor + at);
    const auto rows = [&](int count) __attribute__((always_inline)) {
      unrolled<kRows>([&](int back) {
        put(to + band.written[kRows - 1 - back], cells[kRows - 1 - back], count);
      });
    };
    !kHasMasks&& lanes == kLanes ? rows(kLanes) : rows(lanes);
  };
  with_written_type<Op>(Read{}, tensors.to_type, [&]<class T>(T) __attribute__((always_inline)) {
    each(reinterpret_cast<T*>(tensors.to),
         [](T* to, Cell cell, int count) { put_values<Op>(to, cell.value, count); });
  });
  if constexpr (Op::kWritesNumbers) {
    if (tensors.number_type == DataType::u8) {
      each(reinterpret_cast<uint8_t*>(tensors.to_numbers), [](uint8_t* to, Cell cell, int count) {
        uint8_t bytes[kLanes];
        narrow(bytes, cell.number);
        store_some(to, bytes, count);
      });
    } else {
      each(reinterpret_cast<float*>(tensors.to_numbers),
           [](float* to, Cell cell, int count) { store_first(to, Vec(cell.number), count); });
    }
  }
}

}  // namespace primlib::window
