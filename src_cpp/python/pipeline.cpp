// Executables with their memories bound and checked, run in one call.
#include <algorithm>
#include <chrono>

#include "python/buffer.h"
#include "python/executable.h"
#include "python/released_gil.h"

namespace primlib {
namespace {

using Clock = std::chrono::steady_clock;

class Pipeline {
 public:
  // Each step is an Executable and the tuple of its checked memories.
  explicit Pipeline(const py::sequence& steps) : kept_(steps) {
    for (py::handle step : kept_) {
      auto [executable, memories] = step.cast<std::pair<const Executable*, py::tuple>>();
      executables_.push_back(executable);
      is_native_ &= executable->is_native();
      is_long_ |= executable->is_long();
      for (py::handle memory : memories) {
        memories_.push_back(memory.ptr());
        addresses_.push_back(as_buffer(memory.ptr())->data);
      }
    }
    is_long_ |= executables_.size() > kStepsOfALongRun;
  }

  // False, with nothing run, unless the stream and the swap are plainly right.
  bool run_if_accepted(py::handle stream, py::handle swap) const {
    if (executables_.empty() || !executables_[0]->accepts_stream(stream.ptr())) return false;
    if (swap.is_none()) {
      run(stream, addresses_);
      return true;
    }
    if (!PyDict_CheckExact(swap.ptr())) return false;
    // A copy keeps the memories alive, whatever other threads do to the caller's map.
    const auto kept = py::reinterpret_steal<py::dict>(PyDict_Copy(swap.ptr()));
    if (!kept) throw py::error_already_set();
    std::vector<void*> addresses = addresses_;
    if (!apply(kept, addresses)) return false;
    run(stream, addresses);
    return true;
  }

 private:
  // Short steps take a microsecond or so, and releasing the GIL a tenth of that.
  static constexpr size_t kStepsOfALongRun = 16;
  // To take the GIL back from a busy thread costs 5 ms.
  static constexpr auto kBetweenSignalChecks = std::chrono::milliseconds(200);

  bool apply(const py::dict& swap, std::vector<void*>& addresses) const {
    std::vector<PyObject*> memories = memories_;
    for (auto [bound, other] : swap) {
      if (std::ranges::find(memories_, bound.ptr()) == memories_.end()) return false;
      for (size_t i = 0; i < memories.size(); ++i) {
        if (memories_[i] == bound.ptr()) memories[i] = other.ptr();
      }
    }
    size_t first = 0;
    for (const Executable* executable : executables_) {
      PyObject* const* own = memories.data() + first;
      const bool unchanged = std::equal(own, own + executable->arity(), memories_.data() + first);
      if (!unchanged && !executable->accepts(own, addresses.data() + first)) return false;
      first += executable->arity();
    }
    return true;
  }

  // Ctrl-C stops a long run between two steps.
  void run(py::handle stream, const std::vector<void*>& addresses) const {
    std::optional<ReleasedGil> released;
    if (is_native_ && is_long_) released.emplace();
    auto last_check = released ? Clock::now() : Clock::time_point();
    void* const* next = addresses.data();
    size_t steps = 0;
    for (const Executable* executable : executables_) {
      executable->run(stream.ptr(), next);
      next += executable->arity();
      const bool may_be_due = executable->is_long() || ++steps % kStepsOfALongRun == 0;
      if (released && may_be_due && Clock::now() - last_check > kBetweenSignalChecks) {
        released.reset();
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
        released.emplace();
        last_check = Clock::now();
      }
    }
  }

  py::tuple kept_;
  std::vector<const Executable*> executables_;
  std::vector<PyObject*> memories_;
  std::vector<void*> addresses_;
  bool is_native_ = true;
  bool is_long_ = false;
};

}  // namespace

void bind_pipeline(py::module_& module) {
  py::class_<Pipeline>(module, "Pipeline")
      .def(py::init<const py::sequence&>())
      .def("run_if_accepted", &Pipeline::run_if_accepted);
}

}  // namespace primlib
