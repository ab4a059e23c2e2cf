// A depthwise convolution on planar f32 data, in any direction, with no transposing. Its buffers
// are the input, the weights or their gradient, the result or the gradient of dst, the bias if
// there is one, and the epilogue's operands. primlib/cpu/convolutions/depthwise_planes.py makes the
// plan.
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/convolution/image.h"
#include "tiles/convolution/plane_strip.h"
#include "tiles/stages/epilogue.h"

namespace primlib {
namespace {

constexpr int kMostTaps = 25;
// A band has at most 64 lines, and so many of its strips are then summed in f32.
constexpr int kFloatStrips = 64;

// Sums of products for each tap, which do not drift.
struct TapSums {
  int taps, strips = 0;
  Vec recent[kMostTaps] = {};
  double totals[kMostTaps] = {};

  void carry() {
    for (int tap = 0; tap < taps; ++tap)
      totals[tap] += sum_of_lanes(std::exchange(recent[tap], Vec{}));
    strips = 0;
  }
};

// `taps` are the weights, or the TapSums of a gradient.
template <PlaneForm kForm>
__attribute__((flatten)) void cover_band(const PlanePair& planes, void* taps, Range lines) {
  for (int64_t column = 0; column < planes.result_width; column += kLanes) {
    PlaneStrip<kForm> strip(planes, column);
    if constexpr (kForm.is_gradient) {
      TapSums& sums = *static_cast<TapSums*>(taps);
      strip.correlate(sums.recent, lines);
      if (++sums.strips == kFloatStrips) sums.carry();
    } else {
      strip.convolve(static_cast<const float*>(taps), lines);
    }
  }
}

using CoverBand = void (*)(const PlanePair&, void*, Range);

template <int kTaps>
CoverBand cover_for(PlaneForm form) {
  if (form.spread > 1) return cover_band<PlaneForm{kTaps, 1, 2, false}>;
  if (form.is_gradient) {
    return form.stride > 1 ? cover_band<PlaneForm{kTaps, 2, 1, true}>
                           : cover_band<PlaneForm{kTaps, 1, 1, true}>;
  }
  return form.stride > 1 ? cover_band<PlaneForm{kTaps, 2, 1, false}>
                         : cover_band<PlaneForm{kTaps, 1, 1, false}>;
}

class DepthwisePlanes : public Kernel {
 public:
  explicit DepthwisePlanes(const Plan& plan)
      : form_{int(plan["taps"].integer()), int(plan["stride"].integer()),
              int(plan["spread"].integer()), plan["is_gradient"].flag()},
        cover_(form_.taps == 3 ? cover_for<3>(form_) : cover_for<5>(form_)),
        epilogue_(plan["epilogue"]),
        weights_(Image::from(plan["weights"])),
        input_sizes_(pixel_from(plan["input_sizes"])),
        result_sizes_(pixel_from(plan["result_sizes"])),
        channels_(plan["channels"].integer()),
        top_(plan["top"].integer()),
        left_(plan["left"].integer()),
        bands_(plan["bands"].integer()),
        lines_ahead_(plan["lines_ahead"].integer()),
        bias_offset_(plan["bias_offset"].is_none() ? -1 : plan["bias_offset"].integer()),
        rectifies_(plan["rectifies"].flag()),
        band_nanoseconds_(plan["band_nanoseconds"].real()) {
    for (const Plan& image : plan["images"].items()) images_.push_back(Image::from(image));
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const int64_t batch = result_sizes_[0];
    if (form_.is_gradient) {
      return parallel_for(channels_, batch * bands_ * band_nanoseconds_,
                          [&](int64_t begin, int64_t end) {
                            for (int64_t channel = begin; channel < end; ++channel)
                              correlate(buffers, channel);
                          });
    }
    parallel_for(batch * channels_ * bands_, band_nanoseconds_, [&](int64_t begin, int64_t end) {
      int64_t band = begin % bands_, channel = begin / bands_ % channels_,
              n = begin / bands_ / channels_;
      for (int64_t index = begin; index < end; ++index) {
        convolve(buffers, n, channel, lines_of(band));
        if (++band < bands_) continue;
        band = 0;
        if (++channel < channels_) continue;
        channel = 0;
        ++n;
      }
    });
  }

 private:
  Range lines_of(int64_t band) const {
    return bands_ == 1 ? Range{0, result_sizes_[2]} : split_evenly(result_sizes_[2], bands_, band);
  }

  static float* plane(const Image& image, void* buffer, int64_t n, int64_t channel) {
    return static_cast<float*>(buffer) + image.offset + n * image.strides[0] +
           channel * image.channel_stride;
  }

  PlanePair planes_at(void* const* buffers, int64_t n, int64_t channel) const {
    const float* bias =
        bias_offset_ < 0 ? nullptr : static_cast<const float*>(buffers[3]) + bias_offset_;
    return {.input = plane(images_[0], buffers[0], n, channel),
            .result = plane(images_[1], buffers[2], n, channel),
            .input_stride = images_[0].strides[2],
            .result_stride = images_[1].strides[2],
            .height = input_sizes_[2],
            .width = input_sizes_[3],
            .result_width = result_sizes_[3],
            .top = top_,
            .left = left_,
            .lines_ahead = lines_ahead_,
            .bias = bias ? bias[channel] : 0,
            .lowest = rectifies_ ? 0 : -kInfinity};
  }

  // Calls `function(weight, index of its tap)`.
  template <class Function>
  void for_each_weight(void* const* buffers, int64_t channel, Function function) const {
    float* line = plane(weights_, buffers[1], 0, channel);
    for (int tap = 0; tap < form_.taps * form_.taps; line += weights_.strides[2]) {
      for (int k = 0; k < form_.taps; ++k) function(line[k * weights_.strides[3]], tap++);
    }
  }

  void convolve(void* const* buffers, int64_t n, int64_t channel, Range lines) const {
    float taps[kMostTaps];
    for_each_weight(buffers, channel, [&](float weight, int tap) { taps[tap] = weight; });
    cover_(planes_at(buffers, n, channel), taps, lines);
    if (!epilogue_.has_stages()) return;
    void* const* operands = buffers + (bias_offset_ < 0 ? 3 : 4);
    View views[1 + Epilogue::kMaxOperands];
    for (size_t i = 1; i < images_.size(); ++i) {
      const Image& image = images_[i];
      void* buffer = i == 1 ? buffers[2] : operands[i - 2];
      views[i - 1] = {advance(buffer, image.type, image.index({n, 0, lines.begin, 0}, channel)),
                      image.strides[2], image.strides[3]};
    }
    epilogue_.apply(views[0], views[0], views + 1, lines.size(), result_sizes_[3]);
  }

  void correlate(void* const* buffers, int64_t channel) const {
    TapSums sums{form_.taps * form_.taps};
    for (int64_t n = 0; n < result_sizes_[0]; ++n) {
      const PlanePair planes = planes_at(buffers, n, channel);
      for (int64_t band = 0; band < bands_; ++band) cover_(planes, &sums, lines_of(band));
    }
    sums.carry();
    for_each_weight(buffers, channel, [&](float& weight, int tap) { weight = sums.totals[tap]; });
  }

  PlaneForm form_;
  CoverBand cover_;
  Epilogue epilogue_;
  Image weights_;              // Its pixels are the taps.
  std::vector<Image> images_;  // The input, the result, and the epilogue's operands.
  Pixel input_sizes_, result_sizes_;
  int64_t channels_, top_, left_, bands_, lines_ahead_, bias_offset_;
  bool rectifies_;
  double band_nanoseconds_;
};

PRIMLIB_KERNEL(DepthwisePlanes);

}  // namespace
}  // namespace primlib
