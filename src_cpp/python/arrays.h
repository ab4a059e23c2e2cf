// NumPy's and PyTorch's arrays, read and made without their Python interfaces.
#pragma once

#include <pybind11/numpy.h>

#include <string>
#include <vector>

#include "base/lent_threads.h"

namespace primlib {

namespace py = pybind11;

// The arguments of one call, as the key of its script and the addresses of its arrays.
class Signature {
 public:
  // False if only Python can tell what `argument` means.
  bool add(PyObject* argument);
  // Whether PyTorch, if it is involved, has nothing to record about this call.
  bool is_plain() const;

  py::bytes key() const { return key_; }
  const std::vector<char*>& addresses() const { return addresses_; }
  const OpenMp* lender() const;

 private:
  bool add_parameter(PyObject* value, bool may_nest);
  bool add_numpy_value(PyObject* value);  // a scalar or a dtype
  bool add_numpy(PyObject* array);
  bool add_tensor(PyObject* tensor);
  template <class... T>
  bool note(T... values) {
    (key_.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
    return true;
  }

  std::string key_;
  std::vector<char*> addresses_;
  bool has_tensor_ = false, requires_grad_ = false;
};

// A dense result on the host. primlib/tracing/plan.py describes the fields.
class NewArray {
 public:
  explicit NewArray(py::handle fields);

  // An array with arbitrary contents, which start at `*data`.
  py::object make(char** data) const { return is_tensor_ ? make_tensor(data) : make_numpy(data); }

 private:
  py::object make_numpy(char** data) const;
  py::object make_tensor(char** data) const;

  bool is_tensor_;
  py::dtype numpy_type_;
  size_t bytes_;
  std::vector<Py_intptr_t> dims_, strides_;
};

void bind_arrays(py::module_& module);

}  // namespace primlib
