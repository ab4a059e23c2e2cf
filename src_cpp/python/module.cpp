// primlib._native. It is private: primlib/runtime hands it only what it has checked.
#include <pybind11/stl.h>

#include <cstdlib>
#include <map>

#include "python/buffer.h"
#include "python/errors.h"
#include "python/executable.h"

namespace primlib {

void bind_machine(py::module_& module);
void bind_pipeline(py::module_& module);
void bind_primitive(py::module_& module);
void bind_script(py::module_& module);

namespace {

// Read once for each NamedTuple class, which is then never freed. The GIL guards it.
const Plan::Names& field_names(py::handle type) {
  static std::map<PyObject*, Plan::Names> known;
  auto found = known.find(type.ptr());
  if (found == known.end()) {
    found = known.emplace(type.inc_ref().ptr(), type.attr("_fields").cast<Plan::Names>()).first;
  }
  return found->second;
}

Plan to_plan(py::handle value) {
  if (value.is_none()) return Plan();
  if (PyLong_Check(value.ptr())) return Plan(value.cast<int64_t>());
  if (PyFloat_Check(value.ptr())) return Plan(value.cast<double>());
  if (PyUnicode_Check(value.ptr())) return Plan(value.cast<std::string>());
  const py::tuple given = py::reinterpret_borrow<py::object>(value);
  std::vector<Plan> items;
  items.reserve(given.size());
  for (py::handle item : given) items.push_back(to_plan(item));
  const bool is_named = !PyTuple_CheckExact(value.ptr()) && !PyList_CheckExact(value.ptr());
  return Plan(std::move(items), is_named ? &field_names(py::type::handle_of(value)) : nullptr);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator(set_python_error);
  py::class_<Kernel, std::shared_ptr<Kernel>>(module, "Kernel")
      .def(py::init([](const std::string& isa, const std::string& name, py::handle plan) {
        return std::shared_ptr<Kernel>(make_kernel(isa, name, to_plan(plan)));
      }));
  // Python's own lookup of a missing name would be a third of the time to make a cached primitive.
  module.def("getenv", [](const char* name) {
    const char* value = std::getenv(name);
    return py::bytes(value ? value : "");
  });
  bind_buffer(module);
  bind_executable(module);
  bind_machine(module);
  bind_pipeline(module);
  bind_primitive(module);
  bind_script(module);
}

}  // namespace primlib
