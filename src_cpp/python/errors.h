#pragma once

#include <exception>

namespace primlib {

// Sets Python's error to the primlib.Error that stands for a C++ exception.
void set_python_error(std::exception_ptr error);

}  // namespace primlib
