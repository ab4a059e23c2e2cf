#include "tiles/contraction_of_integers.h"

#include "tiles/contraction_tile.h"

namespace primlib {
namespace {

// The ending of a tile whose sums are s32.
struct Requantise {
  Requantisation how;

  int64_t c_bytes() const {
    return how.c_type == DataType::s8 || how.c_type == DataType::u8 ? 1 : 4;
  }

  template <class Tile>
  PRIMLIB_INLINE void operator()(Tile& tile, const Contraction& job, bool accumulate,
                                 int64_t first_row, int64_t column) const {
    if (accumulate) {
      tile.for_each_sum(
          [&](Vec& sum, float* to, int v) { sum = Vec(Bits(sum) + Bits(tile.read(to, v))); });
    }
    for (const Correction& correction : how.corrections) {
      correct(tile, correction, first_row, column);
    }
    if (how.c_type != DataType::s32) {
      dequantise(tile, first_row, column);
      tile.finish(how.adds_c, job.bias ? job.bias + column : nullptr, job.rectifies);
      if (c_bytes() == 1) return store_bytes(tile);
    } else if (job.rectifies) {
      tile.for_each_sum([](Vec& sum, float*, int) { sum = Vec(Ints(sum) > 0 ? Ints(sum) : 0); });
    }
    tile.store_sums();
  }

  template <class Tile>
  PRIMLIB_INLINE static void correct(Tile& tile, const Correction& correction, int64_t first_row,
                                     int64_t column) {
    const float* columns = reinterpret_cast<const float*>(correction.columns) + column;
    const auto add = [&](auto factor_of_row) __attribute__((always_inline)) {
      unrolled<Tile::kWidth>([&](int v) {
        const Bits values = Bits(tile.read(columns + v * kLanes, v));
        unrolled<Tile::kHeight>([&](int row) {
          tile.sums[row][v] = Vec(Bits(tile.sums[row][v]) + values * factor_of_row(row));
        });
      });
    };
    if (!correction.rows) return add([](int) { return 1u; });
    add([&](int row) { return uint32_t(correction.rows[first_row + row]); });
  }

  template <class Tile>
  PRIMLIB_INLINE void dequantise(Tile& tile, int64_t first_row, int64_t column) const {
    tile.for_each_sum([](Vec& sum, float*, int) { sum = to_floats(Ints(sum)); });
    if (how.column_scales) {
      unrolled<Tile::kWidth>([&](int v) {
        const Vec scales = tile.read(how.column_scales + column + v * kLanes, v);
        unrolled<Tile::kHeight>(
            [&](int row) { tile.sums[row][v] = rounded_product(tile.sums[row][v], scales); });
      });
    }
    if (how.row_scales) {
      unrolled<Tile::kHeight>([&](int row) {
        const Vec scale = splat(how.row_scales[first_row + row]);
        for (Vec& sum : tile.sums[row]) sum = rounded_product(sum, scale);
      });
    }
  }

  template <class Tile>
  PRIMLIB_INLINE void store_bytes(Tile& tile) const {
    const Vec factor = splat(how.factor), zero_point = splat(how.zero_point);
    const bool is_signed = how.c_type == DataType::s8;
    tile.for_each_sum(
        [&](Vec& sum, float*, int) { sum = rounded_product(sum, factor) + zero_point; });
#pragma GCC unroll 8
    for (int row = 0; row < Tile::kHeight; ++row) {
#pragma GCC unroll 2
      for (int v = 0; v < Tile::kWidth; v += 4) {
        const auto at = [&](int i) { return tile.sums[row][std::min(v + i, Tile::kWidth - 1)]; };
        store_first_bytes(reinterpret_cast<char*>(tile.c) + tile.c_rows[row] + v * kLanes,
                          {at(0), at(1), at(2), at(3)},
                          std::min(tile.columns() - v * kLanes, 4 * kLanes), is_signed);
      }
    }
  }
};

}  // namespace

void contract_integers(const Contraction& job, std::span<const Term> terms,
                       const Requantisation& requantisation, bool raises) {
  if constexpr (kMayRaiseBytes) {
    if (raises) return contract_as<RaisedBytes>(job, terms, Requantise{requantisation});
  }
  contract_as<Bytes>(job, terms, Requantise{requantisation});
}

void contract_integers(const Contraction& job, const Requantisation& requantisation, bool raises) {
  contract_integers(job, kItself, requantisation, raises);
}

}  // namespace primlib
