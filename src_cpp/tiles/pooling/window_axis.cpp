#include "tiles/pooling/window_axis.h"

#include <numeric>

#include "base/arithmetic.h"

namespace primlib::window {
namespace {

int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0); }

Range within(int64_t begin, int64_t end, int64_t size) {
  begin = std::clamp<int64_t>(begin, 0, size);
  return {begin, std::clamp(end, begin, size)};
}

}  // namespace

Axis::Axis(const Plan& plan, bool is_forward, int64_t pitch)
    : is_forward(is_forward),
      kernel(plan["slide"]["kernel"].integer()),
      stride(plan["slide"]["stride"].integer()),
      dilation(plan["slide"]["dilation"].integer()),
      before(plan["slide"]["before"].integer()),
      source(plan["slide"]["source"].integer()),
      result(plan["slide"]["result"].integer()),
      read_size(is_forward ? source : result),
      written_size(is_forward ? result : source),
      pitch(pitch),
      number_unit(plan["number_unit"].integer()),
      advance(is_forward ? stride : 1),
      spacing_(is_forward ? dilation : dilation / std::gcd(stride, dilation)) {
  const int64_t extent = (kernel - 1) * dilation + 1;
  const Range whole = within(-floor_divide(-before, stride),
                             floor_divide(source + before - extent, stride) + 1, result);
  regular = whole;
  if (!is_forward) {  // The places that only whole windows span, even if there were more.
    const int64_t first = (whole.begin - 1) * stride + extent - before;
    regular = within(first, whole.end * stride - before, source);
    period = stride;
    if (result == 1 && dilation == 1 && number_unit == 0) {
      regular = within(-before, kernel - before, source);
      period = 1, advance = 0;
    }
  }

  if (plan["counted_padding"].is_none()) {
    shares_ = {1};
  } else {
    const int64_t margin = extent / stride + 1;
    unlisted_ = within(whole.begin + margin, whole.end - margin, result);
    list_shares(plan["counted_padding"].integers());
  }
  usual_share_ = share_at(whole.size() ? whole.begin : 0);
}

void Axis::list_shares(const std::vector<int64_t>& counted) {
  for (int64_t each = 0; each < result; ++each) {
    if (each == unlisted_.begin) each = unlisted_.end;
    const int64_t count = taps_inside(each, counted[0], counted[1]).size();
    shares_.push_back(1.0 / std::max<int64_t>(count, 1));
  }
  if (std::ranges::count(shares_, shares_[0]) == std::ssize(shares_)) shares_.resize(1);
}

Range Axis::taps_inside(int64_t place, int64_t counted_before, int64_t counted_after) const {
  const int64_t start = place * stride - before;
  return within(-floor_divide(start + counted_before, dilation),
                floor_divide(source + counted_after - 1 - start, dilation) + 1, kernel);
}

const float* Axis::share_at(int64_t place) const {
  if (shares_.size() == 1) return shares_.data();
  return &shares_[place - std::clamp<int64_t>(place - unlisted_.begin, 0, unlisted_.size())];
}

Reach Axis::window_of(int64_t place) const {
  const Range taps = taps_inside(place);
  if (taps.size() == 0) return {};
  const bool is_regular = regular.begin <= place && place < regular.end;
  return {place * stride - before + taps.begin * dilation,
          {taps.size(), std::min(spacing_, read_size) * pitch, int32_t(taps.begin * number_unit),
           number_unit, is_regular ? usual_share_ : share_at(place), 0}};
}

Reach Axis::windows_on(int64_t place) const {
  const int64_t padded = place + before, extent = (kernel - 1) * dilation + 1;
  const Range spanning =
      within(floor_divide(padded - extent, stride) + 1, floor_divide(padded, stride) + 1, result);
  for (int64_t first = spanning.begin; first < std::min(spanning.end, spanning.begin + spacing_);
       ++first) {
    if ((padded - first * stride) % dilation) continue;
    Taps taps{divide_up(spanning.end - first, spacing_),
              std::min(spacing_, read_size) * pitch,
              int32_t((padded - first * stride) / dilation * number_unit),
              int32_t(-std::min(stride * spacing_ / dilation, kernel) * number_unit),
              share_at(first),
              shares_.size() > 1 ? spacing_ : 0};
    if (regular.begin <= place && place < regular.end) {
      taps.weights = usual_share_;
      taps.weight_step = 0;
    }
    return {first, taps};
  }
  return {};
}

}  // namespace primlib::window
