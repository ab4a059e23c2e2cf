#include "base/kernel.h"

#include <dlfcn.h>

#include <map>

namespace primlib {
namespace {

// By instruction set, then by name. The GIL guards it: kernels are only made from Python.
std::map<std::string, std::map<std::string, KernelFactory>> factories;

void load_library(const std::string& isa) {
  Dl_info self;
  dladdr(&factories, &self);
  const std::string path = self.dli_fname;
  const std::string library = path.substr(0, path.rfind('/')) + "/libprimlib_" + isa + ".so";
  if (!dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) throw std::runtime_error(dlerror());
}

}  // namespace

bool register_kernel(const char* isa, const char* name, KernelFactory factory) {
  return factories[isa].emplace(name, factory).second;
}

std::unique_ptr<Kernel> make_kernel(const std::string& isa, const std::string& name,
                                    const Plan& plan) {
  if (!factories.contains(isa)) load_library(isa);
  const auto found = factories[isa].find(name);
  if (found == factories[isa].end()) throw std::logic_error("no kernel is named " + name);
  return found->second(plan);
}

}  // namespace primlib
