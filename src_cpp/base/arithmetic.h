// Arithmetic on sizes.
#pragma once

#include <cstdint>

namespace primlib {

// How many pieces of `size` cover `count`.
constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace primlib
