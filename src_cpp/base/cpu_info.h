// What this CPU can run, and how large its caches are.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace primlib {

// The instruction sets that both the CPU and the operating system support, best first. The last
// is always "portable".
std::vector<std::string> supported_isas();

// Whether the AVX-512 kernels may use its extension for bf16.
bool multiplies_pairs();

// Whether the CPU has the dot product of bytes that the AVX-512 or the NEON kernels need.
bool multiplies_bytes();

// Bytes of data cache that one core can reach at each level. Typical sizes stand in for any that
// the system does not report.
struct CacheSizes {
  int64_t l1, l2, l3;
};
const CacheSizes& cache_sizes();

}  // namespace primlib
