// One step of an epilogue: a function of up to three values, mapped over a block of floats.
#pragma once

#include <span>
#include <string_view>

#include "tiles/convert.h"

namespace primlib {

// Of f32, bf16 or f16, with a column stride of 1. After the first input it may also be 0.
struct StageTensor : View {
  DataType type;
};

// Zeroes the padding among results: each byte is masked by a pattern that repeats from `origin` on.
struct Stencil {
  static constexpr int kPeriod = 64;

  const void* origin = nullptr;
  const char* pattern = nullptr;  // Two periods, or null to keep everything.
};

struct StageBlock {
  int64_t rows, columns;
  float alpha, beta;
  StageTensor out;  // May be exactly one of the inputs.
  StageTensor inputs[3];
  bool streams;  // Whether `out` goes past the caches. Its rows must then start cache lines.
  Stencil stencil;
};

using StageFunction = void (*)(const StageBlock&);

struct NamedStage {
  std::string_view name;
  StageFunction function;
};

// Activations, of the value alone; their gradients, of the value and diff_dst; the stages that
// combine the value with operands; and those on the bits of s32 values.
std::span<const NamedStage> activation_stages();
std::span<const NamedStage> gradient_stages();
std::span<const NamedStage> binary_stages();
std::span<const NamedStage> exact_stages();

}  // namespace primlib
