#include "python/buffer.h"

#include <structmember.h>

namespace primlib {
namespace {

PyTypeObject* buffer_type = nullptr;

PyObject* new_buffer(PyTypeObject* type, PyObject* args, PyObject*) {
  unsigned long long address;
  PyObject* desc;
  int location, writable;
  if (!PyArg_ParseTuple(args, "OKip", &desc, &address, &location, &writable)) return nullptr;
  auto* self = reinterpret_cast<Buffer*>(type->tp_alloc(type, 0));
  if (!self) return nullptr;
  self->data = reinterpret_cast<char*>(address);
  self->desc = Py_NewRef(desc);
  self->location = location;
  self->writable = writable;
  return &self->base;
}

void delete_buffer(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_DECREF(reinterpret_cast<Buffer*>(self)->desc);
  type->tp_free(self);
  Py_DECREF(type);
}

PyMemberDef members[] = {
    {"desc", T_OBJECT, offsetof(Buffer, desc), READONLY, "The memory's descriptor."},
    {"_address", T_ULONGLONG, offsetof(Buffer, data), READONLY, nullptr},
    {"_location", T_INT, offsetof(Buffer, location), READONLY, nullptr},
    {"_writable", T_INT, offsetof(Buffer, writable), READONLY, nullptr},
    {}};

PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(new_buffer)},
                       {Py_tp_dealloc, reinterpret_cast<void*>(delete_buffer)},
                       {Py_tp_members, members},
                       {}};

PyType_Spec spec = {"primlib._native.Buffer", sizeof(Buffer), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

}  // namespace

const Buffer* as_buffer(PyObject* object) {
  return PyObject_TypeCheck(object, buffer_type) ? reinterpret_cast<Buffer*>(object) : nullptr;
}

void bind_buffer(pybind11::module_& module) {
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw pybind11::error_already_set();
  buffer_type = reinterpret_cast<PyTypeObject*>(type);
  module.attr("Buffer") = pybind11::handle(type);
}

}  // namespace primlib
