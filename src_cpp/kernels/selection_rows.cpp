// The small steps of the selective inner product. All their values are f32, one for each entry.
#include "base/float_mode.h"
#include "simd/math.h"
#include "tiles/long_sum.h"
#include "tiles/selection.h"

namespace primlib {
namespace {

class SelectionKernel : public Kernel {
 public:
  explicit SelectionKernel(const Plan& plan) : sizes_(plan) {}

  void run(void* const* buffers) const final {
    run_on(Selection(sizes_, buffers), reinterpret_cast<float* const*>(buffers + 2));
  }

 private:
  virtual void run_on(const Selection& selection, float* const* values) const = 0;

  SelectionSizes sizes_;
};

// Calls `function(first entry, entries)` for each row.
template <class Function>
void for_each_row(const Selection& selection, Function function) {
  const FlushDenormals guard;
  const double nanoseconds = 20 + 0.5 * selection.count() / std::max<int64_t>(selection.rows, 1);
  parallel_for(selection.rows, nanoseconds, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Range row = selection.row(index);
      function(row.begin, row.end - row.begin);
    }
  });
}

struct SelectionCheck : SelectionKernel {
  using SelectionKernel::SelectionKernel;

  void run_on(const Selection& selection, float* const*) const override { selection.check(); }
};

// Zeroes the values past the last entry.
struct SelectionTail : SelectionKernel {
  using SelectionKernel::SelectionKernel;

  void run_on(const Selection& selection, float* const* values) const override {
    std::fill(values[0] + selection.count(), values[0] + selection.capacity, 0.0f);
  }
};

// In place.
struct SelectionSoftmax : SelectionKernel {
  using SelectionKernel::SelectionKernel;

  void run_on(const Selection& selection, float* const* values) const override {
    for_each_row(selection, [&](int64_t first, int64_t count) {
      float* row = values[0] + first;
      Vec peaks = splat(-kInfinity);
      for_each_vector(count, [&](int64_t at, int lanes) {
        peaks = first_lanes(lanes) ? max(load_lanes(row + at, lanes), peaks) : peaks;
      });
      float peak = peaks[0];
      for (int lane = 1; lane < kLanes; ++lane) peak = std::max(peak, peaks[lane]);
      const float total = long_sum(count, [&](int64_t at, int lanes) {
        const Vec powers = exp(load_lanes(row + at, lanes) - peak);
        store_first(row + at, powers, lanes);
        return first_lanes(lanes) ? powers : Vec{};
      });
      for_each_vector(count, [&](int64_t at, int lanes) {
        store_first(row + at, load_lanes(row + at, lanes) / total, lanes);
      });
    });
  }
};

// From dst and diff_dst to the gradient before the softmax.
struct SelectionSoftmaxBackward : SelectionKernel {
  using SelectionKernel::SelectionKernel;

  void run_on(const Selection& selection, float* const* values) const override {
    for_each_row(selection, [&](int64_t first, int64_t count) {
      const float *y = values[0] + first, *dy = values[1] + first;
      const float mean = long_sum(count, [&](int64_t at, int lanes) {
        return load_lanes(y + at, lanes) * load_lanes(dy + at, lanes);
      });
      for_each_vector(count, [&](int64_t at, int lanes) {
        const Vec gradient = load_lanes(y + at, lanes) * (load_lanes(dy + at, lanes) - mean);
        store_first(values[2] + first + at, gradient, lanes);
      });
    });
  }
};

// From the entries' values to the sum of each column.
struct SelectionColumnSums : SelectionKernel {
  using SelectionKernel::SelectionKernel;

  void run_on(const Selection& selection, float* const* values) const override {
    const Scratch<double> sums(selection.columns);
    std::fill_n(sums.data(), selection.columns, 0.0);
    for (int64_t i = 0; i < selection.count(); ++i) sums[selection.indices[i]] += values[0][i];
    std::copy_n(sums.data(), selection.columns, values[1]);
  }
};

PRIMLIB_KERNEL(SelectionCheck);
PRIMLIB_KERNEL(SelectionTail);
PRIMLIB_KERNEL(SelectionSoftmax);
PRIMLIB_KERNEL(SelectionSoftmaxBackward);
PRIMLIB_KERNEL(SelectionColumnSums);

}  // namespace
}  // namespace primlib
