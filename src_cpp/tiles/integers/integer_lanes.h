// How the integer tile fills its lanes where columns are few: in small groups, and in a last
// vector.
#pragma once

#include <bit>

#include "simd/lookup.h"
#include "simd/transpose.h"
#include "tiles/integers/contraction_of_integers.h"

namespace primlib {

// Sums in flight that keep two multipliers with a latency of four cycles busy. It is also as many
// rows as there are registers to address.
constexpr int kRowsAtOnce = 8;

// The sum of s32 values, which wraps around.
PRIMLIB_INLINE Vec add_bits(Vec a, Vec b) { return Vec(Bits(a) + Bits(b)); }

// As `unrolled`, but from the start: GCC unrolls nested loops too late to keep a tile in registers.
template <int kCount, class Function>
PRIMLIB_INLINE void spelled_out(Function function) {
  if constexpr (kCount > 1) spelled_out<kCount - 1>(function);
  function(kCount - 1);
}

// Exchanges the second half of one vector and the first half of the next.
PRIMLIB_INLINE void swap_middles(Vec& first, Vec& second) {
  constexpr auto low = [](int lane) { return 2 * lane < kLanes ? lane : lane + kLanes / 2; };
  constexpr auto high = [](int lane) { return decltype(low){}(lane) + kLanes / 2; };
  const Vec lows = shuffle(first, second, low);
  second = shuffle(first, second, high);
  first = lows;
}

// The same 2 or 4 steps in each so many lanes.
template <int kCount>
PRIMLIB_INLINE Vec load_to_all(const float* from) {
  typedef uint64_t Twos __attribute__((vector_size(sizeof(Vec))));
  return kCount == 2 ? Vec(Twos{} + load_as<uint64_t>(from)) : load_quad_to_all(from);
}

// The first kCount lanes. A masked load of a whole vector would cross more lines of the cache.
template <int kCount>
PRIMLIB_INLINE Vec load_steps(const float* from) {
  if constexpr (kCount == 4) return load_quad_to_all(from);  // GCC would widen it on the stack.
  using Some = typename VectorOf<float, kCount>::type;
  const Some steps = load_as<Some>(from);
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(steps, steps, (kLane < kCount ? kLane : -1)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

// The shuffles of a tile in groups, where each vector has `run` outputs of every group.
template <int kVectors>
struct GroupLanes {
  Ints first_steps;  // Of each lane's group.
  Ints zips[2][2];   // For runs and then twice those: of two vectors in turn, each half.

  explicit GroupLanes(int span) {
    const int shift = std::countr_zero(unsigned(span / kVectors));
    first_steps = (lane_indices() >> shift) * (span / kStepDepth);
    for (int i = 0; i < 4; ++i) {
      const int bits = shift + i / 2;
      const Ints place = lane_indices() + i % 2 * kLanes, run = place >> bits;
      zips[i / 2][i % 2] = (run & 1) * kLanes + (run >> 1 << bits) + (place & ((1 << bits) - 1));
    }
  }

  // Brings the outputs of a row into their order.
  PRIMLIB_INLINE void sort(Vec (&row)[kVectors]) const {
    const auto zip = [&](Vec a, Vec b, int stage, int half) {
      return look_up(a, b, zips[stage][half]);
    };
    if constexpr (kVectors > 1) {
      Vec pairs[kVectors];
      spelled_out<kVectors>([&](int v) { pairs[v] = zip(row[v & 2], row[v | 1], 0, v % 2); });
      spelled_out<kVectors>([&](int v) {
        row[v] =
            kVectors == 2 ? pairs[v] : zip(pairs[v / 2], pairs[v / 2 + kVectors / 2], 1, v % 2);
      });
    }
  }
};

// Narrower vectors are bound by their arithmetic, and not by their loads.
constexpr bool kHasOneColumn = kLanes == 16;

// Whether a last vector of `columns` gains by `OneColumn::fold`, as measured on Zen 5.
inline bool gains_by_folding(int64_t columns, int64_t depth, int64_t terms) {
  return depth >= 4 && depth * terms >= (2 * columns <= kLanes ? 12 : 32);
}

// The sums of a tile that is one vector wide, where each product would need a load of its own.
// Needs contiguous levels.
template <int kRows>
struct OneColumn {
  const Contraction& job;
  std::span<const Term> terms;
  const float* first_a;
  const Bytes* first_b;
  const int64_t* a_rows;
  Vec (&sums)[kRows][1];
  const int64_t b_step = job.b.view.row_stride;

  PRIMLIB_INLINE Vec weights_at(const Bytes* b, int64_t step) const {
    return in_register(load(b + step * b_step));
  }

  // These weights stay in registers while the rows pass by.
  template <int kSteps, bool kSigned>
  PRIMLIB_INLINE void add_steps(const Term& term, int64_t step) {
    const float* a = first_a + term.a + step;
    Vec weights[kSteps];
    spelled_out<kSteps>([&](int k) { weights[k] = weights_at(first_b + term.b, step + k); });
    const int64_t* offsets = a_rows;
    asm volatile("" : "+r"(offsets));  // Or GCC copies the table to the stack.
    spelled_out<kRows * kSteps>([&](int each) {
      const int i = each / kSteps, k = each % kSteps;
      Vec levels = splat_bits(a + offsets[i] + k);
      // Without `in_register`, GCC flips the bits of a scalar and broadcasts that.
      if constexpr (kSigned) levels = Vec(Bits(in_register(levels)) ^ 0x80808080u);
      sums[i][0] = add_dots<Bytes>(levels, weights[k], sums[i][0]);
    });
  }

  // kFold steps of the first kLanes / kFold columns; or in two parts, two steps of them all.
  template <int kFold, int kParts>
  PRIMLIB_INLINE Vec folded_weights(const Bytes* b, int part) const {
    const Vec first = weights_at(b, 0), second = weights_at(b, 1);
    if constexpr (kParts == 2) {
      constexpr auto low = [](int lane) { return lane % 2 * kLanes + lane / 4 * 4 + lane % 4 / 2; };
      constexpr auto high = [](int lane) { return decltype(low){}(lane) + 2; };
      return part ? shuffle(first, second, high) : shuffle(first, second, low);
    } else if constexpr (kFold == 2) {
      return shuffle(first, second, [](int lane) { return lane % 2 * kLanes + lane / 2; });
    } else {
      return shuffle(folded_weights<2, 1>(b, 0), folded_weights<2, 1>(b + 2 * b_step, 0),
                     [](int lane) { return lane / 2 % 2 * kLanes + lane / 4 * 2 + lane % 2; });
    }
  }

  // Sums all the steps of each term that make up whole folds, and tells how many those are.
  template <int kFold, int kParts>
  PRIMLIB_INLINE int64_t add_folded() {
    const int64_t steps = job.depth & -kFold;
    Vec parts[kRows][kParts];
    int64_t offsets[kRows];
    spelled_out<kRows>([&](int i) {
      spelled_out<kParts>([&](int v) { parts[i][v] = Vec{}; });
      offsets[i] = a_rows[i];
    });
    for (const Term& term : terms) {
      const float* a = first_a + term.a;
      const Bytes* b = first_b + term.b;
      int64_t left = steps;
      do {
        Vec weights[kParts];
        spelled_out<kParts>([&](int v) { weights[v] = folded_weights<kFold, kParts>(b, v); });
        asm("" : "+r"(a), "+r"(b), "+r"(left));  // Or GCC prepares a pointer for each row and term.
        spelled_out<kRows>([&](int i) {
          const Vec levels = load_to_all<kFold>(a + offsets[i]);
          spelled_out<kParts>(
              [&](int v) { parts[i][v] = add_dots<Bytes>(levels, weights[v], parts[i][v]); });
        });
        a += kFold;
        b += kFold * b_step;
      } while (left -= kFold);
    }
    spelled_out<kRows>([&](int i) {
      Vec sum = parts[i][0];
      if constexpr (kParts == 2) {
        sum = add_bits(even_lanes(sum, parts[i][1]), odd_lanes(sum, parts[i][1]));
      } else {
        sum = add_bits(sum, swap_lanes<1>(sum));
        if constexpr (kFold == 4) sum = add_bits(sum, swap_lanes<2>(sum));
        sum = shuffle(sum, sum, [](int lane) { return lane * kFold % kLanes; });
      }
      sums[i][0] = add_bits(sums[i][0], sum);
    });
    return steps;
  }

  // Loads several steps of a row together. Neighbouring lanes take those of one column, and are
  // added at the end. That also fills the lanes where columns are few.
  PRIMLIB_INLINE void fold(int columns) {
    const int64_t done = 4 * columns <= kLanes   ? add_folded<4, 1>()
                         : 2 * columns <= kLanes ? add_folded<2, 1>()
                                                 : add_folded<2, 2>();
    if (done < job.depth) add_from(done);
  }

  // For any number of rows, since it addresses one at a time. Signed levels gain 128.
  template <bool kSigned = false>
  PRIMLIB_INLINE void add_from(int64_t done) {
    const int64_t depth = job.depth;
    for (const Term& term : terms) {
      int64_t step = done;
      for (; step + 4 <= depth; step += 4) add_steps<4, kSigned>(term, step);
      if (step == depth) continue;
      if (depth - step == 1) add_steps<1, kSigned>(term, step);
      if (depth - step == 2) add_steps<2, kSigned>(term, step);
      if (depth - step == 3) add_steps<3, kSigned>(term, step);
    }
  }
};

}  // namespace primlib
