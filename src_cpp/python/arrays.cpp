#include "python/arrays.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/recycled.h"
#include "python/dlpack.h"

namespace primlib {
namespace {

using Numpy = py::detail::npy_api;

constexpr size_t kMaxRank = 12;
constexpr Py_ssize_t kLongestSequence = 2 * kMaxRank;

// What primlib/tracing/pytorch.py hands over once a program has shown a tensor. Never freed.
struct Pytorch {
  std::vector<PyTypeObject*> tensor_types;
  const dlpack::Exchange* exchange = nullptr;
  PyObject* is_plain = nullptr;
  OpenMp openmp = {};
} pytorch;

PyTypeObject* numpy_number;
// Their instances are keyed by address.
std::vector<PyTypeObject*> token_types;

bool is_among(const std::vector<PyTypeObject*>& types, PyObject* object) {
  return std::ranges::find(types, Py_TYPE(object)) != types.end();
}

PyTypeObject* kept_type(py::type type) {
  return reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

bool is_true(PyObject* new_reference) {
  if (!new_reference) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(new_reference).ptr() == Py_True;
}

// The order of a type of one byte is '|'.
bool is_native(PyObject* numpy_type) {
  const char order = py::detail::array_descriptor_proxy(numpy_type)->byteorder;
  return order == '=' || order == '|';
}

struct TensorOwner {
  Recycled memory;
  std::array<int64_t, kMaxRank> dims = {}, strides = {};
  dlpack::OwnedTensor owned = {};
};

}  // namespace

bool Signature::add(PyObject* argument) {
  if (Py_TYPE(argument) == Numpy::get().PyArray_Type_) return add_numpy(argument);
  if (is_among(pytorch.tensor_types, argument)) return add_tensor(argument);
  return add_parameter(argument, true);
}

bool Signature::add_parameter(PyObject* value, bool may_nest) {
  const bool is_constant = value == Py_None || value == Py_Ellipsis || PyBool_Check(value);
  if (is_constant || is_among(token_types, value)) {
    return note('o', value);
  }
  if (PyFloat_Check(value)) return note('f', PyFloat_AS_DOUBLE(value));
  if (PyLong_Check(value)) {
    int overflows;
    return note('i', PyLong_AsLongLongAndOverflow(value, &overflows)) && !overflows;
  }
  if (PyUnicode_Check(value) && PyUnicode_IS_ASCII(value)) {
    const Py_ssize_t length = PyUnicode_GET_LENGTH(value);
    note('s', length);
    key_.append(static_cast<const char*>(PyUnicode_DATA(value)), length);
    return true;
  }
  if (!may_nest || !(PyTuple_Check(value) || PyList_Check(value))) return add_numpy_value(value);
  const Py_ssize_t length = PySequence_Fast_GET_SIZE(value);
  PyObject** items = PySequence_Fast_ITEMS(value);
  return length <= kLongestSequence && note('(', length) &&
         std::all_of(items, items + length, [&](PyObject* it) { return add_parameter(it, false); });
}

bool Signature::add_numpy_value(PyObject* value) {
  if (Numpy::get().PyArrayDescr_Check_(value)) {
    return is_native(value) && note('d', py::detail::array_descriptor_proxy(value)->type_num);
  }
  if (!PyObject_TypeCheck(value, numpy_number)) return false;
  const py::buffer_info bits = py::reinterpret_borrow<py::buffer>(value).request();
  note('n', Py_TYPE(value));
  key_.append(static_cast<const char*>(bits.ptr), bits.itemsize);
  return true;
}

bool Signature::add_numpy(PyObject* object) {
  const auto* array = py::detail::array_proxy(object);
  const auto* type = py::detail::array_descriptor_proxy(array->descr);
  if (!(array->flags & Numpy::NPY_ARRAY_ALIGNED_) || !is_native(array->descr)) return false;
  note('a', type->type_num, array->flags & Numpy::NPY_ARRAY_WRITEABLE_, array->nd);
  for (int axis = 0; axis < array->nd; ++axis) note(array->dimensions[axis], array->strides[axis]);
  addresses_.push_back(array->data);
  return true;
}

bool Signature::add_tensor(PyObject* object) {
  static PyObject* const requires_grad = PyUnicode_InternFromString("requires_grad");
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  has_tensor_ = true;
  requires_grad_ = requires_grad_ || is_true(PyObject_GetAttr(object, requires_grad));
  if (is_true(PyObject_CallMethodNoArgs(object, is_neg))) return false;
  dlpack::Tensor tensor;
  if (pytorch.exchange->view(object, &tensor) != 0) {
    PyErr_Clear();
    return false;
  }
  char* const data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  const bool is_aligned = reinterpret_cast<uintptr_t>(data) * 8 % tensor.bits == 0;
  if (tensor.device_type != dlpack::kCpu || !tensor.data || !is_aligned) return false;
  note('t', tensor.type_code, tensor.bits, tensor.lanes, tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) note(tensor.dims[axis], tensor.strides[axis]);
  addresses_.push_back(data);
  return true;
}

bool Signature::is_plain() const {
  return !has_tensor_ ||
         is_true(PyObject_CallOneArg(pytorch.is_plain, requires_grad_ ? Py_True : Py_False));
}

const OpenMp* Signature::lender() const {
  return has_tensor_ && pytorch.openmp.parallel ? &pytorch.openmp : nullptr;
}

NewArray::NewArray(py::handle fields) {
  using Sizes = std::vector<Py_intptr_t>;
  std::tie(is_tensor_, numpy_type_, bytes_, dims_, strides_) =
      fields.cast<std::tuple<bool, py::dtype, size_t, Sizes, Sizes>>();
  if (dims_.size() > kMaxRank) throw std::invalid_argument("a result has too many axes");
  for (Py_intptr_t& stride : strides_) stride *= is_tensor_ ? 1 : numpy_type_.itemsize();
}

py::object NewArray::make_numpy(char** data) const {
  auto memory = std::make_unique<Recycled>(bytes_);
  py::capsule owner(memory.get(), [](void* held) { delete static_cast<Recycled*>(held); });
  *data = reinterpret_cast<char*>(memory.release()->data());
  const Numpy& numpy = Numpy::get();
  auto array = py::reinterpret_steal<py::object>(numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, numpy_type_.inc_ref().ptr(), static_cast<int>(dims_.size()),
      dims_.data(), strides_.data(), *data, Numpy::NPY_ARRAY_WRITEABLE_, nullptr));
  if (!array) throw py::error_already_set();
  numpy.PyArray_SetBaseObject_(array.ptr(), owner.release().ptr());
  return array;
}

py::object NewArray::make_tensor(char** data) const {
  auto* owner = new TensorOwner{Recycled(bytes_)};
  *data = reinterpret_cast<char*>(owner->memory.data());
  std::ranges::copy(dims_, owner->dims.begin());
  std::ranges::copy(strides_, owner->strides.begin());
  const char kind = numpy_type_.kind();
  owner->owned.owner = owner;
  owner->owned.release = [](dlpack::OwnedTensor* it) {
    delete static_cast<TensorOwner*>(it->owner);
  };
  owner->owned.tensor = {
      .data = *data,
      .device_type = dlpack::kCpu,
      .device_id = 0,
      .rank = static_cast<int32_t>(dims_.size()),
      .type_code = dlpack::type_code(kind),
      .bits = static_cast<uint8_t>(8 * numpy_type_.itemsize()),
      .lanes = 1,
      .dims = owner->dims.data(),
      .strides = owner->strides.data(),
      .byte_offset = 0,
  };
  void* tensor;
  if (pytorch.exchange->adopt(&owner->owned, &tensor) != 0) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(static_cast<PyObject*>(tensor));
}

void bind_arrays(py::module_& module) {
  numpy_number = kept_type(py::module_::import("numpy").attr("number"));
  module.def("key_by_address", [](py::type type) { token_types.push_back(kept_type(type)); });
  module.def("meet_pytorch", [](const std::vector<py::type>& types, const py::capsule& exchange,
                                py::object is_plain, std::array<uintptr_t, 4> openmp) {
    const auto* table = exchange.get_pointer<const dlpack::Exchange>();
    if (table->version.major != dlpack::Version().major || !table->view) return;
    pytorch.exchange = table;
    pytorch.is_plain = is_plain.release().ptr();
    pytorch.openmp = std::bit_cast<OpenMp>(openmp);
    for (const py::type& type : types) pytorch.tensor_types.push_back(kept_type(type));
  });
}

}  // namespace primlib
