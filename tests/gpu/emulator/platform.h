// Stands in for platform.cuh and for CUDA's built-ins. It includes no standard header, since each
// kernel is compiled apart.
#include "scheduler.h"

#define __device__
#define __global__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define memcpy __builtin_memcpy

#define UNARY(name)                                         \
  extern "C" double c_##name(double) __asm__(#name);        \
  inline float name(float x) { return float(c_##name(x)); } \
  inline double name(double x) { return c_##name(x); }
UNARY(erf)
UNARY(erfc)
UNARY(exp)
UNARY(expm1)
UNARY(fabs)
UNARY(log)
UNARY(log1p)
UNARY(rint)
UNARY(sqrt)
UNARY(tanh)

template <class T>
inline T fmax(T a, T b) {
  return a > b || b != b ? a : b;
}
template <class T>
inline T fmin(T a, T b) {
  return a < b || b != b ? a : b;
}
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float pow(float a, float b) { return __builtin_powf(a, b); }
inline double pow(double a, double b) { return __builtin_pow(a, b); }
#define fmaf __builtin_fmaf
#define roundf __builtin_roundf
#define exp2f __builtin_exp2f
inline float __fdividef(float a, float b) { return a / b; }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

template <class T>
inline T __shfl_sync(unsigned, T value, int lane) {
  return __builtin_bit_cast(T, exchange_in_warp(__builtin_bit_cast(unsigned, value), lane));
}
template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

inline unsigned floats_to_halves(float low, float high) {
  const auto bits = [](float x) -> unsigned {
    return __builtin_bit_cast(unsigned short, _Float16(x));
  };
  return bits(low) | bits(high) << 16;
}

inline unsigned floats_to_bfloats(float low, float high) {
  const auto bits = [](float x) {
    const unsigned wide = __float_as_uint(x);
    return x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  };
  return bits(low) | bits(high) << 16;
}

inline void* shared_memory() { return shared_memory_of(rank_in_gang()); }

template <class Word>
inline void post(Word* place, Word word) {
  *place = word;
  announce_post();
}

template <class Word, int kCount>
inline void peek(const Word* place, Word (&words)[kCount]) {
  if (reinterpret_cast<unsigned long>(place) % sizeof(words)) __builtin_trap();
  memcpy(words, place, sizeof(words));
}

inline void cluster_arrive() {}
inline void cluster_wait() { sync_gang(); }

template <class T>
inline const T* in_cluster_block(const T* shared, int rank) {
  const auto offset = reinterpret_cast<const char*>(shared) - static_cast<char*>(shared_memory());
  return reinterpret_cast<const T*>(static_cast<char*>(shared_memory_of(rank)) + offset);
}

template <class First, class Second>
struct Parameters {
  Parameters(void (*)(First, Second)) {}
  static void call(void (*kernel)(First, Second), const void* first, const void* second) {
    kernel(*static_cast<const First*>(first), *static_cast<const Second*>(second));
  }
  static constexpr int kBytes[] = {sizeof(First), sizeof(Second)};
};

#define EXPORT_KERNEL(name, cluster)                             \
  using Signature = decltype(Parameters(name));                  \
  extern "C" void entry(const void* first, const void* second) { \
    Signature::call(name, first, second);                        \
  }                                                              \
  extern "C" const int facts[] = {Signature::kBytes[0], Signature::kBytes[1], cluster};
