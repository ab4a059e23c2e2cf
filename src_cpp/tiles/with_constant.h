// From a small count that is known at run time to the template instance for it.
#pragma once

#include "simd/types.h"

namespace primlib {

// Calls `function.operator()<value>()` for a value from 1 to kMost.
template <int kMost, class Function>
PRIMLIB_INLINE void with_constant(int64_t value, const Function& function) {
  if (kMost == 1 || value == kMost) return function.template operator()<kMost>();
  if constexpr (kMost > 1) with_constant<kMost - 1>(value, function);
}

}  // namespace primlib
