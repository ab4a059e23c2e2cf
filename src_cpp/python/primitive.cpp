// The base of primlib.Primitive. It is a plain CPython type, since pybind11's dispatch alone would
// take longer than a small execution.
#include "python/errors.h"
#include "python/executable.h"

namespace primlib {
namespace {

struct Primitive {
  PyObject base;
  PyObject* owner;
  const Executable* executable;  // null where every call needs Python
};

PyObject* new_primitive(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject* owner;
  if (!PyArg_ParseTuple(args, "O", &owner)) return nullptr;
  auto* self = reinterpret_cast<Primitive*>(type->tp_alloc(type, 0));
  if (!self) return nullptr;
  self->owner = Py_NewRef(owner);
  if (py::isinstance<Executable>(owner)) self->executable = py::cast<const Executable*>(owner);
  return &self->base;
}

void delete_primitive(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_DECREF(reinterpret_cast<Primitive*>(self)->owner);
  type->tp_free(self);
  Py_DECREF(type);
}

bool run_if_accepted(const Executable& executable, PyObject* stream, PyObject* args) {
  PyObject* arguments[kMaxBuffers];
  void* addresses[kMaxBuffers];
  if (!executable.accepts_stream(stream) || !executable.look_up(args, arguments) ||
      !executable.accepts(arguments, addresses)) {
    return false;
  }
  executable.run_from_python(stream, arguments, addresses);
  return true;
}

PyObject* execute(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  try {
    const Executable* executable = reinterpret_cast<Primitive*>(self)->executable;
    if (executable && count == 2 && !keywords && run_if_accepted(*executable, args[0], args[1])) {
      Py_RETURN_NONE;
    }
    const py::object in_python = py::handle(self).attr("_check_and_execute");
    return PyObject_Vectorcall(in_python.ptr(), args, count, keywords);
  } catch (const std::exception&) {
    set_python_error(std::current_exception());
    return nullptr;
  }
}

PyMethodDef methods[] = {
    {"execute", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(execute)),
     METH_FASTCALL | METH_KEYWORDS,
     "execute($self, stream, args)\n--\n\n"
     "Runs on `stream`. `args` maps each Arg to a Memory, or to an array whose layout matches."},
    {}};

PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(new_primitive)},
                       {Py_tp_dealloc, reinterpret_cast<void*>(delete_primitive)},
                       {Py_tp_methods, methods},
                       {}};

PyType_Spec spec = {"primlib._native.Primitive", sizeof(Primitive), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

}  // namespace

void bind_primitive(py::module_& module) {
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  module.attr("Primitive") = py::reinterpret_steal<py::object>(type);
}

}  // namespace primlib
