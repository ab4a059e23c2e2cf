#include "tiles/contraction_of_integers.h"

#include <functional>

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
    const auto add_old = [&](auto add) __attribute__((always_inline)) {
      const float* old = static_cast<const float*>(how.old_c.data);
      unrolled<Tile::kHeight>([&](int row) {
        const float* from = old ? old + (first_row + row) * how.old_c.row_stride + column
                                : tile.c + tile.c_rows[row];
        unrolled<Tile::kWidth>([&](int v) {
          tile.sums[row][v] = add(tile.sums[row][v], tile.read(from + v * kLanes, v));
        });
      });
    };
    if (accumulate) add_old([](Vec sum, Vec old) { return Vec(Bits(sum) + Bits(old)); });
    for (const Correction& correction : how.corrections) {
      correct(tile, correction, first_row, column);
    }
    if (how.c_type != DataType::s32) {
      dequantise(tile, first_row, column);
      if (how.adds_c) add_old(std::plus{});
      tile.finish(false, job.bias ? job.bias + column : nullptr, job.rectifies);
      if (c_bytes() == 1) return store_bytes(tile);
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
    constexpr int kWidth = Tile::kWidth > 2 ? 4 : Tile::kWidth, kTogether = 4 / kWidth;
#pragma GCC unroll 8
    for (int row = 0; row < Tile::kHeight; row += kTogether) {
      const int rows = std::min(kTogether, Tile::kHeight - row);
#pragma GCC unroll 2
      for (int v = 0; v < Tile::kWidth; v += 4) {
        const auto at = [&](int i) {
          return tile.sums[row + std::min(i / kWidth, rows - 1)]
                          [std::min(v + i % kWidth, Tile::kWidth - 1)];
        };
        char* first = reinterpret_cast<char*>(tile.c) + v * kLanes;
        store_byte_rows<kWidth>({at(0), at(1), at(2), at(3)}, is_signed, rows,
                                std::min(tile.columns() - v * kLanes, kWidth * kLanes),
                                [&](int i) { return first + tile.c_rows[row + i]; });
      }
    }
  }
};

// The bias and ReLU of s32 results are too rare to be worth a copy in every tile.
void finish_integers(const Contraction& job, DataType c_type) {
  if (c_type != DataType::s32 || !(job.bias || job.rectifies)) return;
  const int64_t lowest = job.rectifies ? 0 : INT32_MIN, columns = job.columns;
  const int32_t* bias = reinterpret_cast<const int32_t*>(job.bias);
  for (int64_t row = 0; row < job.rows; ++row) {
    int32_t* c =
        reinterpret_cast<int32_t*>(job.c) + (job.c_rows ? job.c_rows[row] : row * job.c_row_stride);
    for (int64_t j = 0; j < columns; ++j) {
      c[j] = std::clamp<int64_t>(int64_t{c[j]} + (bias ? bias[j] : 0), lowest, INT32_MAX);
    }
  }
}

// The steps that hold one vector of channels.
constexpr int kVectorSteps = kLanes / kStepDepth;

// Each lane of the sums takes step kStep of its own group, from a vector's steps at `a`.
template <int kSpan, int kStep = 0, class Tile>
PRIMLIB_INLINE void add_group_dots(Tile& tile, int v, const float* a,
                                   const Vec (&levels)[Tile::kHeight], const Bytes* b) {
  constexpr auto step_of = [](int lane) { return lane / kSpan * (kSpan / kStepDepth) + kStep; };
  const Vec weights = load(b + kStep * kPanel);
#pragma GCC unroll 4
  for (int row = 0; row < Tile::kHeight; ++row) {
    const Vec own = kSpan == kLanes ? splat_bits(a + tile.a_rows[row] + kStep)
                                    : shuffle(levels[row], levels[row], step_of);
    tile.sums[row][v] = add_dots<Bytes>(own, weights, tile.sums[row][v]);
  }
  if constexpr (kStep + 1 < kSpan / kStepDepth) {
    add_group_dots<kSpan, kStep + 1>(tile, v, a, levels, b);
  }
}

template <int kSpan, int kRows, int kVectors, bool kRagged>
__attribute__((noinline)) void group_tile(const Contraction& job, std::span<const Term> terms,
                                          const Requantise& ending, int64_t row, int64_t column) {
  int64_t a_rows[kRows];
  unrolled<kRows>([&](int i) { a_rows[i] = job.a_rows[row + i]; });
  char* c = reinterpret_cast<char*>(job.c) + column * ending.c_bytes();
  const int lanes = std::min<int64_t>(kLanes, job.columns - column);
  Tile<Bytes, kRows, kVectors, kRagged> tile{lanes, a_rows, job.c_rows + row,
                                             reinterpret_cast<float*>(c)};
  const float* a = static_cast<const float*>(job.a.data) + column / kStepDepth;
  const Bytes* b = static_cast<const Bytes*>(job.b.view.data) +
                   column / kPanel * job.b.panel_stride + column % kPanel;
  for (const Term& term : terms) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Vec levels[kRows];
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        const float* from = a + term.a + a_rows[i] + v * kVectorSteps;
        levels[i] = !kRagged && kVectorSteps == 4 ? load_quad_to_all(from)
                                                  : load_first(from, lanes / kStepDepth);
      }
      add_group_dots<kSpan>(tile, v, a + term.a + v * kVectorSteps, levels,
                            b + term.b + v * kLanes);
    }
  }
  ending(tile, job, job.accumulate, row, column);
}

template <int kSpan, int kRows>
void group_strip(const Contraction& job, std::span<const Term> terms, const Requantise& ending,
                 int64_t row) {
  int64_t column = 0;
  for (; column + kPanel <= job.columns; column += kPanel) {
    group_tile<kSpan, kRows, kPanelVectors, false>(job, terms, ending, row, column);
  }
  for (; column < job.columns; column += kLanes) {
    group_tile<kSpan, kRows, 1, true>(job, terms, ending, row, column);
  }
}

template <int kSpan = kLanes>
void contract_groups(const Contraction& job, std::span<const Term> terms, const Requantise& ending,
                     int span) {
  if constexpr (kSpan > kStepDepth) {
    if (span < kSpan) return contract_groups<kSpan / 2>(job, terms, ending, span);
  }
  constexpr int kRows = kRegisters < 32 ? 3 : 4;
  int64_t row = 0;
  for (; row + kRows <= job.rows; row += kRows) group_strip<kSpan, kRows>(job, terms, ending, row);
  for (; row < job.rows; ++row) group_strip<kSpan, 1>(job, terms, ending, row);
}

}  // namespace

void contract_integers_in_groups(const Contraction& job, std::span<const Term> terms,
                                 const Requantisation& requantisation, int span) {
  contract_groups(job, terms, Requantise{requantisation}, span);
  finish_integers(job, requantisation.c_type);
}

void contract_integers(const Contraction& job, std::span<const Term> terms,
                       const Requantisation& requantisation, bool raises) {
  // No instruction set has more than two kinds.
  using Other = std::conditional_t<kMayRaiseBytes, RaisedBytes, LoadedBytes>;
  const bool is_other = kMayRaiseBytes ? raises : job.b.in_pairs;
  const Requantise ending{requantisation};
  is_other ? contract_as<Other>(job, terms, ending) : contract_as<Bytes>(job, terms, ending);
  finish_integers(job, requantisation.c_type);
}

void contract_integers(const Contraction& job, const Requantisation& requantisation, bool raises) {
  contract_integers(job, kItself, requantisation, raises);
}

}  // namespace primlib
