// Depthwise products of 8-bit integers, for any window and any zero points. Each channel has a lane
// of 32 bits, so sums are exact modulo 2^32.
#pragma once

#include "tiles/integers/contraction_of_integers.h"

namespace primlib {

// Each has a value for every column, or is null for zeros.
struct ChannelZeros {
  const int32_t *of_a, *of_b;  // The second are negated.
};

// Column j sums (a - its zero) * (b - its zero) over the terms, both taken at channel j. a is s8 or
// u8, and b is s8 in whole panels. The job has tables of rows, and does not accumulate.
void contract_integer_channels(const Contraction& job, std::span<const Term> terms, DataType a_type,
                               ChannelZeros zeros, const Requantisation& requantisation);

}  // namespace primlib
