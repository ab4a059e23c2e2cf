// The loop that makes a stage of a formula.
//
// It converts 16-bit floats as it goes, so that the memory and the arithmetic work at the same
// time. Types are tested at each step of four vectors: those branches are always predicted, and
// each formula is compiled once for all mixes of types.
#pragma once

#include <array>
#include <utility>

#include "simd/sixteen_bits.h"
#include "tiles/prefetch.h"
#include "tiles/stage.h"

namespace primlib {

// A stage's formula takes these, and then one Vec for each input.
struct Parameters {
  float alpha, beta;
};

using Four = std::array<Vec, 4>;

// With `kPairs`, steps of bf16 are taken apart as even and odd values, which is faster. All the
// tensors of a stage must then be.
template <bool kPairs>
class StageReader {
 public:
  StageReader(const View& view, DataType type, bool repeats)
      : row_(static_cast<const char*>(view.data)),
        stride_(view.row_stride * size_of(type)),
        type_(type),
        repeats_(repeats) {}

  void start_row() {
    if (repeats_) value_ = splat(type_ == DataType::f32 ? *as<float>() : stored(0, 1)[0]);
  }
  void end_row() { row_ += stride_; }

  Four four(int64_t at) const {
    if (repeats_) return {value_, value_, value_, value_};
    if (type_ == DataType::f32) return four_of(as<float>() + at);
    return type_ == DataType::bf16 ? four_of(as<BFloat16>() + at) : four_of(as<Half>() + at);
  }

  Vec one(int64_t at, int lanes) const { return repeats_ ? value_ : stored(at, lanes); }

 private:
  template <class T>
  const T* as() const {
    return reinterpret_cast<const T*>(row_);
  }

  template <class T>
  static Four four_of(const T* from) {
    // A long formula fills the core's window, so its own loads no longer run ahead of the memory.
    // Vectors of a whole line do, and prefetches then gain nothing (measured on Zen 3 and Zen 5).
    constexpr size_t kLead = 2048 / sizeof(T);
    for (size_t i = 0; sizeof(Vec) < kLineBytes && i < 4 * kLanes; i += kLineBytes / sizeof(T))
      __builtin_prefetch(from + kLead + i);
    if (!kPairs)
      return {load(from), load(from + kLanes), load(from + 2 * kLanes), load(from + 3 * kLanes)};
    const Bits a = load_as<Bits>(from), b = load_as<Bits>(from + 2 * kLanes);
    return {even_bfloats(a), odd_bfloats(a), even_bfloats(b), odd_bfloats(b)};
  }

  Vec stored(int64_t at, int lanes) const {
    if (type_ == DataType::f32) return load_first(as<float>() + at, lanes);
    const HalfVec bits = load_words(as<Half>() + at, lanes);
    return type_ == DataType::bf16 ? widened<BFloat16>(bits) : widened<Half>(bits);
  }

  const char* row_;
  int64_t stride_;
  DataType type_;
  bool repeats_;
  Vec value_{};
};

template <bool kPairs>
class StageWriter {
 public:
  StageWriter(const View& view, DataType type, bool streams)
      : row_(static_cast<char*>(view.data)),
        stride_(view.row_stride * size_of(type)),
        type_(type),
        streams_(streams) {}

  void end_row() { row_ += stride_; }

  void four(int64_t at, const Four& v) const {
    if (type_ == DataType::f32) return write(as<float>() + at, v);
    Half* const to = as<Half>() + at;
    if (kPairs)
      return write(to, std::array{to_bfloat_pairs(v[0], v[1]), to_bfloat_pairs(v[2], v[3])});
    if (type_ == DataType::bf16) return write(to, to_bfloats(v));
    std::array<HalfVec, 4> halves;
    unrolled<4>([&](int i) { halves[i] = narrowed<Half>(v[i]); });
    write(to, halves);
  }

  void one(int64_t at, Vec value, int lanes) const {
    if (type_ == DataType::f32) return store_first(as<float>() + at, value, lanes);
    store_words(as<Half>() + at,
                type_ == DataType::bf16 ? narrowed<BFloat16>(value) : narrowed<Half>(value), lanes);
  }

 private:
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(row_);
  }

  template <class Part, size_t kCount>
  void write(void* place, const std::array<Part, kCount>& parts) const {
    const auto to = [=](int i) { return static_cast<float*>(place) + i * sizeof(Part) / 4; };
    if (streams_) [[unlikely]] {
      unrolled<kCount>([&](int i) { stream(to(i), parts[i]); });
    } else {
      unrolled<kCount>([&](int i) { store_as(to(i), parts[i]); });
    }
  }

  char* row_;
  int64_t stride_;
  DataType type_;
  bool streams_;
};

template <auto kFormula, class Writer, class... Readers>
PRIMLIB_INLINE void map_block(const StageBlock& block, Writer out, Readers... in) {
  const Parameters parameters{block.alpha, block.beta};
  const auto on_four = [&](const auto&... values) {
    Four results;
    unrolled<4>([&](int i) { results[i] = kFormula(parameters, values[i]...); });
    return results;
  };
  const int64_t columns = block.columns, fours = columns & -(4 * kLanes);
  for (int64_t rows = block.rows; rows > 0; --rows, (in.end_row(), ...), out.end_row()) {
    (in.start_row(), ...);
    for (int64_t at = 0; at < fours; at += 4 * kLanes) out.four(at, on_four(in.four(at)...));
#pragma GCC unroll 1
    for (int64_t at = fours; at < columns; at += kLanes) {
      const int lanes = std::min<int64_t>(columns - at, kLanes);
      out.one(at, kFormula(parameters, in.one(at, lanes)...), lanes);
    }
  }
}

template <class... Inputs>
constexpr int input_count(Vec (*)(Parameters, Inputs...)) {
  return sizeof...(Inputs);
}

// The StageFunction of a formula, which is a function or a lambda without captures.
template <auto kFormula>
[[gnu::flatten, gnu::noinline]] void stage(const StageBlock& block) {
  const auto reader = [&](int index) {
    const StageTensor& input = block.inputs[index];
    return StageReader<false>(input, input.type, index > 0 && input.column_stride == 0);
  };
  [&]<int... kInput>(std::integer_sequence<int, kInput...>) {
    map_block<kFormula>(block, StageWriter<false>(block.out, block.out.type, block.streams),
                        reader(kInput)...);
  }(std::make_integer_sequence<int, input_count(+kFormula)>{});
}

template <auto kFormula, DataType kType, bool... kRepeats>
[[gnu::flatten, gnu::noinline]] void stage_of_one_type(const StageBlock& block) {
  constexpr bool kPairs = kType == DataType::bf16;
  map_block<kFormula>(block, StageWriter<kPairs>(block.out, kType, block.streams),
                      StageReader<kPairs>(block.inputs[0], kType, false),
                      StageReader<kPairs>(block.inputs[1], kType, kRepeats)...);
}

// For a common formula of one or two inputs, so short that the tests of types would show: tensors
// that all have one type get a loop of their own. Its NaNs must come from its inputs or the CPU.
template <auto kFormula, DataType kType = DataType::f32>
void short_stage(const StageBlock& block) {
  constexpr int kLast = input_count(+kFormula) - 1;
  const StageTensor& last = block.inputs[kLast];
  if constexpr (kType > DataType::f16) {
    stage<kFormula>(block);
  } else if (block.out.type != kType || block.inputs[0].type != kType || last.type != kType) {
    short_stage<kFormula, static_cast<DataType>(static_cast<int>(kType) + 1)>(block);
  } else if constexpr (kLast == 0) {
    stage_of_one_type<kFormula, kType>(block);
  } else {
    last.column_stride == 0 ? stage_of_one_type<kFormula, kType, true>(block)
                            : stage_of_one_type<kFormula, kType, false>(block);
  }
}

}  // namespace primlib
