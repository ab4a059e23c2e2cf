// The loop that makes a stage of a formula.
//
// It converts 16-bit floats as it goes, so that the memory and the arithmetic work at the same
// time. Types are tested at each step of four vectors: those branches are always predicted, and
// each formula is compiled once for all mixes of types.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "simd/sixteen_bits.h"
#include "tiles/long_sum.h"
#include "tiles/prefetch.h"
#include "tiles/stages/stage.h"

namespace primlib {

// A stage's formula takes these, and then one Vec for each input.
struct Parameters {
  float alpha, beta;
};

using Four = std::array<Vec, 4>;

// From this length on, rows gain more by whole cache lines than their heads cost (Zen 5).
constexpr int64_t kAlignedRow = 512;
constexpr bool kVectorIsLine = sizeof(Vec) == kLineBytes;

// How the values of a step lie in their tensors. Where all those are bf16, it is faster to take
// them apart as even and odd values; and faster still if the results need no rounding.
enum class Packing { f32, bf16, f16, pairs, exact_pairs };

// The current row of a tensor.
struct StageRow {
  StageRow(const View& view, Packing its_packing)
      : data(static_cast<char*>(view.data)),
        stride(view.row_stride * (its_packing == Packing::f32 ? 4 : 2)),
        packing(its_packing) {}

  void end_row() { data += stride; }

  template <class T>
  T* as(int64_t at) const {
    return reinterpret_cast<T*>(data) + at;
  }

  char* data;
  int64_t stride;
  Packing packing;
};

struct StageReader : StageRow {
  bool repeats, fetches = false;
  Vec repeated{};

  void start_row() {
    if (repeats) repeated = splat(packing == Packing::f32 ? *as<float>(0) : stored(0, 1)[0]);
  }

  Four four(int64_t at) const {
    if (repeats) return {repeated, repeated, repeated, repeated};
    if (packing == Packing::f32) return four_of(fetched(as<float>(at)));
    if (packing == Packing::f16) return four_of(fetched(as<Half>(at)));
    const BFloat16* const from = fetched(as<BFloat16>(at));
    if (packing == Packing::bf16) return four_of(from);
    const Bits a = load_as<Bits>(from), b = load_as<Bits>(from + 2 * kLanes);
    return {even_bfloats(a), odd_bfloats(a), even_bfloats(b), odd_bfloats(b)};
  }

  Vec one(int64_t at, int lanes) const { return repeats ? repeated : stored(at, lanes); }

 private:
  // Into L1 from close by, or where a vector is a whole line, into L2 from further on.
  template <class T>
  const T* fetched(const T* from) const {
    constexpr size_t kLead = (kVectorIsLine ? 8192 : 2048) / sizeof(T);
    for (size_t i = 0; fetches && i < 4 * kLanes; i += kLineBytes / sizeof(T))
      __builtin_prefetch(from + kLead + i, 0, kVectorIsLine ? 2 : 3);
    return from;
  }

  template <class T>
  static Four four_of(const T* from) {
    return {load(from), load(from + kLanes), load(from + 2 * kLanes), load(from + 3 * kLanes)};
  }

  Vec stored(int64_t at, int lanes) const {
    if (packing == Packing::f32) return load_lanes(as<float>(at), lanes);
    const HalfVec bits = load_words(as<Half>(at), lanes);
    return packing == Packing::f16 ? widened<Half>(bits) : widened<BFloat16>(bits);
  }
};

struct StageWriter : StageRow {
  bool streams;
  Stencil stencil;

  int64_t head() const {
    return -reinterpret_cast<uintptr_t>(data) % kLineBytes >> (packing == Packing::f32 ? 2 : 1);
  }

  void four(int64_t at, const Four& v) const {
    if (packing == Packing::f32) return write(as<float>(at), v);
    Half* const to = as<Half>(at);
    if (packing == Packing::f16) {
      std::array<HalfVec, 4> halves;
      unrolled<4>([&](int i) { halves[i] = narrowed<Half>(v[i]); });
      return write(to, halves);
    }
    if (packing == Packing::exact_pairs)
      return write(to, std::array{truncated_pairs(v[0], v[1]), truncated_pairs(v[2], v[3])});
    write(to, packing == Packing::bf16
                  ? to_bfloats(v)
                  : std::array{rounded_pairs(v[0], v[1]), rounded_pairs(v[2], v[3])});
  }

  void one(int64_t at, Vec v, int lanes) const {
    if (packing == Packing::f32) return store_lanes(as<float>(at), masked(as<float>(at), v), lanes);
    const HalfVec bits = packing == Packing::f16 ? narrowed<Half>(v) : narrowed<BFloat16>(v);
    store_words(as<Half>(at), masked(as<Half>(at), bits), lanes);
  }

 private:
  template <class Part>
  Part masked(const void* place, Part part) const {
    if (!stencil.pattern) [[likely]]
      return part;
    using Words = decltype(part < part);
    const size_t offset =
        static_cast<const char*>(place) - static_cast<const char*>(stencil.origin);
    return Part(Words(part) & load_as<Words>(stencil.pattern + offset % Stencil::kPeriod));
  }

  template <class Part, size_t kCount>
  void write(void* place, std::array<Part, kCount> parts) const {
    const auto to = [=](int i) { return static_cast<float*>(place) + i * sizeof(Part) / 4; };
    if (stencil.pattern) [[unlikely]]
      unrolled<kCount>([&](int i) { parts[i] = masked(to(i), parts[i]); });
    if (streams) [[unlikely]] {
      unrolled<kCount>([&](int i) { stream(to(i), parts[i]); });
    } else {
      unrolled<kCount>([&](int i) { store_as(to(i), parts[i]); });
    }
  }
};

template <auto kFormula, class... Readers>
PRIMLIB_INLINE void map_block(const StageBlock& block, StageWriter out, Readers... in) {
  const Parameters parameters{block.alpha, block.beta};
  const auto on_four = [&](const auto&... values) {
    Four results;
    unrolled<4>([&](int i) { results[i] = kFormula(parameters, values[i]...); });
    return results;
  };
  const int64_t columns = block.columns;
  for (int64_t rows = block.rows; rows > 0; --rows, (in.end_row(), ...), out.end_row()) {
    (in.start_row(), ...);
    // Single vectors up to a cache line, whole steps, and single vectors again.
    for (int64_t at = 0, end = columns < kAlignedRow ? 0 : out.head();; end = columns) {
#pragma GCC unroll 1
      for (; at < end; at += kLanes) {
        const int lanes = at + kLanes <= end ? kLanes : (end - at) & (kLanes - 1);
        out.one(at, kFormula(parameters, in.one(at, lanes)...), lanes);
      }
      if (end == columns) break;
      for (at = end; at + 4 * kLanes <= columns; at += 4 * kLanes)
        out.four(at, on_four(in.four(at)...));
    }
  }
}

template <class... Inputs>
constexpr int input_count(Vec (*)(Parameters, Inputs...)) {
  return sizeof...(Inputs);
}

// Whether the output and the first `count` inputs all have that type.
inline bool all_are(DataType type, const StageBlock& block, int count) {
  return block.out.type == type &&
         std::all_of(block.inputs, block.inputs + count, [=](auto& in) { return in.type == type; });
}

// The StageFunction of a formula, which is a function or a lambda without captures.
template <auto kFormula>
[[gnu::flatten, gnu::noinline]] void stage(const StageBlock& block) {
  constexpr int kInputs = input_count(+kFormula);
  const bool has_pairs = all_are(DataType::bf16, block, kInputs);
  // A long formula fills the core's window, so its own loads no longer run ahead. Vectors of a
  // whole line still outrun the last cache, but not the memory (measured on Zen 3 and Zen 5).
  const bool fetches = !kVectorIsLine || block.streams;
  const auto row = [=](const StageTensor& tensor) {
    return StageRow(tensor, has_pairs                      ? Packing::pairs
                            : tensor.type == DataType::f32 ? Packing::f32
                            : tensor.type == DataType::f16 ? Packing::f16
                                                           : Packing::bf16);
  };
  [&]<int... kInput>(std::integer_sequence<int, kInput...>) {
    map_block<kFormula>(
        block, {row(block.out), block.streams, block.stencil},
        StageReader{row(block.inputs[kInput]),
                    kInput > 0 && block.inputs[kInput].column_stride == 0, fetches}...);
  }(std::make_integer_sequence<int, kInputs>{});
}

template <auto kFormula, Packing kPacking, bool... kRepeats>
[[gnu::flatten, gnu::noinline]] void stage_of_one_type(const StageBlock& block) {
  map_block<kFormula>(block, {{block.out, kPacking}, block.streams, block.stencil},
                      StageReader{{block.inputs[0], kPacking}, false},
                      StageReader{{block.inputs[1], kPacking}, kRepeats}...);
}

// For a common formula of one or two inputs, so short that the tests of types would show: tensors
// that all have one type get a loop of their own.
template <auto kFormula, Packing kOfBfloats = Packing::pairs>
void short_stage(const StageBlock& block) {
  constexpr int kInputs = input_count(+kFormula);
  const auto run = [&]<Packing kPacking>() {
    if constexpr (kInputs == 1) {
      stage_of_one_type<kFormula, kPacking>(block);
    } else {
      block.inputs[1].column_stride == 0 ? stage_of_one_type<kFormula, kPacking, true>(block)
                                         : stage_of_one_type<kFormula, kPacking, false>(block);
    }
  };
  if (all_are(DataType::f32, block, kInputs)) return run.template operator()<Packing::f32>();
  if (all_are(DataType::f16, block, kInputs)) return run.template operator()<Packing::f16>();
  if (all_are(DataType::bf16, block, kInputs)) return run.template operator()<kOfBfloats>();
  stage<kFormula>(block);
}

// For a short formula that only chooses among its inputs and zero, or changes their signs.
template <auto kFormula>
constexpr StageFunction choosing_stage = short_stage<kFormula, Packing::exact_pairs>;

}  // namespace primlib
