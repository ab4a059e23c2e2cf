// The gradient of a max pooling whose results are few for their windows: zeroes, and then each
// gradient added where its maximum was. Its buffers are diff_src, diff_dst and the workspace.
// primlib/cpu/pooling_scatter.py plans it.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "tiles/convert.h"

namespace primlib {
namespace {

// An offset in diff_src, and the same as three coordinates in one word, to be checked at once.
struct Place {
  int64_t offset, coordinates;
};

// A coordinate, which lies between -kSign and kSign, has the bit kSign once that is added to it,
// unless it is negative.
constexpr int64_t kField = int64_t{1} << 21, kSign = kField / 4;
constexpr int64_t kSigns = (kSign * kField + kSign) * kField + kSign;

// The places of a grid with these coordinates along each axis, the width changing fastest.
std::vector<Place> places_of(const Plan& plan, const char* name) {
  const std::vector<int64_t> sizes = plan["sizes"].integers();
  std::vector<Place> places{{0, 0}};
  for (int axis = 0; axis < 3; ++axis) {
    const std::vector<int64_t> coordinates = plan[name].items()[axis].integers();
    const int64_t unit = axis == 2 ? plan["inner"].integer() : 1;
    for (const Place& outer : std::exchange(places, {})) {
      for (const int64_t at : coordinates) {
        places.push_back(
            {(outer.offset * sizes[axis] + at) * unit, outer.coordinates * kField + at});
      }
    }
  }
  return places;
}

class PoolingScatter : public Kernel {
 public:
  explicit PoolingScatter(const Plan& plan)
      : starts_(places_of(plan, "starts")),
        taps_(places_of(plan, "taps")),
        last_(places_of(plan, "last")[0]),
        planes_(plan["planes"].integer()),
        inner_(plan["inner"].integer()),
        written_(last_.offset + inner_),
        read_(starts_.size() * inner_),
        group_(plan["group"].integer()),
        pieces_(plan["pieces"].integer()),
        to_type_(data_type(plan["to_dtype"])),
        from_type_(data_type(plan["from_dtype"])),
        number_type_(data_type(plan["number_dtype"])),
        meets_padding_(plan["meets_padding"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {}

  void run(void* const* buffers) const override {
    const int64_t tasks = divide_up(planes_, group_) * pieces_;
    const int64_t most = group_ * divide_up(written_, pieces_);
    const double bytes = most * size_of(to_type_) + group_ * read_ * size_of(from_type_);
    parallel_relay(tasks, nanoseconds_ / tasks, bytes, [&](int64_t task, int64_t end) {
      const Scratch<float> sums(to_type_ == DataType::f32 ? 0 : most);
      const Scratch<float> widened(from_type_ == DataType::f32 ? 0 : group_ * read_);
      for (; task < end; ++task) {
        const int64_t plane = task / pieces_ * group_, planes = std::min(group_, planes_ - plane);
        const Range part = split_evenly(written_, pieces_, task % pieces_);
        void* const dst = advance(buffers[0], to_type_, plane * written_ + part.begin);
        void* const src = advance(buffers[1], from_type_, plane * read_);
        const void* const numbers = advance(buffers[2], number_type_, plane * read_);
        float* const to = sums.data() ? sums.data() : static_cast<float*>(dst);
        float* const from = widened.data() ? widened.data() : static_cast<float*>(src);
        if (from != src) to_f32(from_type_, {src, 0, 1}, 1, planes * read_, from, 0);
        std::fill_n(to, planes * part.size(), 0.0f);
        const auto by = [&](const auto* typed) {
          meets_padding_ ? scatter<true>(from, typed, planes, part, to)
                         : scatter<false>(from, typed, planes, part, to);
        };
        number_type_ == DataType::u8 ? by(static_cast<const uint8_t*>(numbers))
                                     : by(static_cast<const uint32_t*>(numbers));
        if (to != dst) from_f32(to_type_, to, 0, 1, planes * part.size(), {dst, 0, 1});
      }
    });
  }

 private:
  // Neighbouring windows often share their maximum, so channels take turns: those of a pixel, or
  // those of a group of planes. A tap in the padding gets no gradient.
  template <bool kMeetsPadding, class Number>
  [[gnu::noinline]] void scatter(const float* from, const Number* numbers, int64_t planes,
                                 Range part, float* to) const {
    const bool is_planar = inner_ == 1;
    const int64_t read_step = is_planar ? read_ : 1, written_step = is_planar ? written_ : 1;
    const int64_t inner = inner_, length = is_planar ? planes * read_ : inner;
    const uint64_t size = planes * part.size(), last_tap = taps_.size() - 1;
    const Place* const taps = taps_.data();
    for (const Place& start : starts_) {
      const int64_t from_first = kSigns + start.coordinates;
      const int64_t to_last = kSigns + last_.coordinates - start.coordinates;
      int64_t origin = start.offset - part.begin;
      for (int64_t at = 0; at < length; at += read_step, origin += written_step) {
        const Place tap = taps[std::min<uint64_t>(numbers[at], last_tap)];
        const int64_t signs = (from_first + tap.coordinates) & (to_last - tap.coordinates);
        const uint64_t place = origin + tap.offset;
        const bool is_inside = !kMeetsPadding || (signs & kSigns) == kSigns;
        if (is_inside && place < size) [[likely]]
          to[place] += from[at];
      }
      from += inner, numbers += inner;
    }
  }

  std::vector<Place> starts_, taps_;  // Where each window begins, and each tap from there.
  Place last_;                        // The last pixel of a plane.
  int64_t planes_, inner_, written_, read_;
  int64_t group_, pieces_;  // A task has several planes or a piece of one, never both.
  DataType to_type_, from_type_, number_type_;
  bool meets_padding_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(PoolingScatter);

}  // namespace
}  // namespace primlib
