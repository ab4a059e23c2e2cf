// The sliding tile on 8-bit integers. A lane holds one channel of several lines of the window, so
// each product takes them all. Sums are exact modulo 2^32.
#include "simd/interleave.h"
#include "simd/requantise.h"
#include "tiles/convolution/slider_outputs.h"
#include "tiles/integers/pack_integers.h"

namespace primlib::sliding {
namespace {

// primlib/cpu/convolutions/filter.py keeps to this.
constexpr int kTallest = 11;

using Byte = std::conditional_t<std::is_same_v<Level, int8_t>, int8_t, uint8_t>;
constexpr uint32_t kEachLevel = sizeof(Level) == 1 ? 0x01010101 : 0x00010001;

template <int kLines>
struct Levels {
  const char* lines[kLines];
  int lanes;
  Bits shifts;

  PRIMLIB_INLINE Vec at(int64_t offset) const {
    return Vec(interleave_bytes(lines, offset, lanes) ^ shifts);
  }
  PRIMLIB_INLINE static Vec add(Vec levels, Vec taps, Vec sums) {
    return add_dots<Bytes>(levels, taps, sums);
  }
};

// The weights of one vector and some terms, and what the zero points take from each result.
template <int kTaps, int kLines>
struct Window {
  Vec taps[divide_up(kTallest, kLines)][kTaps];
  Bits totals[kTaps + 1];  // Of the taps before each, times the zero point.

  __attribute__((noinline)) Window(const int8_t* weights, int64_t tap_stride,
                                   std::span<const Term> terms, Bits zeros) {
    constexpr int kBits = 8 * sizeof(Level);
    totals[0] = Bits{};
    for (int k = 0; k < kTaps; ++k, weights += tap_stride) {
      Bits total{}, packed{};
      for (size_t t = 0; t < terms.size(); ++t) {
        const Bits tap = Bits(widen(weights + terms[t].b));
        total += tap;
        packed = (t % kLines ? packed : Bits{}) | (tap & ((1u << kBits) - 1)) << t % kLines * kBits;
        taps[t / kLines][k] = Vec(packed);
      }
      totals[k + 1] = totals[k] + total * zeros;
    }
  }

  // For the result whose window starts at `column`.
  Vec start(Range inputs, int64_t column) const {
    const auto before = [&](int64_t end) {
      return totals[std::clamp<int64_t>(end - column, 0, kTaps)];
    };
    return Vec(before(inputs.begin) - before(std::max(inputs.begin, inputs.end)));
  }
};

template <bool kIsRagged, int kCount>
PRIMLIB_INLINE void requantise(const Outputs<Reading::bytes, kIsRagged>& outputs, char* pixel,
                               int results, const Vec (&sums)[kCount]) {
  const Requantisation& ending = outputs.operands.ending;
  const Vec scales = outputs.own(ending.column_scales, 1);
  const DataType type = outputs.layout.result_type;
  const int64_t stride = outputs.layout.column_step.result;
  const float factor = ending.factor, zero_point = ending.zero_point;
  const bool is_rescaled = factor != 1 || zero_point != 0;
#pragma GCC unroll 8
  for (int i = 0; i < kCount; i += 4, step(pixel, 4 * stride)) {
    if (i >= results) break;
    const int count = std::min(results - i, 4);
    std::array<Vec, 4> four;
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      four[k] = rounded_product(to_floats(Ints(sums[std::min(i + k, kCount - 1)])), scales);
    }
    if (type == DataType::f32) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        if (k < count) outputs.put(pixel + k * stride, four[k]);
      }
      continue;
    }
    unrolled<4>([&](int k) { four[k] = max(outputs.lowest, four[k] + outputs.bias); });
    if (is_rescaled) {
      unrolled<4>([&](int k) { four[k] = rounded_product(four[k], splat(factor)) + zero_point; });
    }
    const Bits bytes = type == DataType::s8 ? saturated<int8_t>(four) : saturated<uint8_t>(four);
    store_byte_rows<1>(bytes, count, outputs.lanes, [&](int k) { return pixel + k * stride; });
  }
}

template <Form kForm, bool kIsRagged>
__attribute__((flatten)) void slide(const Band& band, Range range) {
  constexpr int kLines = std::min(kStepDepth, kForm.taps == 7 ? 4 : 3);
  constexpr int kResults = kForm.longest_piece();
  const Layout& layout = band.layout;
  const Piece piece = band.piece;
  const uint32_t shift = shift_into<Byte>(layout.input_type);
  const int32_t* zero_points = band.operands.zero_points;
  Vec starts[kResults] = {};
  for (int64_t first = range.begin; first < range.end; first += kLanes) {
    const Outputs<Reading::bytes, kIsRagged> outputs(band, first, range.end);
    const Bits zeros =
        shift + (zero_points
                     ? Bits(outputs.read(reinterpret_cast<const float*>(zero_points + first)))
                     : Bits{});
    for (const Lines& lines : band.lines) {
      const int64_t terms = lines.terms.size();
      const Window<kForm.taps, kLines> window(outputs.weights, layout.tap_stride, lines.terms,
                                              zeros);
      for (int i = 0; (zero_points || shift) && i < piece.results.end; ++i) {
        starts[i] = window.start(piece.inputs, i * kForm.stride);
      }
      Offsets start = lines.start + piece.start;
      for (int64_t line = 0; line < lines.count; ++line, start = start + layout.line_step) {
        Vec sums[kResults];
#pragma GCC unroll 32
        for (int i = 0; i < kResults; ++i) sums[i] = starts[i];
        for (int64_t t = 0; t < terms; t += kLines) {
          Levels<kLines> levels{{}, outputs.lanes, Bits{} + (shift & 0xff) * kEachLevel};
#pragma GCC unroll 4
          for (int i = 0; i < kLines; ++i) {
            levels.lines[i] = outputs.input + lines.terms[std::min(t + i, terms - 1)].a;
          }
          add_columns<kForm>(levels, start.input, layout.column_step.input, piece.inputs,
                             window.taps[t / kLines], sizeof(Vec), sums);
        }
        requantise(outputs, outputs.result + start.result, piece.results.end, sums);
      }
    }
  }
}

template <int kTaps>
Tiles find_stride(Form form) {
  constexpr Form kDense{kTaps, 1, 1, Reading::bytes}, kStrided{kTaps, 2, 1, Reading::bytes};
  return form.stride == 1 ? Tiles{slide<kDense, false>, slide<kDense, true>}
                          : Tiles{slide<kStrided, false>, slide<kStrided, true>};
}

}  // namespace

Tiles byte_tiles_for(Form form) {
  return form.taps == 3   ? find_stride<3>(form)
         : form.taps == 5 ? find_stride<5>(form)
                          : find_stride<7>(form);
}

}  // namespace primlib::sliding
