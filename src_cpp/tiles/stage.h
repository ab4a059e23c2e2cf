// One step of an epilogue: a function of up to three vectors, mapped over a block of f32.
#pragma once

#include <span>
#include <string_view>
#include <utility>

#include "simd/vec.h"

namespace primlib {

// Vector v of row r starts at data[r * row_stride + v * vector_stride]. The vector stride is
// kLanes, or 0 where one whole vector serves a row.
struct StageInput {
  const float* data;
  int64_t row_stride, vector_stride;
};

struct StageBlock {
  int64_t rows, columns;
  float alpha, beta;
  float* out;  // May be exactly one of the inputs.
  int64_t out_stride;
  StageInput inputs[3];
  bool streams = false;  // Whether aligned rows of `out` go past the caches.
};

using StageFunction = void (*)(const StageBlock&);

struct NamedStage {
  std::string_view name;
  StageFunction function;
};

// A stage's formula takes these, and then one Vec for each input.
struct Parameters {
  float alpha, beta;
};

template <auto kFormula, int... kInput>
PRIMLIB_INLINE void map_block(const StageBlock& block, std::integer_sequence<int, kInput...>) {
  constexpr int kUnroll = 4, kLineFloats = 16;
  // A long formula fills the core's window, so its own loads no longer run ahead of the memory.
  // Vectors of a whole line do, and prefetches then cost 5 to 20 % (measured on Zen 3 and Zen 5).
  constexpr int kPrefetchDistance = 512;
  const Parameters parameters{block.alpha, block.beta};
  const int64_t steps[] = {(kInput == 0 ? kLanes : block.inputs[kInput].vector_stride)...};
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* in[] = {block.inputs[kInput].data + row * block.inputs[kInput].row_stride...};
    float* out = block.out + row * block.out_stride;
    const bool streams = block.streams && reinterpret_cast<uintptr_t>(out) % sizeof(Vec) == 0;
    int64_t left = block.columns;
    for (; left >= kUnroll * kLanes; left -= kUnroll * kLanes, out += kUnroll * kLanes) {
      for (int i = 0; kLanes < kLineFloats && i < kUnroll * kLanes; i += kLineFloats) {
        (__builtin_prefetch(in[kInput] + kPrefetchDistance + i), ...);
      }
      Vec results[kUnroll];
#pragma GCC unroll 4
      for (Vec& result : results) {
        result = kFormula(parameters, load(in[kInput])...);
        ((in[kInput] += steps[kInput]), ...);
      }
      if (streams) {
        unrolled<kUnroll>([&](int i) { stream(out + i * kLanes, results[i]); });
      } else {
        unrolled<kUnroll>([&](int i) { store(out + i * kLanes, results[i]); });
      }
    }
#pragma GCC unroll 1
    for (; left > 0; left -= kLanes, out += kLanes) {
      const bool whole = left >= kLanes;
      const Vec result =
          kFormula(parameters, (whole ? load(in[kInput]) : load_first(in[kInput], left))...);
      whole ? store(out, result) : store_first(out, result, left);
      ((in[kInput] += steps[kInput]), ...);
    }
  }
}

template <class... Inputs>
constexpr int input_count(Vec (*)(Parameters, Inputs...)) {
  return sizeof...(Inputs);
}

// The StageFunction of a formula, which is a function or a lambda without captures.
template <auto kFormula>
__attribute__((flatten)) void stage(const StageBlock& block) {
  map_block<kFormula>(block, std::make_integer_sequence<int, input_count(+kFormula)>{});
}

// Activations, of the value alone; their gradients, of the value and diff_dst; the stages that
// combine the value with operands; and those on the bits of s32 values.
std::span<const NamedStage> activation_stages();
std::span<const NamedStage> gradient_stages();
std::span<const NamedStage> binary_stages();
std::span<const NamedStage> exact_stages();

}  // namespace primlib
