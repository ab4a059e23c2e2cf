#include "python/errors.h"

#include <pybind11/pybind11.h>

namespace py = pybind11;

namespace primlib {

void set_python_error(std::exception_ptr error) {
  const auto set = [](const char* name, const char* message) {
    py::set_error(py::module_::import("primlib.core.errors").attr(name), message);
  };
  try {
    std::rethrow_exception(error);
  } catch (py::error_already_set& raised) {
    raised.restore();
  } catch (const std::invalid_argument& raised) {
    set("InvalidArgumentsError", raised.what());
  } catch (const std::bad_alloc&) {
    set("OutOfMemoryError", "the host has no room for the buffer");
  } catch (const std::exception& raised) {
    set("EngineError", raised.what());
  }
}

}  // namespace primlib
