// The floating-point control register: rounding direction and the handling of denormals.
#pragma once

#include <cstdint>

namespace primlib {

using FloatMode = uint64_t;

FloatMode float_mode();
void set_float_mode(FloatMode mode);

// While it lives, denormal inputs and results count as zero, which spares the slow path that many
// CPUs take for them. Parallel loops started meanwhile hand the mode on to their workers.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals() { set_float_mode(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  FloatMode saved_;
};

}  // namespace primlib
