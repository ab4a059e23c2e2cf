// The registers of the main tile on integers: how they gather sums, and what becomes of those.
// contraction_of_integers.cpp alone instantiates it.
#pragma once

#include <algorithm>

#include "base/thread_pool.h"
#include "simd/quads.h"
#include "simd/requantise.h"
#include "simd/small_weights.h"
#include "tiles/integers/contraction_of_integers.h"
#include "tiles/integers/integer_lanes.h"

namespace primlib {

// What the weights of a job are, of `Bytes`, `OtherBytes` and `SmallBytes`. The last kind are
// `Bytes` that meet s8 levels.
enum class WeightKind { plain, other, small, on_signed };

// A job, and all else that its tiles share. A shallow tile takes as long to find its way as to
// multiply, so each of its questions has its answer here.
struct IntegerPass {
  Contraction job;
  std::span<const Term> terms;
  Requantisation how;
  const int32_t* first_sums = nullptr;  // For each column; or null, for zeros.
  WeightKind kind;
  bool rescales;       // Whether the factor or the zero point changes anything.
  bool folds = false;  // See `OneColumn`.
  int span;            // Of a group, or 0.
  Prefetcher prefetcher;

  IntegerPass(const Contraction& job, std::span<const Term> terms, const Requantisation& how,
              WeightKind kind, int span)
      : job(job),
        terms(job.depth ? terms : terms.first(0)),
        how(how),
        kind(kind),
        rescales(how.factor != 1 || how.zero_point != 0),
        span(span),
        prefetcher(job.upcoming,
                   divide_up(job.rows, kTileRows) * ((job.columns + kLanes - 1) / kPanel),
                   job.depth * terms.size() / (kind == WeightKind::small ? 2 : 1)) {
    if (job.b.panel_stride == 0) this->job.b.panel_stride = kPanel;
    if (!how.corrections.empty() && !how.corrections[0].rows) {
      first_sums = how.corrections[0].columns;
      this->how.corrections = how.corrections.subspan(1);
    }
  }
};

// Each instruction set has a use for one of these at most.
using OtherBytes = std::conditional_t<kMayRaiseBytes, RaisedBytes, LoadedBytes>;

// Panels come from memory fastest with this much on its way (Zen 5).
constexpr size_t kPanelBytesAhead = 8 << 10;

// kRows x kVectors vectors of sums, for `columns` that end in the last vector; in groups, in any.
// Where there are fewer rows, the last one stands in for the others.
template <int kRows, int kVectors, bool kInGroups>
struct IntegerTile {
  Range rows;
  int64_t column;
  int columns;
  bool is_dense;  // Whether its rows follow one another in c.
  const int64_t *a_rows, *c_rows;
  Vec sums[kRows][kVectors] = {};

  template <class Function>
  PRIMLIB_INLINE void for_each_sum(Function function) {
    spelled_out<kRows * kVectors>([&](int each) {
      const int i = each / kVectors, v = each % kVectors;
      function(sums[i][v], i, v);
    });
  }

  // `levels_at(place, step)` gives what a row multiplies. Its place moves on by `a_step`.
  template <class T, class LevelsAt>
  PRIMLIB_INLINE void add_terms(IntegerPass& pass, int64_t a_offset, int64_t a_step,
                                int64_t b_offset, LevelsAt levels_at) {
    constexpr bool kFetches = kVectors == kPanelVectors;
    constexpr int kSteps = std::is_same_v<T, SmallBytes> ? 2 : 1;  // In a turn.
    using Levels = std::conditional_t<kSteps == 2, uint16_t, uint32_t>;
    const Contraction& job = pass.job;
    const Levels* first_a = static_cast<const Levels*>(job.a.data) + a_offset;
    const T* first_b = static_cast<const T*>(job.b.view.data) + b_offset;
    const int64_t b_step = job.b.view.row_stride;
    int64_t offsets[kRows];
    spelled_out<kRows>([&](int i) { offsets[i] = a_rows[i]; });
    Prefetcher::Piece upcoming = kFetches ? pass.prefetcher.next_piece() : Prefetcher::Piece{};
    for (const Term& term : pass.terms) {
      const Levels* a = first_a + term.a;
      const T* b = first_b + term.b;
      Ints step{};
      int64_t left = job.depth;
      do {
        asm("" : "+r"(b));  // Or GCC advances a second pointer for the prefetches.
        Vec weights[kVectors];
        if constexpr (kSteps == 1) {
          spelled_out<kVectors>([&](int v) { weights[v] = load(b + v * kLanes); });
        } else {
          static constexpr T kZeros[kPanel] = {};
          const T* second = __builtin_expect(left > 1, true) ? b + b_step : kZeros;
          asm("" : "+r"(second));  // Or GCC loads before the branch, and broadcasts after it.
          load_two_steps(b, second, weights);
        }
        spelled_out<kRows>([&](int i) {
          spelled_out<kVectors>([&](int v) {
            // Or GCC prepares a pointer for each row and term, and copies levels that are used up.
            if ((i == 0 && v == 0) || kSteps == 2) asm("" : "+r"(a));
            const Vec levels = levels_at(reinterpret_cast<const float*>(a + offsets[i]), step);
            sums[i][v] = add_dots<T>(levels, weights[v], sums[i][v]);
          });
        });
        if constexpr (kFetches) {
          upcoming.fetch();
          for (size_t j = 0; j < kPanel; j += kLineBytes / sizeof(T)) {
            __builtin_prefetch(b + kPanelBytesAhead / sizeof(T) + j);
          }
        }
        a += kSteps * a_step;
        b += kSteps * b_step;
        step += 1;
      } while (kSteps == 1 ? --left : (left -= kSteps) > 0);
    }
  }

  PRIMLIB_INLINE void multiply(IntegerPass& pass, int64_t a_offset, int64_t b_offset) {
    if (pass.first_sums) by_columns(pass.first_sums, [](Vec, int, Vec first) { return first; });
    if constexpr (kVectors == 1 && kHasOneColumn) {
      const Contraction& job = pass.job;
      OneColumn<kRows> one{job,
                           pass.terms,
                           static_cast<const float*>(job.a.data) + a_offset,
                           static_cast<const Bytes*>(job.b.view.data) + b_offset,
                           a_rows,
                           sums};
      if (pass.kind == WeightKind::on_signed) return one.template add_from<true>(0);
      if constexpr (kRows > kRowsAtOnce) {
        return one.add_from(0);
      } else if (pass.folds) {
        return one.fold(columns);
      }
    }
    const auto to_all = [](const float* place, Ints) { return splat_bits(place); };
    const int64_t a_step = pass.job.a.column_stride;
    using Small = std::conditional_t<kGainsBySmallWeights, SmallBytes, Bytes>;
    if (kGainsBySmallWeights && pass.kind == WeightKind::small) {
      const auto swap = [&] {
        if constexpr (kVectors == 2) {
          spelled_out<kRows>([&](int i) { swap_middles(sums[i][0], sums[i][1]); });
        }
      };
      if (pass.first_sums) swap();
      add_terms<Small>(pass, a_offset, 1, b_offset, to_all);
      swap();
    } else if (pass.kind == WeightKind::other) {
      add_terms<OtherBytes>(pass, a_offset, a_step, b_offset, to_all);
    } else {
      add_terms<Bytes>(pass, a_offset, a_step, b_offset, to_all);
    }
  }

  // One vector holds a row's levels for the whole tile, and each lane picks those of its group.
  PRIMLIB_INLINE void multiply(IntegerPass& pass, int64_t a_offset, int64_t b_offset,
                               const GroupLanes<kVectors>& group_lanes) {
    constexpr int kSteps = kVectors * kLanes / kStepDepth;
    const auto add = [&](auto pick) {
      add_terms<Bytes>(pass, a_offset + size_t(column) / kStepDepth, 0, b_offset,
                       [&](const float* place, Ints step) {
                         return pick(place, group_lanes.first_steps + step);
                       });
    };
    if (columns == kVectors * kLanes) {
      add([](const float* place, Ints steps) {
        const Vec levels = load_steps<kSteps>(place);
        return kSteps == 4 ? look_up_in_quads(levels, steps) : look_up(levels, steps);
      });
    } else {
      add([count = columns / kStepDepth](const float* place, Ints steps) {
        return look_up(load_first(place, count), steps);
      });
    }
    spelled_out<kRows>([&](int i) { group_lanes.sort(sums[i]); });
    if (!pass.first_sums) return;
    by_columns(pass.first_sums, [](Vec sum, int, Vec first) { return add_bits(sum, first); });
  }

  PRIMLIB_INLINE int64_t row(int i) const {
    const bool exists = (kVectors == kPanelVectors && !kInGroups) || rows.begin + i < rows.end;
    return exists ? rows.begin + i : rows.end - 1;
  }

  static constexpr bool may_be_ragged(int v) { return kInGroups || v == kVectors - 1; }

  PRIMLIB_INLINE int lanes(int v) const {
    const int left = columns - v * kLanes;
    return !kInGroups ? left : left < 0 ? 0 : left < kLanes ? left : kLanes;
  }

  // Vector v of the tile's columns, from 32-bit values that start at the first of them.
  PRIMLIB_INLINE Vec read(const void* first, int v) const {
    const float* from = static_cast<const float*>(first) + v * kLanes;
    return may_be_ragged(v) ? load_up_to(from, lanes(v)) : load(from);
  }

  // sum = combine(sum, its row's number, the value of its column).
  template <class T, class Combine>
  PRIMLIB_INLINE void by_columns(const T* values, Combine combine) {
    spelled_out<kVectors>([&](int v) {
      const Vec value = read(values + column, v);
      spelled_out<kRows>([&](int i) { sums[i][v] = combine(sums[i][v], i, value); });
    });
  }

  template <class Add>
  PRIMLIB_INLINE void add_old(const Requantisation& how, const float* c, Add add) {
    const float* values = static_cast<const float*>(how.old_c.data);
    spelled_out<kRows>([&](int i) {
      const float* from = !values        ? c + c_rows[i]
                          : how.old_rows ? values + how.old_rows[row(i)] + column
                                         : values + row(i) * how.old_c.row_stride + column;
      spelled_out<kVectors>([&](int v) { sums[i][v] = add(sums[i][v], read(from, v)); });
    });
  }

  PRIMLIB_INLINE void correct(const Correction& correction) {
    if (!correction.columns) {
      return for_each_sum(
          [&](Vec& sum, int i, int) { sum = Vec(Bits(sum) + uint32_t(correction.rows[row(i)])); });
    }
    by_columns(correction.columns, [&](Vec sum, int i, Vec factor) {
      return Vec(Bits(sum) + Bits(factor) * uint32_t(correction.rows[row(i)]));
    });
  }

  PRIMLIB_INLINE void dequantise(const Contraction& job, const Requantisation& how,
                                 const float* c) {
    for_each_sum([](Vec& sum, int, int) { sum = to_floats(Ints(sum)); });
    if (how.column_scales) {
      by_columns(how.column_scales,
                 [](Vec sum, int, Vec scales) { return rounded_product(sum, scales); });
    }
    if (how.row_scales) {
      for_each_sum(
          [&](Vec& sum, int i, int) { sum = rounded_product(sum, splat(how.row_scales[row(i)])); });
    }
    if (how.adds_c) add_old(how, c, [](Vec sum, Vec old) { return sum + old; });
    if (job.bias) by_columns(job.bias, [](Vec sum, int, Vec bias) { return sum + bias; });
    if (job.rectifies) for_each_sum([](Vec& sum, int, int) { sum = max(Vec{}, sum); });
  }

  PRIMLIB_INLINE void store_words(float* c) {
    if constexpr (kVectors == 2 && !kInGroups && kLanes < 16) {
      // Without masks, the last vector ends with the row, and the first covers its spare lanes.
      if (columns < 2 * kLanes) {
        const Ints turn = (lane_indices() + columns) & (kLanes - 1);
        return spelled_out<kRows>([&](int i) {
          float* to = c + c_rows[i];
          store(to + columns - kLanes, look_up(sums[i][1], turn));
          store(to, sums[i][0]);
        });
      }
    }
    spelled_out<kRows>([&](int i) {
      float* to = c + c_rows[i];
      spelled_out<kVectors>([&](int v) {
        may_be_ragged(v) ? store_up_to(to + v * kLanes, sums[i][v], lanes(v))
                         : store(to + v * kLanes, sums[i][v]);
      });
    });
  }

  // Four vectors are narrowed together, from as many rows as that takes.
  template <class T>
  PRIMLIB_INLINE void store_bytes(T* c) {
    constexpr int kWidth = kVectors > 2 ? 4 : kVectors, kTogether = 4 / kWidth;
    const auto for_each_four = [&](auto store_rows) {
      spelled_out<divide_up(kRows, kTogether)>([&](int part) {
        const int first = part * kTogether, height = std::min(kTogether, kRows - first);
        const auto at = [&](int i) {
          return sums[(first + i / kWidth) % kRows][i % kWidth % kVectors];
        };
        store_rows(saturated<T>({at(0), at(1), at(2), at(3)}), first, height);
      });
    };
    asm("" : "+r"(c));  // Or GCC adds the origin to each row.
    if (kTogether > 1 && kRows % kTogether == 0 && is_dense) {
      c += c_rows[0];
      return for_each_four(
          [&](Bits bytes, int first, int) { store_as(c + first * kVectors * kLanes, bytes); });
    }
    for_each_four([&](Bits bytes, int first, int height) {
      store_byte_rows<kWidth>(bytes, height, columns, [&](int i) { return c + c_rows[first + i]; });
    });
  }

  // For results of 32 bits, from the first column on.
  PRIMLIB_INLINE void prefetch(const float* c) const {
    spelled_out<kRows>([&](int i) {
      for (int j = 0; j < kVectors * kLanes; j += kLineBytes / sizeof(float)) {
        __builtin_prefetch(c + c_rows[i] + j, 1);
      }
    });
  }

  // The first column lies `origin` elements from the job's c, beside what `c_rows` says.
  PRIMLIB_INLINE void finish(const IntegerPass& pass, int64_t origin) {
    const Requantisation& how = pass.how;
    float* c = pass.job.c + origin;
    if (pass.job.accumulate) {
      add_old(how, c, [](Vec sum, Vec old) { return add_bits(sum, old); });
    }
    for (const Correction& correction : how.corrections) correct(correction);
    if (how.c_type != DataType::s32) dequantise(pass.job, how, c);
    if (how.c_type != DataType::s8 && how.c_type != DataType::u8) return store_words(c);
    if (pass.rescales) {
      const Vec factor = splat(how.factor), zero_point = splat(how.zero_point);
      for_each_sum([&](Vec& sum, int, int) { sum = rounded_product(sum, factor) + zero_point; });
    }
    how.c_type == DataType::s8 ? store_bytes(reinterpret_cast<int8_t*>(pass.job.c) + origin)
                               : store_bytes(reinterpret_cast<uint8_t*>(pass.job.c) + origin);
  }
};

}  // namespace primlib
