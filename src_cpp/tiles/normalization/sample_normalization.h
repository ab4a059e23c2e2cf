// What the kernels of layer and group normalisation share. primlib/ops/sample_normalization.py
// explains the sizes, and gives the order of the buffers.
#pragma once

#include <vector>

#include "base/plan.h"
#include "tiles/convert.h"

namespace primlib {

// The arguments of one execution. Those that the problem lacks are null.
template <class T>
struct NormalizationTensors {
  T* result;
  const T *src, *diff_dst;
  float *mean, *variance;
  const float *scale, *shift;
  float *diff_scale, *diff_shift;
};

struct SampleNormalization {
  explicit SampleNormalization(const Plan& plan)
      : samples(plan["sets"]["samples"].integer()),
        groups(plan["sets"]["groups"].integer()),
        channels(plan["sets"]["channels"].integer()),
        length(channels * plan["sets"]["positions"].integer()),
        share(length ? 1.0 / length : 0),
        epsilon(plan["epsilon"].real()),
        centres(plan["centres"].flag()),
        has_global_stats(plan["has_global_stats"].flag()),
        streams(plan["streams"].flag()),
        type(data_type(plan["dtype"])),
        present_(plan["present"].integers()) {}

  template <class T>
  NormalizationTensors<T> tensors(void* const* buffers) const {
    const auto given = [&](int i) { return present_[i] ? buffers[i] : nullptr; };
    const auto data = [&](int i) { return static_cast<T*>(given(i)); };
    const auto reals = [&](int i) { return static_cast<float*>(given(i)); };
    return {data(0), data(1), data(2), reals(3), reals(4), reals(5), reals(6), reals(7), reals(8)};
  }

  bool is_forward() const { return !present_[2]; }

  int64_t samples, groups, channels, length;
  double share;  // Of one element in its set.
  float epsilon;
  bool centres, has_global_stats, streams;
  DataType type;

 private:
  std::vector<int64_t> present_;
};

}  // namespace primlib
