// Padding is left out, since zero times infinity is NaN. The loops are plain, since arrays that
// lambdas capture stay in memory across branches.
#include "tiles/convolution/slider_tiles.h"

#include <stdexcept>

#include "simd/partial.h"
#include "tiles/convolution/slider_outputs.h"

namespace primlib::sliding {
namespace {

PRIMLIB_INLINE void fetch(const char* line, Range columns, int64_t stride) {
  line += columns.begin * stride;
  for (int64_t left = columns.size(); left > 0; --left, step(line, stride)) {
    __builtin_prefetch(line);
  }
}

template <class Outputs>
struct Floats {
  const Outputs& outputs;
  const char* input;

  PRIMLIB_INLINE Vec at(int64_t offset) const { return outputs.value_at(input + offset); }
  PRIMLIB_INLINE static Vec add(Vec value, Vec tap, Vec sum) {
    return multiply_add<typename Outputs::Factor>(value, tap, sum);
  }
};

template <Form kForm, bool kIsRagged>
PRIMLIB_INLINE void hold_results(const Outputs<kForm.reading, kIsRagged>& outputs, const Band& band,
                                 std::span<const Term> terms, Offsets start) {
  constexpr int kResults = kForm.longest_piece();
  const Piece& piece = band.piece;
  const int64_t stride = band.layout.column_step.input, tap_stride = band.layout.tap_stride;
  const char* input = outputs.input + start.input;
  char* result = outputs.result + start.result;
  if (!is_one_value(kForm.reading) && band.ahead.input && !terms.empty()) {
    const char* last = input + terms.back().a + band.ahead.input;
    if (kForm.stride > 1) fetch(last - band.layout.line_step.input / 2, piece.inputs, stride);
    fetch(last, piece.inputs, stride);
  }
  if (band.ahead.result) {
    fetch(result + band.ahead.result, piece.results, band.layout.column_step.result);
  }
  Vec sums[kResults] = {};
  for (const Term& term : terms) {
    add_columns<kForm>(Floats<Outputs<kForm.reading, kIsRagged>>{outputs, input}, term.a, stride,
                       piece.inputs, outputs.weights + term.b, tap_stride * sizeof(float), sums);
  }
  const Range results = piece.results;
  const int64_t result_stride = band.layout.column_step.result;
#pragma GCC unroll 32
  for (int i = 0; i < kResults; ++i, step(result, result_stride)) {
    if (i >= results.end) break;
    if (i > 0 || kForm.spread == 1 || results.begin == 0) outputs.put(result, sums[i]);
  }
}

// The taps of a few terms stay in registers, or their gradients do. So do the results that a column
// of the input meets, the oldest first. Loads, products and stores then mix evenly.
template <Form kForm, int kTerms, bool kIsRagged>
struct HeldTaps {
  static constexpr int kOpen = (kForm.taps - 1) / kForm.stride + 1;
  static constexpr int kVectors = kIsRagged ? 1 : kForm.vectors();
  static constexpr int kVectorBytes = sizeof(Vec) / (kForm.reading == Reading::halves ? 2 : 1);

  const Outputs<kForm.reading, kIsRagged>&outputs, &last_outputs;
  const Piece piece;
  const Offsets column_step, ahead;
  const char* inputs[kTerms] = {};
  int64_t column = 0;      // In bytes from those.
  char* result = nullptr;  // The oldest open one.
  Vec open[kOpen][kVectors] = {}, taps[kTerms][kForm.taps][kVectors] = {};

  template <bool kAtEdge>
  PRIMLIB_INLINE static bool holds(Range range, int64_t index) {
    return !kAtEdge || __builtin_expect(index >= range.begin && index < range.end, true);
  }

  // `phase` is the column's place within a stride.
  template <bool kAtEdge>
  PRIMLIB_INLINE void take_column(int phase, int64_t oldest) {
#pragma GCC unroll 8
    for (int each = 0; each < kTerms * kVectors; ++each) {
      const int t = each / kVectors, v = each % kVectors;
      const char* pixel = inputs[t] + column + v * kVectorBytes;
      const bool is_new = kForm.reading != Reading::scalars && t >= kTerms - kForm.stride;
      if (is_new && v * kVectorBytes % kLineBytes == 0 && ahead.input)
        __builtin_prefetch(pixel + ahead.input);
      const Vec value = in_register(outputs.value_at(pixel));
#pragma GCC unroll 8
      for (int k = phase; k < kForm.taps; k += kForm.stride) {
        const int i = kOpen - 1 - k / kForm.stride;
        if (!kForm.is_gradient) {
          open[i][v] = fma(value, taps[t][k][v], open[i][v]);
        } else if (holds<kAtEdge>(piece.results, oldest + i)) {
          taps[t][k][v] = fma(value, open[i][v], taps[t][k][v]);
        }
      }
    }
  }

  // Takes in the columns of one stride, and lets go of the results of one spread.
  template <bool kAtEdge>
  PRIMLIB_INLINE void advance(int64_t turn) {
    const int64_t oldest = turn * kForm.spread - (kOpen - 1);
    if (kForm.is_gradient && holds<kAtEdge>(piece.results, turn)) {
      using Result = typename Outputs<kForm.reading, kIsRagged>::Result;
      const Result* newest = reinterpret_cast<Result*>(result + (kOpen - 1) * column_step.result);
      for (int v = 0; v < kVectors; ++v) open[kOpen - 1][v] = outputs.read(newest + v * kLanes);
    }
#pragma GCC unroll 2
    for (int phase = 0; phase < kForm.stride; ++phase, step(column, column_step.input)) {
      if (holds<kAtEdge>(piece.inputs, turn * kForm.stride + phase)) {
        take_column<kAtEdge>(phase, oldest);
      }
    }
#pragma GCC unroll 2
    for (int i = 0; i < kForm.spread; ++i, step(result, column_step.result)) {
      if (!holds<kAtEdge>(piece.results, oldest + i)) continue;
      if (kForm.reading != Reading::scalars && ahead.result) {
        __builtin_prefetch(result + ahead.result);
        if (kVectors * kVectorBytes > kLineBytes)
          __builtin_prefetch(result + ahead.result + kLineBytes);
      }
      if (kForm.is_gradient) continue;
      outputs.put(result, open[i][0]);
      if (kVectors == 2) last_outputs.put(result + kVectorBytes, open[i][kVectors - 1]);
    }
    drop_results(kForm.spread);
  }

  PRIMLIB_INLINE void drop_results(int count) {
#pragma GCC unroll 16
    for (int each = 0; each < kOpen * kVectors; ++each) {
      const int i = each / kVectors, v = each % kVectors;
      open[i][v] = i + count < kOpen ? open[i + count][v] : Vec{};
    }
  }

  // Reads them, or adds their gradients to the weights.
  PRIMLIB_INLINE void exchange_taps(std::span<const Term> terms) {
    const int64_t tap_stride = outputs.layout.tap_stride;
    const Ints is_output = first_lanes(outputs.lanes);
#pragma GCC unroll 8
    for (size_t each = 0; each < kTerms * kVectors; ++each) {
      const size_t t = each / kVectors, v = each % kVectors;
      if (kForm.is_gradient && t >= terms.size()) break;
      float* weights = outputs.weights + terms[t].b + v * kLanes;
#pragma GCC unroll 8
      for (int k = 0; k < kForm.taps; ++k, step(weights, tap_stride)) {
        if (kForm.is_gradient) {
          store(weights, is_output ? load(weights) + taps[t][k][v] : Vec{});
        } else {
          taps[t][k][v] = load(weights);
        }
      }
    }
  }

  // A gradient takes the first of its terms, and repeats the last if there are too few.
  PRIMLIB_INLINE void run(const Lines& lines) {
#pragma GCC unroll 8
    for (size_t t = 0; t < kTerms; ++t) {
      inputs[t] = outputs.input + lines.terms[std::min(t, lines.terms.size() - 1)].a;
    }
    if (!kForm.is_gradient) exchange_taps(lines.terms);
    const int64_t passed = piece.results.end + kOpen - 1, end = divide_up(passed, kForm.spread);
    const int64_t inner = std::min(kForm.is_gradient ? piece.results.end : passed / kForm.spread,
                                   piece.inputs.end / kForm.stride);
    Offsets start = lines.start + piece.start;
    for (int64_t line = 0; line < lines.count; ++line, start = start + outputs.layout.line_step) {
      column = start.input;
      result = outputs.result + start.result - (kOpen - 1) * column_step.result;
      drop_results(kOpen);
      int64_t turn = 0;
#pragma GCC unroll 8
      for (; turn < kOpen - 1; ++turn) advance<true>(turn);
      for (; turn < inner; ++turn) advance<false>(turn);
#pragma GCC unroll 1
      for (; turn < end; ++turn) advance<true>(turn);
    }
    if (kForm.is_gradient) exchange_taps(lines.terms);
  }
};

template <Form kForm, int kTerms, bool kIsRagged>
PRIMLIB_INLINE void hold_taps(const Outputs<kForm.reading, kIsRagged>& outputs,
                              const Outputs<kForm.reading, kIsRagged>& last_outputs,
                              const Band& band, const Lines& lines) {
  if constexpr (kTerms == 0) {
    const Range results = band.piece.results;
    for (int64_t line = 0; line < lines.count; ++line) {
      const Offsets start = lines.start + band.piece.start + band.layout.line_step * line;
      for (int64_t i = results.begin; i < results.end; ++i) {
        const int64_t place = (start + band.layout.column_step * i).result;
        outputs.put(outputs.result + place, Vec{});
        last_outputs.put(last_outputs.result + place, Vec{});
      }
    }
  } else {
    if constexpr (!kForm.is_gradient || (kForm.reading == Reading::vectors && kTerms == 3)) {
      if (lines.terms.size() < kTerms) {
        return hold_taps<kForm, kTerms - 1>(outputs, last_outputs, band, lines);
      }
    }
    using Tile = HeldTaps<kForm, kTerms, kIsRagged>;
    Tile{outputs, last_outputs, band.piece, band.layout.column_step, band.ahead}.run(lines);
  }
}

// A few terms at a time: enough sums to wait for none, as far as the registers go.
template <Form kForm, bool kIsRagged>
PRIMLIB_INLINE void add_gradients(const Outputs<kForm.reading, kIsRagged>& outputs,
                                  const Outputs<kForm.reading, kIsRagged>& last_outputs,
                                  const Band& band, Lines lines) {
  constexpr int kVectors = kIsRagged ? 1 : kForm.vectors();
  constexpr int kTerms =
      std::max((kRegisters > 16 && kVectors > 1 ? 18 : 10) / (kForm.taps * kVectors), 1);
  const std::span<const Term> terms = lines.terms;
  size_t t = 0;
  if constexpr (kRegisters > 16 && kForm == Form{3, 2, 1, Reading::scalars, true}) {
    constexpr int kManyTerms = 8;  // A tenth faster on Zen 5, but only with a stride.
    for (; terms.size() % kManyTerms == 0 && t < terms.size(); t += kManyTerms) {
      lines.terms = terms.subspan(t);
      hold_taps<kForm, kManyTerms>(outputs, last_outputs, band, lines);
    }
  }
  for (; t < terms.size(); t += kTerms) {
    lines.terms = terms.subspan(t);
    hold_taps<kForm, kTerms>(outputs, last_outputs, band, lines);
  }
}

template <Form kForm, bool kIsRagged>
__attribute__((flatten)) void slide(const Band& band, Range range) {
  constexpr int kWidth = (kIsRagged ? 1 : kForm.vectors()) * kLanes;
  const Offsets line_step = band.layout.line_step;
  const int64_t chain = kForm.is_gradient ? kChainPixels / int(band.piece.results.end) : 1;
  for (int64_t first = range.begin; first < range.end; first += kWidth) {
    const Outputs<kForm.reading, kIsRagged> outputs(band, first, range.end),
        last_outputs(band, first + kWidth - kLanes, range.end);
    for (const Lines& lines : band.lines) {
      if constexpr (kForm.is_gradient) {
        for (int64_t line = 0; line < lines.count; line += chain) {
          const Lines some{lines.start + line_step * line, std::min(chain, lines.count - line),
                           lines.terms};
          add_gradients<kForm>(outputs, last_outputs, band, some);
        }
      } else if constexpr (kForm.holds_taps()) {
        hold_taps<kForm, 3>(outputs, last_outputs, band, lines);
      } else {
        for (int64_t line = 0; line < lines.count; ++line) {
          hold_results<kForm>(outputs, band, lines.terms,
                              lines.start + band.piece.start + line_step * line);
        }
      }
    }
  }
}

template <Form... kForms>
Tiles find(Form form) {
  Tiles tiles{};
  ((tiles = form == kForms
                ? Tiles{slide<kForms, (kHasMasks && kForms.vectors() == 1)>, slide<kForms, true>}
                : tiles),
   ...);
  return tiles;
}

// primlib/cpu/convolutions/filter.py mirrors these.
template <int kTaps, Reading kReading>
Tiles find_stride(Form form) {
  return find<Form{kTaps, 1, 1, kReading}, Form{kTaps, 2, 1, kReading}, Form{kTaps, 1, 2, kReading},
              Form{kTaps, 1, 1, kReading, true}, Form{kTaps, 2, 1, kReading, true}>(form);
}

template <Reading kReading>
Tiles find_taps(Form form) {
  return form.taps == 3   ? find_stride<3, kReading>(form)
         : form.taps == 5 ? find_stride<5, kReading>(form)
                          : find_stride<7, kReading>(form);
}

template <bool kHasBFloat16>
Tiles find_in_bfloat16(Form form) {
  if constexpr (kHasBFloat16) {
    constexpr Reading kPairs = Reading::pairs;
    if (form.reading == Reading::halves) return find_stride<3, Reading::halves>(form);
    return find<Form{3, 1, 1, kPairs}, Form{3, 2, 1, kPairs}, Form{3, 1, 2, kPairs}>(form);
  }
  return {};
}

}  // namespace

Tiles tiles_for(Form form) {
  const Tiles tiles = form.reading == Reading::vectors ? find_taps<Reading::vectors>(form)
                      : form.reading == Reading::bytes ? byte_tiles_for(form)
                      : form.reading == Reading::scalars
                          ? find_taps<Reading::scalars>(form)
                          : find_in_bfloat16<kMayMultiplyPairs>(form);
  if (!tiles.whole) throw std::logic_error("no sliding tile has this window");
  return tiles;
}

}  // namespace primlib::sliding
