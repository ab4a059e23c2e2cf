// A traced function for one signature: it makes the results and runs every step, in one call.
//
// It checks nothing. Its key holds all that Python looked at when it planned the steps.
#include <pybind11/stl.h>

#include <algorithm>

#include "base/recycled.h"
#include "python/arrays.h"
#include "python/errors.h"
#include "python/executable.h"
#include "python/released_gil.h"

namespace primlib {
namespace {

class Script {
 public:
  // A base, and bytes from it. The bases are the arrays, the results, the temporaries, and 0.
  using Place = std::pair<size_t, intptr_t>;
  using Steps = std::vector<std::pair<std::shared_ptr<Executable>, std::vector<Place>>>;

  // `finish(args, kwargs, results)` gives the call's value; if it is None, the one result does.
  Script(Steps steps, const py::sequence& results, size_t temporary_bytes, py::object finish,
         py::object stream, py::object kept)
      : steps_(std::move(steps)),
        temporary_bytes_(temporary_bytes),
        finish_(std::move(finish)),
        stream_(std::move(stream)),
        kept_(std::move(kept)) {
    for (py::handle fields : results) results_.emplace_back(fields);
    for (const auto& [executable, places] : steps_) {
      is_native_ &= executable->is_native();
      is_long_ |= executable->is_long();
    }
  }

  py::object call(const Signature& signature, py::handle args, py::handle kwargs) const {
    std::vector<char*> bases = signature.addresses();
    py::tuple results(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) {
      results[i] = results_[i].make(&bases.emplace_back());
    }
    run(bases, signature.lender());
    return finish_.is_none() ? py::object(results[0]) : finish_(args, kwargs, results);
  }

 private:
  void run(std::vector<char*>& bases, const OpenMp* lender) const {
    std::optional<Recycled> temporaries;
    if (temporary_bytes_) temporaries.emplace(temporary_bytes_);
    bases.push_back(temporaries ? reinterpret_cast<char*>(temporaries->data()) : nullptr);
    bases.push_back(nullptr);
    const LentThreads threads(lender);
    std::optional<ReleasedGil> released;
    if (is_native_ && is_long_) released.emplace();
    void* addresses[kMaxBuffers];
    for (const auto& [executable, places] : steps_) {
      std::ranges::transform(places, addresses, [&](Place place) {
        const uintptr_t base = reinterpret_cast<uintptr_t>(bases[place.first]);
        return reinterpret_cast<void*>(base + place.second);
      });
      executable->run(stream_.ptr(), addresses);
    }
  }

  Steps steps_;
  std::vector<NewArray> results_;
  size_t temporary_bytes_;
  py::object finish_, stream_, kept_;
  bool is_native_ = true, is_long_ = false;
};

bool read(Signature& signature, PyObject* args, PyObject* kwargs) {
  for (py::handle argument : py::reinterpret_borrow<py::tuple>(args)) {
    if (!signature.add(argument.ptr())) return false;
  }
  for (auto [name, argument] : py::reinterpret_borrow<py::dict>(kwargs)) {
    if (!signature.add(Py_Ellipsis) || !signature.add(name.ptr())) return false;
    if (!signature.add(argument.ptr())) return false;
  }
  return signature.is_plain();
}

// A plain CPython function, since pybind11's dispatch would double the time of a small call.
PyObject* run_script(PyObject*, PyObject* const* given, Py_ssize_t count) {
  try {
    if (count != 3 || !PyDict_Check(given[0]) || !PyTuple_Check(given[1]) ||
        !PyDict_Check(given[2])) {
      throw std::invalid_argument("expected scripts, args and kwargs");
    }
    Signature signature;
    if (!read(signature, given[1], given[2])) Py_RETURN_NONE;
    py::bytes key = signature.key();
    // Another thread may empty the cache meanwhile.
    const auto script = py::reinterpret_borrow<py::object>(PyDict_GetItem(given[0], key.ptr()));
    if (!script) return key.release().ptr();
    return script.cast<const Script&>().call(signature, given[1], given[2]).release().ptr();
  } catch (const std::exception&) {
    set_python_error(std::current_exception());
    return nullptr;
  }
}

PyMethodDef functions[] = {
    {"run_script", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run_script)),
     METH_FASTCALL, "The call's value; or its key, if that has no script; or None if it has none."},
    {}};

}  // namespace

void bind_script(py::module_& module) {
  bind_arrays(module);
  py::class_<Script>(module, "Script")
      .def(py::init<Script::Steps, const py::sequence&, size_t, py::object, py::object,
                    py::object>());
  if (PyModule_AddFunctions(module.ptr(), functions) != 0) throw py::error_already_set();
}

}  // namespace primlib
