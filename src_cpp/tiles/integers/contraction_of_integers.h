// The main tile on 8-bit integers. Sums are exact modulo 2^32, and all that follows from them has
// the same bits on every instruction set.
//
// The job counts its depth, and the strides of a and b, in steps of kStepDepth values:
//
//   level(i, k)  = ((const Level*)((const int32_t*)a + i * row_stride + step * column_stride))[t]
//   weight(k, j) = ((const int8_t*)((const Bytes*)b + step * row_stride + j))[t]
//
// where k = step * kStepDepth + t. b is read in whole vectors, and holds `LoadedBytes` if it is
// `in_pairs`. c has elements of `c_type`, which
// its strides count, and holds s32 sums beforehand if the job accumulates.
#pragma once

#include <span>

#include "simd/integers.h"
#include "tiles/contraction/contraction.h"

namespace primlib {

// rows[i] * columns[j], such as a zero point times the sums of the other factor.
struct Correction {
  const int32_t* rows;     // Null for ones, in the first correction only.
  const int32_t* columns;  // Null for ones.
};

// What becomes of the finished sums, in registers and in this order. Each operation rounds.
struct Requantisation {
  std::span<const Correction> corrections = {};  // Added to the sums.
  // Of s32, f32, s8 and u8. With s32, only the job's bias and ReLU follow. That bias holds s32
  // values, and its addition saturates.
  DataType c_type = DataType::s32;
  const float* column_scales = nullptr;
  const float* row_scales = nullptr;
  bool adds_c = false;  // Whether the f32 values in c are added. The job's bias and ReLU follow.
  float factor = 1, zero_point = 0;  // For 8 bits: value * factor + zero_point.
  // Where earlier calls left what `accumulate` or `adds_c` adds, if that is not in c.
  View old_c = {};
  const int64_t* old_rows = nullptr;  // In place of its stride.
  bool prefetches_c = false;          // For 32-bit results that are too many for the caches.
};

constexpr Term kOneTerm[] = {{0, 0}};

// With `raises`, which needs kMayRaiseBytes, the levels are s8, and each weight counts as 128 more.
void contract_integers(const Contraction& job, std::span<const Term> terms,
                       const Requantisation& requantisation, bool raises = false);
void contract_integers(const Contraction& job, const Requantisation& requantisation,
                       bool raises = false);

// For weights that `are_small` (simd/small_weights.h). The levels are u8, and contiguous. One more
// step of them is read after an odd depth.
void contract_small_integers(const Contraction& job, std::span<const Term> terms,
                             const Requantisation& requantisation);

// On AVX-512, for one vector of columns. The levels are s8, and contiguous. Each counts as 128
// more.
void contract_signed_integers(const Contraction& job, std::span<const Term> terms,
                              const Requantisation& requantisation);

// As in contraction.h, two more tiles serve few rows, on plain weights that they read once. The
// levels are contiguous, the depth and b's strides count bytes, and c is overwritten with s32 sums.

// For s8 weights that are contiguous along the depth. Writes up to three more columns.
void contract_integers_by_dots(const Contraction& job, bool raises);

// For row-major s8 or u8, as `pack_bytes` shifts them. Writes whole panels, which should fit in the
// first-level cache.
void contract_integers_by_rows(const Contraction& job, bool raises);

// For many groups of `span` channels on both sides, a power of two from kStepDepth to kLanes.
// Column j meets only the levels of its own group, which lie where its columns do. Each term has
// all the steps of a group. A row of b is a panel of 1, 2 or 4 vectors, and the v-th of those holds
// the v-th share of the columns of each group in the panel.
void contract_integers_in_groups(const Contraction& job, std::span<const Term> terms,
                                 const Requantisation& requantisation, int span);

}  // namespace primlib
