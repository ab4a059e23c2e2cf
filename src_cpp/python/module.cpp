// primlib._native. It is private: primlib/runtime hands it only what it has checked.
#include <pybind11/stl.h>

#include "python/buffer.h"
#include "python/errors.h"
#include "python/executable.h"

namespace primlib {

void bind_machine(py::module_& module);
void bind_pipeline(py::module_& module);
void bind_primitive(py::module_& module);

namespace {

Plan to_plan(py::handle value) {
  if (value.is_none()) return Plan();
  if (PyLong_Check(value.ptr())) return Plan(value.cast<int64_t>());
  if (PyFloat_Check(value.ptr())) return Plan(value.cast<double>());
  if (PyUnicode_Check(value.ptr())) return Plan(value.cast<std::string>());
  std::vector<Plan> items;
  for (py::handle item : value) items.push_back(to_plan(item));
  std::vector<std::string> names;
  if (!PyTuple_CheckExact(value.ptr()) && !PyList_CheckExact(value.ptr())) {
    names = value.attr("_fields").cast<std::vector<std::string>>();
  }
  return Plan(std::move(items), std::move(names));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator(set_python_error);
  py::class_<Kernel, std::shared_ptr<Kernel>>(module, "Kernel")
      .def(py::init([](const std::string& isa, const std::string& name, py::handle plan) {
        return std::shared_ptr<Kernel>(make_kernel(isa, name, to_plan(plan)));
      }));
  bind_buffer(module);
  bind_executable(module);
  bind_machine(module);
  bind_pipeline(module);
  bind_primitive(module);
}

}  // namespace primlib
