// What Python may ask of the machine: instruction sets, caches, threads and aligned memory.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "base/cpu_info.h"
#include "base/rehearsal.h"
#include "base/scratch.h"
#include "base/thread_pool.h"

namespace py = pybind11;

namespace primlib {
namespace {

py::array_t<uint8_t> zeroed_bytes(size_t count) {
  auto block = std::make_unique<Block>(allocate_zeroed(count));
  const py::capsule owner(block.get(), [](void* held) { delete static_cast<Block*>(held); });
  return py::array_t<uint8_t>(count, reinterpret_cast<uint8_t*>(block.release()->get()), owner);
}

py::list rehearse(const py::function& call) {
  std::vector<ParallelLoop> loops;
  set_rehearsal(&loops);
  const auto result = py::reinterpret_steal<py::object>(PyObject_CallNoArgs(call.ptr()));
  set_rehearsal(nullptr);
  if (!result) throw py::error_already_set();
  py::list listed;
  for (const auto& loop : loops) listed.append(std::tuple(loop.seconds, loop.tasks, loop.threads));
  return listed;
}

}  // namespace

void bind_machine(py::module_& module) {
  module.attr("MAX_THREADS") = kMaxThreads;
  module.def("set_num_threads", set_num_threads);
  module.def("get_num_threads", num_threads);
  module.def("rehearse", rehearse);
  module.def("supported_isas", supported_isas);
  module.def("multiplies_pairs", multiplies_pairs);
  module.def("multiplies_bytes", multiplies_bytes);
  module.def("cache_sizes", [] {
    const auto [l1, l2, l3] = cache_sizes();
    return std::tuple(l1, l2, l3);
  });
  module.def("zeroed_bytes", zeroed_bytes);
}

}  // namespace primlib
