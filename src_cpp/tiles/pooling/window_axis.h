// One axis of a pooling: what each place that is written reads. Backward is a gather too, in which
// a place of the source reads the results whose windows hold it.
#pragma once

#include <vector>

#include "base/plan.h"
#include "base/thread_pool.h"

namespace primlib::window {

// Tap i lies i steps past the first. Its number and its weight move on by their own steps.
struct Taps {
  int64_t count, step;
  int32_t number, number_step;
  const float* weights;
  int64_t weight_step;

  auto operator<=>(const Taps&) const = default;
};

struct Reach {
  int64_t first;  // The place of the first tap; 0 if there is none.
  Taps taps;
};

class Axis {
 public:
  // Neighbouring places of the tensor that is read lie `pitch` values apart.
  Axis(const Plan& plan, bool is_forward, int64_t pitch);

  Reach at(int64_t place) const { return is_forward ? window_of(place) : windows_on(place); }

  // The place that a reach's last tap reads.
  int64_t last(const Reach& reach) const { return reach.first + (reach.taps.count - 1) * spacing_; }

  // What an average multiplies a result's taps by.
  float share(int64_t result) const { return *share_at(result); }

  const bool is_forward;
  const int64_t kernel, stride, dilation, before, source, result;
  const int64_t read_size, written_size, pitch;
  const int32_t number_unit;  // From one tap's number to the next.
  // A regular place reads as the one `period` before it does, but `advance` places further on.
  Range regular;
  int64_t period = 1, advance;

 private:
  Range taps_inside(int64_t result, int64_t counted_before = 0, int64_t counted_after = 0) const;
  void list_shares(const std::vector<int64_t>& counted_padding);
  const float* share_at(int64_t result) const;
  Reach window_of(int64_t result) const;
  Reach windows_on(int64_t place) const;

  int64_t spacing_;  // Between the places of two taps.
  std::vector<float> shares_;
  Range unlisted_{};  // Results far from both ends, which take the share of the one after them.
  const float* usual_share_;  // Of a window that holds no padding.
};

}  // namespace primlib::window
