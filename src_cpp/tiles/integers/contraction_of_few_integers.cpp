// The two tiles of contraction_of_integers.h that read plain weights where they lie.
#include "tiles/integers/byte_lines.h"
#include "tiles/integers/contraction_of_integers.h"
#include "tiles/integers/pack_integers.h"

namespace primlib {
namespace {

using Raised = std::conditional_t<kMayRaiseBytes, RaisedBytes, Bytes>;

// By rows: this many steps of a panel stay in registers while the sums of every row pass by.
constexpr int kHeldSteps = 4;
constexpr int kHeldDepth = kHeldSteps * kStepDepth;
// How many rows of b ahead are fetched.
constexpr int kRowsAhead = 32;

template <class T, int kSteps>
PRIMLIB_INLINE void update(const Contraction& job, const float* a,
                           const Line (&lines)[kSteps][kStepDepth], float* c) {
  Vec held[kSteps][kPanelVectors];
  unrolled<kSteps * kPanelVectors>([&](int i) {
    held[i / kPanelVectors][i % kPanelVectors] =
        loaded(lines[i / kPanelVectors][i % kPanelVectors]);
  });
  for (int64_t left = job.rows; left > 0; --left, a += job.a.row_stride, c += job.c_row_stride) {
    Vec sums[kPanelVectors];
    unrolled<kPanelVectors>([&](int v) { sums[v] = load(c + v * kLanes); });
    unrolled<kSteps>([&](int step) {
      const Vec levels = splat_bits(a + step);
      unrolled<kPanelVectors>(
          [&](int v) { sums[v] = add_dots<T>(levels, held[step][v], sums[v]); });
    });
    unrolled<kPanelVectors>([&](int v) { store(c + v * kLanes, sums[v]); });
  }
}

template <class T>
__attribute__((flatten)) void by_rows(const Contraction job) {
  const uint8_t flip = shift_into<int8_t>(job.b.type) + (std::is_same_v<T, RaisedBytes> ? 128 : 0);
  const int64_t stride = job.b.view.row_stride;
  for (int64_t row = 0; row < job.rows; ++row) {
    std::fill_n(job.c + row * job.c_row_stride, divide_up(job.columns, kPanel) * kPanel, 0.0f);
  }
  for (int64_t k = 0; k < job.depth; k += kHeldDepth) {
    const float* a = static_cast<const float*>(job.a.data) + k / kStepDepth;
    const uint8_t* b = static_cast<const uint8_t*>(job.b.view.data) + k * stride;
    for (int64_t j = 0; j < job.columns; j += kPanel) {
      if (job.prefetches && j % kLineBytes == 0) {
        const uint8_t* ahead = b + kRowsAhead * stride + j;
        for (int t = 0; t < kHeldDepth; ++t, ahead += stride) __builtin_prefetch(ahead, 0, 2);
      }
      const int64_t depth = job.depth - k, columns = job.columns - j;
      if (depth < kHeldDepth) {
        for (int t = 0; t < depth; t += kStepDepth) {
          Line lines[1][kStepDepth];
          load_ragged_step(b + t * stride + j, stride, flip, depth - t, columns, lines[0]);
          update<T>(job, a + t / kStepDepth, lines, job.c + j);
        }
        continue;
      }
      Line lines[kHeldSteps][kStepDepth];
      const uint8_t* from = b + j;
      const auto load_all = [&](auto load_one) {
        unrolled<kHeldSteps>([&](int step) {
          load_one(lines[step]);
          from += kStepDepth * stride;
          asm("" : "+r"(from));  // Or GCC spends a register on each row, and spills.
        });
        update<T>(job, a, lines, job.c + j);
      };
      if (columns >= kPanel) {
        load_all([&](auto& step) { load_step(from, stride, flip, step); });
      } else {
        load_all([&](auto& step) { load_ragged_step(from, stride, flip, depth, columns, step); });
      }
    }
  }
}

// By dots: vectors run along the depth, and each element ends with a sum over lanes.
constexpr int kDotColumns = kPanelVectors;

// Lane j is the sum of the lanes of v[j].
PRIMLIB_INLINE Bits sums_of_lanes(const Vec (&v)[kDotColumns]) {
  const auto add = [](Vec a, Vec b) { return Vec(Bits(a) + Bits(b)); };
  const auto add_pairs = [&](Vec a, Vec b) { return add(even_lanes(a, b), odd_lanes(a, b)); };
  Vec sums = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[kDotColumns - 2], v[kDotColumns - 1]));
  if constexpr (kLanes > 8) sums = add(sums, swap_lanes<8>(sums));
  if constexpr (kLanes > 4) sums = add(sums, swap_lanes<4>(sums));
  return Bits(sums);
}

// A few columns from `row` on, kRows at a time and then fewer.
template <class T, int kRows>
PRIMLIB_INLINE void sweep(const Contraction& job, const uint8_t* const (&b)[kDotColumns], float* c,
                          int64_t row) {
  const int64_t whole = job.depth / kLineValues * kLineValues, rest = job.depth - whole;
  const int64_t next_strip = kDotColumns * job.b.view.column_stride;
  for (; row + kRows <= job.rows; row += kRows) {
    const float* a = static_cast<const float*>(job.a.data) + row * job.a.row_stride;
    Vec sums[kRows][kDotColumns] = {};
    const auto add = [&](auto levels_at, auto line_at) {
      Vec weights[kDotColumns];
      unrolled<kDotColumns>([&](int j) { weights[j] = loaded<T>(line_at(b[j])); });
      unrolled<kRows>([&](int i) {
        const Vec levels = levels_at(a + i * job.a.row_stride);
        unrolled<kDotColumns>(
            [&](int j) { sums[i][j] = add_dots<T>(levels, weights[j], sums[i][j]); });
      });
    };
    const bool prefetches = job.prefetches && row == 0 && job.rows > 1;
    for (int64_t k = 0; k < whole; k += kLineValues, a += kLanes) {
      for (int j = 0; prefetches && j < kDotColumns; ++j) {
        __builtin_prefetch(b[j] + k + next_strip, 0, 2);
      }
      add([](const float* from) { return load(from); },
          [&](const uint8_t* from) { return load_as<Line>(from + k); });
    }
    if (rest > 0) {
      add([&](const float* from) { return load_first(from, divide_up(rest, kStepDepth)); },
          [&](const uint8_t* from) { return load_first_bytes<Line>(from + whole, rest); });
    }
    unrolled<kRows>([&](int i) {
      const Bits totals = sums_of_lanes(sums[i]);
      std::memcpy(c + (row + i) * job.c_row_stride, &totals, kDotColumns * sizeof(int32_t));
    });
  }
  if constexpr (kRows > 1) sweep<T, kRows - 1>(job, b, c, row);
}

template <class T>
__attribute__((flatten)) void by_dots(const Contraction job) {
  for (int64_t column = 0; column < job.columns; column += kDotColumns) {
    // At the edge the last column stands in for the missing ones.
    const uint8_t* b[kDotColumns];
    for (int j = 0; j < kDotColumns; ++j) {
      b[j] = static_cast<const uint8_t*>(job.b.view.data) +
             std::min(column + j, job.columns - 1) * job.b.view.column_stride;
    }
    sweep<T, kTileRows>(job, b, job.c + column, 0);
  }
}

}  // namespace

void contract_integers_by_dots(const Contraction& job, bool raises) {
  raises ? by_dots<Raised>(job) : by_dots<Bytes>(job);
}

void contract_integers_by_rows(const Contraction& job, bool raises) {
  raises ? by_rows<Raised>(job) : by_rows<Bytes>(job);
}

}  // namespace primlib
