// Interpolation, or its gradient, between two dense tensors of outer x depth x height x width x
// inner. For each row of the result it blends the rows that it needs, then works along that blend.
#include <array>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "tiles/convert.h"
#include "tiles/long_sum.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerStep = 0.6;
// A long row is shared among threads in pieces of about this many values.
constexpr int64_t kPiece = 16384;

// See primlib/ops/resampling.py.
struct Ruler {
  int64_t source, result, step, start, unit;
};

// Where a place of dst lies in src. A single tap stands twice, so that no weight is 0.
struct Taps {
  int32_t first, last;
  float first_weight, last_weight;
};

// One axis, for one execution.
class Table {
 public:
  Table(const Ruler& ruler, bool is_linear, bool is_backward)
      : taps_(ruler.result), spans_(is_backward ? ruler.source : 0), is_backward_(is_backward) {
    for (int64_t place = 0; place < ruler.result; ++place) {
      const int64_t position =
          std::clamp<int64_t>(place * ruler.step + ruler.start, 0, (ruler.source - 1) * ruler.unit);
      const int32_t first = position / ruler.unit;
      const double share = is_linear ? double(position % ruler.unit) / ruler.unit : 0;
      taps_[place] = share ? Taps{first, first + 1, float(1 - share), float(share)}
                           : Taps{first, first, 0.5f, 0.5f};
    }
    Range span{};
    for (int64_t index = 0; is_backward && index < ruler.source; spans_[index++] = span) {
      while (span.begin < ruler.result && taps_[span.begin].last < index) ++span.begin;
      while (span.end < ruler.result && taps_[span.end].first <= index) ++span.end;
    }
  }

  const Taps& operator[](int64_t place) const { return taps_[place]; }

  // The indices that the result's `index` reads.
  Range span(int64_t index) const {
    return is_backward_ ? spans_[index] : Range{taps_[index].first, taps_[index].last + 1};
  }

  float weight(int64_t index, int64_t read) const {
    if (is_backward_) std::swap(index, read);
    const Taps& taps = taps_[index];
    return (taps.first == read) * taps.first_weight + (taps.last == read) * taps.last_weight;
  }

 private:
  Scratch<Taps> taps_;
  Scratch<Range> spans_;
  bool is_backward_;
};

class Resample : public Kernel {
 public:
  explicit Resample(const Plan& plan)
      : given_type_(data_type(plan["given_dtype"])),
        result_type_(data_type(plan["result_dtype"])),
        outer_(plan["lines"]["outer"].integer()),
        inner_(plan["lines"]["inner"].integer()),
        is_linear_(plan["is_linear"].flag()),
        is_backward_(plan["is_backward"].flag()) {
    for (int axis = 0; axis < 3; ++axis) {
      const std::vector<int64_t> fields = plan["rulers"].items()[axis].integers();
      rulers_[axis] = {fields[0], fields[1], fields[2], fields[3], fields[4]};
      given_[axis] = fields[is_backward_];
      result_[axis] = fields[!is_backward_];
    }
  }

  void run(void* const* buffers) const override {
    const auto table = [&](int axis) { return Table(rulers_[axis], is_linear_, is_backward_); };
    const Table depths = table(0), heights = table(1), widths = table(2);
    const int64_t rows = outer_ * result_[0] * result_[1], width = result_[2];
    const int64_t pieces = std::min(divide_up(width * inner_, kPiece), width);
    const double steps = std::max(width, given_[2]) / pieces * divide_up(inner_, kLanes) + 20;
    parallel_for(rows * pieces, steps * kNanosecondsPerStep, [&](int64_t task, int64_t end) {
      const Scratch<float> blend(given_[2] * inner_ + kLanes);
      const Scratch<float> values(result_type_ == DataType::f32 ? 0 : width * inner_);
      int64_t row = task / pieces, piece = task % pieces;
      int64_t y = row % result_[1], z = row / result_[1] % result_[0];
      int64_t image = row / result_[1] / result_[0];
      for (; task < end; ++task) {
        const Range part = pieces == 1 ? Range{0, width} : split_evenly(width, pieces, piece);
        const Range read{widths.span(part.begin).begin * inner_,
                         widths.span(part.end - 1).end * inner_};
        const float* line = with_type(given_type_, [&]<class T>(T) {
          const T* start = static_cast<const T*>(buffers[0]);
          start += image * given_[0] * given_[1] * given_[2] * inner_;
          return blend_rows(start, depths, z, heights, y, read, blend.data());
        });
        void* dst = advance(buffers[1], result_type_, row * width * inner_);
        along(line, widths, part, values.data() ? values.data() : static_cast<float*>(dst));
        if (const int64_t at = part.begin * inner_; values.data()) {
          from_f32(result_type_, values.data() + at, 0, 1, part.size() * inner_,
                   {advance(dst, result_type_, at), 0, 1});
        }
        if (++piece < pieces) continue;
        piece = 0, ++row;
        if (++y == result_[1]) y = 0, ++z;
        if (z == result_[0]) z = 0, ++image;
      }
    });
  }

 private:
  // A row of which the values `read` hold the blend for (z, y): one of `image`, or `room`.
  template <class T>
  const float* blend_rows(const T* image, const Table& depths, int64_t z, const Table& heights,
                          int64_t y, Range read, float* room) const {
    const Range planes = depths.span(z), rows = heights.span(y);
    const int64_t pitch = given_[2] * inner_, plane_pitch = given_[1] * pitch;
    const T* first = image + planes.begin * plane_pitch + rows.begin * pitch;
    const auto fill = [&](auto value) {
      for_each_vector(read.size(), [&](int64_t at, int lanes) {
        store(room + read.begin + at, value(read.begin + at, lanes));
      });
      return room;
    };
    if (!is_backward_ && planes.size() == 1) {
      if constexpr (std::is_same_v<T, float>) {
        if (rows.size() == 1) return first;
      }
      const Taps taps = heights[y];
      const T* last = first + (rows.size() - 1) * pitch;
      return fill([=](int64_t at, int lanes) {
        return taps.first_weight * load_lanes(first + at, lanes) +
               taps.last_weight * load_lanes(last + at, lanes);
      });
    }
    return fill([&](int64_t at, int lanes) {
      return sum_over(planes, [&](int64_t plane) {
        const T* column = image + plane * plane_pitch + at;
        return depths.weight(z, plane) * sum_over(rows, [&](int64_t row) {
                 return heights.weight(y, row) * load_lanes(column + row * pitch, lanes);
               });
      });
    });
  }

  void along(const float* line, const Table& widths, Range part, float* to) const {
    // `value(x, get)` is the result at x, where `get(index)` reads the line.
    const auto each = [&](auto value) {
      const int64_t inner = inner_;
      if (inner == 1) {
#pragma GCC unroll 4
        for (int64_t x = part.begin; x < part.end; ++x) {
          to[x] = value(x, [&](int64_t index) { return line[index]; });
        }
        return;
      }
      for (int64_t x = part.begin; x < part.end; ++x) {
        for_each_vector(inner, [&](int64_t at, int lanes) {
          const auto get = [&](int64_t index) {
            return load_lanes(line + index * inner + at, lanes);
          };
          store_lanes(to + x * inner + at, value(x, get), lanes);
        });
      }
    };
    if (is_backward_) {
      each([&](int64_t x, auto get) {
        return sum_over(widths.span(x), [&](int64_t i) { return widths.weight(x, i) * get(i); });
      });
    } else if (is_linear_) {
      each([taps = &widths[0]](int64_t x, auto get) {
        return taps[x].first_weight * get(taps[x].first) + taps[x].last_weight * get(taps[x].last);
      });
    } else {
      each([taps = &widths[0]](int64_t x, auto get) { return get(taps[x].first); });
    }
  }

  DataType given_type_, result_type_;
  int64_t outer_, inner_;
  bool is_linear_, is_backward_;
  std::array<Ruler, 3> rulers_;
  std::array<int64_t, 3> given_, result_;
};

PRIMLIB_KERNEL(Resample);

}  // namespace
}  // namespace primlib
