// Releases the GIL for its lifetime, and unlike pybind11's guard is safe in a daemon thread.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace primlib {

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;

  // Before 3.14, a Python that is exiting unwinds any thread that asks for the GIL, which would
  // abort the process here. The thread waits for the end instead, as later versions have it do.
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace primlib
