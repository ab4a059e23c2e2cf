#include "base/cpu_info.h"

#include <fstream>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace primlib {
namespace {

// Asks sysfs, since sysconf reports the L3 of a whole socket even where a core reaches one slice.
int64_t data_cache_bytes(int level, int64_t typical) {
  for (int index = 0;; ++index) {
    const std::string cache = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int its_level = 0;
    int64_t kibibytes = 0;
    std::string type;
    if (!(std::ifstream(cache + "/level") >> its_level)) return typical;
    std::ifstream(cache + "/type") >> type;
    std::ifstream(cache + "/size") >> kibibytes;
    if (its_level == level && type != "Instruction" && kibibytes > 0) return kibibytes << 10;
  }
}

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> isas;
#if defined(__x86_64__)
  // The builtin also checks that the operating system saves the wide registers. Older versions of
  // Clang do not know F16C by name.
  unsigned eax, ebx, ecx = 0, edx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (ecx & bit_F16C);
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  if (avx512) isas.push_back("avx512");
  if (avx2) isas.push_back("avx2");
#elif defined(__aarch64__)
  isas.push_back("neon");
#endif
  isas.push_back("portable");
  return isas;
}

bool multiplies_pairs() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool multiplies_bytes() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#else
  return false;
#endif
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes{.l1 = data_cache_bytes(1, 32 << 10),
                                .l2 = data_cache_bytes(2, 512 << 10),
                                .l3 = data_cache_bytes(3, 8 << 20)};
  return sizes;
}

}  // namespace primlib
