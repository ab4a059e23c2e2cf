#include "python/executable.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "base/scratch.h"
#include "python/buffer.h"
#include "python/released_gil.h"

namespace primlib {

Slot::Slot(py::handle fields) {
  std::tie(arg, desc, location, is_output, in_place_slot, first_byte, end_byte, numpy_type,
           item_bytes, dims, strides) =
      fields.cast<std::tuple<py::object, py::object, int, bool, int64_t, int64_t, int64_t,
                             py::object, int64_t, std::vector<int64_t>, std::vector<int64_t>>>();
}

std::optional<char*> Slot::address_of(PyObject* argument) const {
  if (const Buffer* memory = as_buffer(argument)) {
    if (memory->location != location || (is_output && !memory->writable)) return {};
    if (memory->desc != desc.ptr() && !desc.equal(py::handle(memory->desc))) return {};
    return memory->data;
  }
  using Numpy = py::detail::npy_api;
  if (location != kHost || !Numpy::get().PyArray_Check_(argument)) return {};
  const py::detail::PyArray_Proxy* array = py::detail::array_proxy(argument);
  const int flags = Numpy::NPY_ARRAY_ALIGNED_ | (is_output ? Numpy::NPY_ARRAY_WRITEABLE_ : 0);
  if (array->descr != numpy_type.ptr() || (array->flags & flags) != flags) return {};
  if (static_cast<size_t>(array->nd) != dims.size()) return {};
  int64_t reversed_bytes = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (array->dimensions[axis] != dims[axis]) return {};
    if (dims[axis] <= 1) continue;
    if (array->strides[axis] != strides[axis] * item_bytes) return {};
    reversed_bytes += (dims[axis] - 1) * std::min<int64_t>(array->strides[axis], 0);
  }
  return array->data + reversed_bytes;
}

Executable::Executable(const py::sequence& slots, const py::sequence& steps,
                       std::vector<size_t> temporary_bytes, py::object callback,
                       py::set refused_if_unused, py::tuple absent, int location, bool is_long)
    : callback_(std::move(callback)),
      refused_if_unused_(std::move(refused_if_unused)),
      absent_(std::move(absent)),
      location_(location),
      is_long_(is_long) {
  for (py::handle fields : slots) slots_.emplace_back(fields);
  for (py::handle step : steps) {
    auto [kernel, buffers] = step.cast<std::pair<std::shared_ptr<Kernel>, std::vector<size_t>>>();
    if (buffers.size() > kMaxBuffers) throw std::invalid_argument("a step has too many buffers");
    steps_.push_back({std::move(kernel), std::move(buffers)});
  }
  for (size_t bytes : temporary_bytes) {
    temporary_offsets_.push_back(temporary_bytes_);
    temporary_bytes_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  }
  if (arity() > kMaxBuffers) throw std::invalid_argument("the op has too many arguments");
}

bool Executable::accepts_stream(PyObject* stream) const {
  static PyObject* const name = PyUnicode_InternFromString("_stream_location");
  const auto location = py::reinterpret_steal<py::object>(PyObject_GetAttr(stream, name));
  if (location) return PyLong_Check(location.ptr()) && PyLong_AsLong(location.ptr()) == location_;
  PyErr_Clear();
  return false;
}

bool Executable::look_up(PyObject* args, PyObject** arguments) const {
  if (!PyDict_CheckExact(args)) return false;
  if (static_cast<size_t>(PyDict_GET_SIZE(args)) > arity() && refuses_a_key(args)) return false;
  for (size_t i = 0; i < arity(); ++i) {
    arguments[i] = PyDict_GetItem(args, slots_[i].arg.ptr());
    if (!arguments[i]) return false;
  }
  return true;
}

bool Executable::refuses_a_key(PyObject* args) const {
  for (auto [key, value] : py::reinterpret_borrow<py::dict>(args)) {
    const auto is_key = [key = key](py::handle arg) { return arg.is(key); };
    if (std::ranges::any_of(slots_, is_key, &Slot::arg)) continue;
    if (std::any_of(absent_.begin(), absent_.end(), is_key)) return true;
    if (PySet_Contains(refused_if_unused_.ptr(), key.ptr()) == 1) return true;
  }
  return false;
}

bool Executable::accepts(PyObject* const* arguments, void** addresses) const {
  for (size_t i = 0; i < arity(); ++i) {
    const std::optional<char*> address = slots_[i].address_of(arguments[i]);
    if (!address) return false;
    addresses[i] = *address;
  }
  return !overlaps(addresses);
}

bool Executable::overlaps(void* const* addresses) const {
  for (size_t i = 0; i < arity(); ++i) {
    const Slot& output = slots_[i];
    if (!output.is_output) continue;
    for (size_t j = 0; j < arity(); ++j) {
      const Slot& other = slots_[j];
      const int64_t gap =
          reinterpret_cast<intptr_t>(addresses[j]) - reinterpret_cast<intptr_t>(addresses[i]);
      if (i == j || (gap == 0 && output.in_place_slot == static_cast<int64_t>(j))) continue;
      if (std::max(output.first_byte, gap + other.first_byte) <
          std::min(output.end_byte, gap + other.end_byte)) {
        return true;
      }
    }
  }
  return false;
}

void Executable::run(PyObject* stream, void* const* addresses) const {
  if (!is_native()) {
    py::list numbers(arity());
    for (size_t i = 0; i < arity(); ++i) numbers[i] = reinterpret_cast<uintptr_t>(addresses[i]);
    callback_(py::handle(stream), numbers);
    return;
  }
  const Scratch temporaries(temporary_bytes_);
  void* buffers[kMaxBuffers];
  for (const Step& step : steps_) {
    std::ranges::transform(step.buffers, buffers, [&](size_t index) -> void* {
      if (index < arity()) return addresses[index];
      return temporaries.data() + temporary_offsets_[index - arity()];
    });
    step.kernel->run(buffers);
  }
}

void Executable::run_from_python(PyObject* stream, PyObject* const* arguments,
                                 void* const* addresses) const {
  if (is_native() && !is_long_) return run(stream, addresses);
  // Another thread may now empty the argument map.
  py::tuple kept(arity());
  for (size_t i = 0; i < arity(); ++i) kept[i] = py::handle(arguments[i]);
  std::optional<ReleasedGil> released;
  if (is_native()) released.emplace();
  run(stream, addresses);
}

void bind_executable(py::module_& module) {
  py::class_<Executable, std::shared_ptr<Executable>>(module, "Executable")
      .def(py::init<const py::sequence&, const py::sequence&, std::vector<size_t>, py::object,
                    py::set, py::tuple, int, bool>())
      .def("run_checked", [](const Executable& self, py::handle stream, const py::tuple& memories) {
        std::vector<PyObject*> arguments;
        std::vector<void*> addresses;
        for (py::handle memory : memories) {
          arguments.push_back(memory.ptr());
          addresses.push_back(as_buffer(memory.ptr())->data);
        }
        self.run_from_python(stream.ptr(), arguments.data(), addresses.data());
      });
}

}  // namespace primlib
