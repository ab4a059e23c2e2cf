// The words in which the host writes a formula, after it has defined `real` and kConstants.
#include "types.cuh"

template <class T, bool kIsPacked>
struct Tensor {
  using Type = T;
  static constexpr bool kPacked = kIsPacked;  // its fragments are contiguous and aligned
};

// The host derives one from Tensor for the output, 0, and for each input.
template <int kIndex>
struct Operand;

struct Constants {
  struct alignas(8) Slot {
    real value;
  } slots[kConstants + 1];

  __device__ real operator[](int index) const { return slots[index].value; }
};

// `in` holds one value of each input.
#define FORMULA(...)                                                                           \
  __device__ inline real compute([[maybe_unused]] real value, [[maybe_unused]] const real* in, \
                                 [[maybe_unused]] const Constants& c) {                        \
    return __VA_ARGS__;                                                                        \
  }
