// The binary layout of DLPack 1.3: its tensors, and the table of C functions that a type offers.
#pragma once

#include <cstdint>

namespace primlib::dlpack {

inline constexpr int32_t kCpu = 1;

// The code for one of NumPy's kinds of type. That of bf16 is 'V'.
constexpr uint8_t type_code(char kind) {
  return kind == 'i' ? 0 : kind == 'u' ? 1 : kind == 'f' ? 2 : kind == 'b' ? 6 : 4;
}

struct Version {
  uint32_t major = 1, minor = 3;
};

struct Tensor {
  void* data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *dims, *strides;
  uint64_t byte_offset;
};

struct OwnedTensor {
  Version version;
  void* owner;
  void (*release)(OwnedTensor*);
  uint64_t flags;
  Tensor tensor;
};

// Each function returns 0, or else sets Python's error.
struct Exchange {
  Version version;
  void *older, *allocate, *share;
  int (*adopt)(OwnedTensor*, void** object);
  int (*view)(void* object, Tensor*);
};

}  // namespace primlib::dlpack
