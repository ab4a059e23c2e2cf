#include "tiles/convolution/integer_channels.h"

#include <algorithm>

namespace primlib {
namespace {

constexpr int kRowsTogether = 4;
// The sums of so many rows wait in the first-level cache for their requantisation.
constexpr int kWaitingRows = 48;

// At most a panel of the columns. With kInBytes the weights have no zero point, and each u8 is a
// step of levels whose others are zero.
template <class T, bool kInBytes>
struct Channels {
  const T* a;
  const int8_t* b;
  std::span<const Term> terms;
  int columns;
  alignas(kLineBytes) int32_t a_zeros[kPanel] = {};
  alignas(kLineBytes) int32_t b_zeros[kPanel] = {};

  PRIMLIB_INLINE static Bits levels(const T* from, int count) {
    if (count >= kLanes) return Bits(widen(from));
    const Bits bytes = load_first_bytes<Bits>(from, count);
    return Bits(widen(reinterpret_cast<const T*>(&bytes)));
  }

  template <int kRows, int kVectors>
  void sum_tile(const int64_t* rows, int column, int32_t* to) const {
    const int count = kVectors == 1 ? columns - column : kLanes;
    Bits sums[kRows][kVectors] = {}, totals[kVectors] = {};
    for (const Term& term : terms) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const int j = column + v * kLanes;
        const Bits weights =
            Bits(widen(b + term.b + j)) + (kInBytes ? Bits{} : load_as<Bits>(b_zeros + j));
        totals[v] += weights;
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          const Bits values = levels(a + term.a + rows[i] + j, count);
          sums[i][v] = kInBytes ? Bits(add_dots<Bytes>(Vec(values), Vec(weights), Vec(sums[i][v])))
                                : sums[i][v] + values * weights;
        }
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int j = column + v * kLanes;
      const Bits excess = totals[v] * load_as<Bits>(a_zeros + j);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) store_as(to + i * kPanel + j, sums[i][v] - excess);
    }
  }

  template <int kRows>
  void sum_rows(const int64_t* rows, int32_t* to) const {
    if (columns == kPanel) return sum_tile<kRows, kPanelVectors>(rows, 0, to);
    for (int column = 0; column < columns; column += kLanes) sum_tile<kRows, 1>(rows, column, to);
  }

  void sum(const int64_t* rows, int count, int32_t* to) const {
    int i = 0;
    for (; i + kRowsTogether <= count; i += kRowsTogether) {
      sum_rows<kRowsTogether>(rows + i, to + i * kPanel);
    }
    for (; i < count; ++i) sum_rows<1>(rows + i, to + i * kPanel);
  }
};

template <class T, bool kInBytes>
void contract_panel(const Contraction& job, std::span<const Term> terms, ChannelZeros zeros,
                    Requantisation how, int64_t column) {
  const int columns = std::min<int64_t>(job.columns - column, kPanel);
  const int8_t* b = static_cast<const int8_t*>(job.b.view.data);
  Channels<T, kInBytes> channels{static_cast<const T*>(job.a.data) + column,
                                 b + column / kPanel * job.b.panel_stride, terms, columns};
  if (zeros.of_a) std::copy_n(zeros.of_a + column, columns, channels.a_zeros);
  if (zeros.of_b) std::copy_n(zeros.of_b + column, columns, channels.b_zeros);

  // The main tile requantises them, as the earlier sums of a product with no terms.
  alignas(kLineBytes) int32_t sums[kWaitingRows * kPanel];
  how.old_c = {sums, kPanel, 1};
  if (how.column_scales) how.column_scales += column;
  Contraction ending = job;
  ending.columns = columns;
  ending.c = static_cast<float*>(advance(job.c, how.c_type, column));
  ending.accumulate = true;
  ending.upcoming = {};
  if (job.bias) ending.bias += column;
  for (int64_t row = 0; row < job.rows; row += kWaitingRows) {
    ending.rows = std::min<int64_t>(job.rows - row, kWaitingRows);
    ending.c_rows = job.c_rows + row;
    channels.sum(job.a_rows + row, ending.rows, sums);
    contract_integers(ending, std::span<const Term>{}, how);
  }
}

}  // namespace

void contract_integer_channels(const Contraction& job, std::span<const Term> terms, DataType a_type,
                               ChannelZeros zeros, const Requantisation& requantisation) {
  constexpr bool kLevelHoldsU8 = !std::is_same_v<Level, int8_t>;
  const auto contract = a_type == DataType::s8 ? contract_panel<int8_t, false>
                        : zeros.of_b           ? contract_panel<uint8_t, false>
                                               : contract_panel<uint8_t, kLevelHoldsU8>;
  for (int64_t column = 0; column < job.columns; column += kPanel) {
    contract(job, terms, zeros, requantisation, column);
  }
}

}  // namespace primlib
