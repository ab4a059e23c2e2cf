// Floats of 8 and 4 bits and integers of 4, each in a byte. They convert as ml_dtypes does.
#include "types.cuh"

// Only 5 bits of exponent give infinities, and 2 give no NaN either.
template <int kExponentBits, int kMantissaBits>
struct Minifloat : Narrow {
  static constexpr unsigned kSign = 1u << (kExponentBits + kMantissaBits);
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr int kShift = 23 - kMantissaBits;
  static constexpr unsigned kRebias = (127u - kBias) << 23;
  static constexpr float kSmallestNormal = 2.0f / (1 << kBias);
  static constexpr float kSmallest = kSmallestNormal / (1 << kMantissaBits);
  static constexpr unsigned kOverflow = kExponentBits == 5 ? 0x7c : kSign - 1;

  __device__ float decode() const {
    const unsigned size = code & (kSign - 1);
    unsigned bits = (size << kShift) + kRebias;
    if (size < 1u << kMantissaBits) bits = bits_as<unsigned>(float(size) * kSmallest);
    if (kExponentBits > 2 && size >= kOverflow) bits |= 0x7f800000u;
    return bits_as<float>(code & kSign ? bits | 0x80000000u : bits);
  }

  __device__ static unsigned encode(float value) {
    const unsigned sign = bits_as<int>(value) < 0 ? kSign : 0;
    if (value != value) return sign ^ (kExponentBits == 2 ? kSign : kOverflow | 2);
    const unsigned size = bits_as<unsigned>(value) & 0x7fffffffu;
    const float real_size = bits_as<float>(size);
    if (real_size < kSmallestNormal) return sign | unsigned(rint(real_size / kSmallest));
    const unsigned half = (size >> kShift & 1) + (1u << (kShift - 1)) - 1;
    const unsigned rounded = (size - kRebias + half) >> kShift;
    return sign | (rounded < kOverflow ? rounded : kOverflow);
  }
};

struct PowerOfTwo : Narrow {
  __device__ float decode() const {
    return bits_as<float>(unsigned(code) << 23 | (code == 0 || code == 0xff ? 0x400000u : 0));
  }

  __device__ static unsigned encode(float value) {
    const int bits = bits_as<int>(value);
    if (bits <= 0 || bits >= 0x7f800000) return 0xff;
    return bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
  }
};

template <int kLowest>
struct Nibble : Narrow {
  __device__ float decode() const { return float(((code - kLowest) & 15) + kLowest); }

  template <class Real>
  __device__ static unsigned encode(Real value) {
    const int whole = saturate<signed char>(value);
    return (whole < kLowest ? kLowest : whole > kLowest + 15 ? kLowest + 15 : whole) & 15;
  }
};
