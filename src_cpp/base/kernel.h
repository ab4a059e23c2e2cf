// A kernel is built once from a plan, and then only run.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "base/plan.h"

namespace primlib {

class Kernel {
 public:
  virtual ~Kernel() = default;

  // `buffers` holds the start of each buffer that the kernel's step names, in the step's order; the
  // plan holds any offset. May be called from many threads at once, without the GIL. Throws
  // std::invalid_argument, before it writes anything, for bad values such as an index out of range.
  virtual void run(void* const* buffers) const = 0;
};

using KernelFactory = std::unique_ptr<Kernel> (*)(const Plan&);

bool register_kernel(const char* isa, const char* name, KernelFactory factory);

// Loads the library of `isa` at first use. The caller has checked that this CPU can run it.
std::unique_ptr<Kernel> make_kernel(const std::string& isa, const std::string& name,
                                    const Plan& plan);

// Offers a Kernel subclass with a `(const Plan&)` constructor to Python under its own name.
#define PRIMLIB_KERNEL(Class)                                                                      \
  [[maybe_unused]] static const bool registered_##Class = ::primlib::register_kernel(              \
      PRIMLIB_ISA, #Class, [](const ::primlib::Plan& plan) -> std::unique_ptr<::primlib::Kernel> { \
        return std::make_unique<Class>(plan);                                                      \
      })

}  // namespace primlib
