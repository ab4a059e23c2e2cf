// A program with its argument table: the whole of the execute path.
//
// The table only accepts. Whatever it does not recognise as right goes to Python, which either
// converts the arguments or says what is wrong with them.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/kernel.h"

namespace primlib {

namespace py = pybind11;

// Arguments and temporaries of one execution; with all its post-ops an op stays far below this.
inline constexpr size_t kMaxBuffers = 256;

// One argument. primlib/runtime/executable.py describes the fields.
struct Slot {
  explicit Slot(py::handle fields);

  // The start of the buffer, if `argument` is a Memory or NumPy array that fits.
  std::optional<char*> address_of(PyObject* argument) const;

  py::object arg, desc, numpy_type;
  int location;
  bool is_output;
  int64_t in_place_slot, first_byte, end_byte, item_bytes;
  std::vector<int64_t> dims, strides;
};

struct Step {
  std::shared_ptr<Kernel> kernel;
  std::vector<size_t> buffers;  // arguments first, then temporaries
};

class Executable {
 public:
  // `callback(stream, addresses)`, unless it is None, runs in place of native steps.
  Executable(const py::sequence& slots, const py::sequence& steps,
             std::vector<size_t> temporary_bytes, py::object callback, py::set refused_if_unused,
             py::tuple absent, int location, bool is_long);

  size_t arity() const { return slots_.size(); }
  bool is_long() const { return is_long_; }
  bool is_native() const { return callback_.is_none(); }

  bool accepts_stream(PyObject* stream) const;
  // Finds each argument in the dict `args`; the references are borrowed.
  bool look_up(PyObject* args, PyObject** arguments) const;
  bool accepts(PyObject* const* arguments, void** addresses) const;

  // Needs the GIL unless it is native.
  void run(PyObject* stream, void* const* addresses) const;
  // Keeps the arguments alive, and lets go of the GIL if the work is long.
  void run_from_python(PyObject* stream, PyObject* const* arguments, void* const* addresses) const;

 private:
  bool overlaps(void* const* addresses) const;
  bool refuses_a_key(PyObject* args) const;

  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<size_t> temporary_offsets_;
  size_t temporary_bytes_ = 0;
  py::object callback_;
  py::set refused_if_unused_;
  py::tuple absent_;
  int location_;
  bool is_long_;
};

void bind_executable(py::module_& module);

}  // namespace primlib
