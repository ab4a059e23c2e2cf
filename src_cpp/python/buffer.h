// The base of primlib.Memory: what the execute path reads without calling back into Python.
#pragma once

#include <pybind11/pybind11.h>

namespace primlib {

// The location of host memory. That of device memory is the index of its GPU.
inline constexpr int kHost = -1;

struct Buffer {
  PyObject base;
  char* data;
  PyObject* desc;
  int location;
  int writable;
};

// Null unless `object` is a Buffer.
const Buffer* as_buffer(PyObject* object);

void bind_buffer(pybind11::module_& module);

}  // namespace primlib
