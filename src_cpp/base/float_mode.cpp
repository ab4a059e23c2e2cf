#include "base/float_mode.h"

namespace primlib {

#if defined(__x86_64__)
constexpr FloatMode kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
FloatMode float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(FloatMode mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr FloatMode kFlushBits = 1 << 24;  // FPCR's flush-to-zero.
FloatMode float_mode() {
  FloatMode mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr FloatMode kFlushBits = 0;
FloatMode float_mode() { return 0; }
void set_float_mode(FloatMode) {}
#endif

FlushDenormals::FlushDenormals() : saved_(float_mode()) { set_float_mode(saved_ | kFlushBits); }

}  // namespace primlib
