// Interpolation, or its gradient, between two dense tensors of outer x depth x height x width x
// inner. For each row of the result it blends the rows that it needs, then works along that blend.
// Where the pixels of a blend would be little shared, each result reads its four corners instead.
#include <array>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "tiles/convert.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

constexpr double kNanosecondsPerStep = 0.6;
// Where rows are few, threads share them in pieces of about this many values.
constexpr int64_t kManyRows = 16, kPiece = 16384;
// Wide pixels are interpolated in pieces whose blend stays in L1.
constexpr int64_t kCachedPiece = 3072;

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

  const Taps* data() const { return taps_.data(); }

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

// The `size` values of a pixel. `set` stores `value(get)` for each part of one, where `get(pixel)`
// reads the same part of another.
template <int kSize>
struct Scalars {
  static constexpr int64_t size = kSize;

  template <class Value>
  PRIMLIB_INLINE void set(float* to, Value value) const {
    unrolled<kSize>([&](int i) { to[i] = value([i](const float* from) { return from[i]; }); });
  }
};

struct Vectors {
  int64_t size;

  template <class Value>
  PRIMLIB_INLINE void set(float* to, Value value) const {
    for_each_vector(size, [=](int64_t at, int lanes) {
      store_lanes(to + at, value([=](const float* from) { return load_lanes(from + at, lanes); }),
                  lanes);
    });
  }
};

class Resample : public Kernel {
 public:
  explicit Resample(const Plan& plan)
      : given_type_(data_type(plan["given_dtype"])),
        result_type_(data_type(plan["result_dtype"])),
        outer_(plan["lines"]["outer"].integer()),
        inner_(plan["lines"]["inner"].integer()),
        is_linear_(plan["is_linear"].flag()),
        is_backward_(plan["is_backward"].flag()),
        reads_corners_(plan["reads_corners"].flag()),
        streams_(plan["streams"].flag()) {
    for (int axis = 0; axis < 3; ++axis) {
      const std::vector<int64_t> fields = plan["rulers"].items()[axis].integers();
      rulers_[axis] = {fields[0], fields[1], fields[2], fields[3], fields[4]};
      given_[axis] = fields[is_backward_];
      result_[axis] = fields[!is_backward_];
    }
    const int64_t width = result_[2], length = width * inner_;
    const bool are_few = outer_ * result_[0] * result_[1] < kManyRows;
    const int64_t piece = !is_backward_ ? kCachedPiece : are_few ? kPiece : length;
    pieces_ = std::min(divide_up(length, piece), width);
  }

  void run(void* const* buffers) const override {
    const auto table = [&](int axis) { return Table(rulers_[axis], is_linear_, is_backward_); };
    const Table depths = table(0), heights = table(1), widths = table(2);
    const int64_t width = result_[2], pieces = pieces_, size = size_of(result_type_);
    const int64_t tasks = outer_ * result_[0] * result_[1] * pieces;
    const double steps = std::max(width, given_[2]) / pieces * divide_up(inner_, kLanes) + 20;
    const int64_t piece_bytes = divide_up(width, pieces) * inner_ * size;
    const double given_bytes =
        outer_ * given_[0] * given_[1] * given_[2] * inner_ * size_of(given_type_);
    parallel_relay(
        tasks, steps * kNanosecondsPerStep, piece_bytes + given_bytes / tasks,
        [&](int64_t task, int64_t end) {
          Outlet outlet(streams_ && piece_bytes <= Outlet::kMostBytes);
          const Scratch<float> blend(reads_corners_ ? 0 : given_[2] * inner_ + kLanes);
          const Scratch<float> values(result_type_ == DataType::f32 ? 0 : piece_bytes / size);
          int64_t row = task / pieces, piece = task % pieces;
          int64_t y = row % result_[1], z = row / result_[1] % result_[0];
          int64_t image = row / result_[1] / result_[0];
          for (; task < end; ++task) {
            const Range part = pieces == 1 ? Range{0, width} : split_evenly(width, pieces, piece);
            const Range read{widths.span(part.begin).begin * inner_,
                             widths.span(part.end - 1).end * inner_};
            char* dst = static_cast<char*>(buffers[1]) + (row * width + part.begin) * inner_ * size;
            if (!reads_corners_) dst = outlet.room_for(dst, part.size() * inner_ * size);
            float* const to = values.data() ? values.data() : reinterpret_cast<float*>(dst);
            const int64_t first = image * given_[0] * given_[1] * given_[2] * inner_;
            const float* line = nullptr;
            with_type(given_type_, [&]<class T>(T) {
              const T* start = static_cast<const T*>(buffers[0]) + first;
              if (reads_corners_)
                return from_corners(start, heights.data()[y], widths.data(), part, to, outlet);
              line = blend_rows(start, depths, z, heights, y, read, blend.data() - read.begin);
            });
            if (!reads_corners_) along(line, widths, part, to);
            if (values.data()) {
              from_f32(result_type_, values.data(), 0, 1, part.size() * inner_, {dst, 0, 1});
            }
            if (++piece < pieces) continue;
            piece = 0, ++row;
            if (++y == result_[1]) y = 0, ++z;
            if (z == result_[0]) z = 0, ++image;
          }
        });
  }

 private:
  // It streams only into dst itself, which must then be in f32.
  template <class T>
  [[gnu::noinline]] void from_corners(const T* image, Taps rows, const Taps* columns, Range part,
                                      float* to, Outlet& outlet) const {
    const int64_t inner = inner_, pitch = given_[2] * inner;
    // Joining the ends of runs costs more than streaming gains, unless they are a few vectors long.
    const bool is_aligned =
        inner % kLanes == 0 && reinterpret_cast<uintptr_t>(to) % sizeof(Vec) == 0;
    const bool streams_vectors = outlet.streams() && is_aligned;
    const bool streams_runs = outlet.streams() && inner >= 4 * kLanes;
    const T *upper = image + rows.first * pitch, *lower = image + rows.last * pitch;
    for (int64_t x = part.begin; x < part.end; ++x, to += inner) {
      const Taps taps = columns[x];
      const int64_t left = taps.first * inner, right = taps.last * inner;
      const auto value = [=](int64_t at, int lanes) __attribute__((always_inline)) {
        const auto blend = [&](int64_t column) {
          return rows.first_weight * load_lanes(upper + column + at, lanes) +
                 rows.last_weight * load_lanes(lower + column + at, lanes);
        };
        fetch_ahead(lower + right + at);
        return taps.first_weight * blend(left) + taps.last_weight * blend(right);
      };
      if (streams_vectors) {
        for (int64_t at = 0; at < inner; at += kLanes) stream(to + at, value(at, kLanes));
      } else if (streams_runs) {
        outlet.stream_run(to, inner, value);
      } else {
        for_each_vector(
            inner, [&](int64_t at, int lanes) { store_lanes(to + at, value(at, lanes), lanes); });
      }
    }
  }

  // A row of which the values `read` hold the blend for (z, y): one of `image`, `room`, or null.
  template <class T>
  const float* blend_rows(const T* image, const Table& depths, int64_t z, const Table& heights,
                          int64_t y, Range read, float* room) const {
    const Range planes = depths.span(z), rows = heights.span(y);
    const int64_t pitch = given_[2] * inner_, plane_pitch = given_[1] * pitch;
    const T* first = image + planes.begin * plane_pitch + rows.begin * pitch;
    const auto fill = [&](auto value) {
      for_each_vector(read.size(), [=, start = read.begin](int64_t at, int lanes) {
        store(room + start + at, value(start + at, lanes));
      });
      return room;
    };
    const int64_t count = planes.size() * rows.size();
    if (count == 0) return nullptr;
    if constexpr (std::is_same_v<T, float>) {
      if (count == 1 && depths.weight(z, planes.begin) * heights.weight(y, rows.begin) == 1) {
        return first;
      }
    }
    if (count > kLongestRun) {
      return fill([&](int64_t at, int lanes) {
        return sum_over(planes, [&](int64_t plane) {
          const T* column = image + plane * plane_pitch + at;
          return depths.weight(z, plane) * sum_over(rows, [&](int64_t row) {
                   return heights.weight(y, row) * load_lanes(column + row * pitch, lanes);
                 });
        });
      });
    }
    // Two rows a pass; an odd one stands twice.
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
      for (int64_t row = rows.begin; row < rows.end; row += 2) {
        const int64_t next = std::min(row + 1, rows.end - 1);
        const T *upper = image + plane * plane_pitch + row * pitch,
                *lower = upper + (next - row) * pitch;
        const float scale = depths.weight(z, plane) * (next == row ? 0.5f : 1);
        const float above = scale * heights.weight(y, row), below = scale * heights.weight(y, next);
        const auto pair = [=](int64_t at, int lanes) {
          return above * load_lanes(upper + at, lanes) + below * load_lanes(lower + at, lanes);
        };
        if (upper == first) {
          fill(pair);
        } else {
          fill([=](int64_t at, int lanes) { return load(room + at) + pair(at, lanes); });
        }
      }
    }
    return room;
  }

  // `line` is null where no row contributes. `to` is where the part begins.
  void along(const float* line, const Table& widths, Range part, float* to) const {
    if (!line) return void(std::fill_n(to, part.size() * inner_, 0.0f));
    if (inner_ == 1) return along(Scalars<1>{}, line, widths, part, to);
    if (inner_ == 3) return along(Scalars<3>{}, line, widths, part, to);
    along(Vectors{inner_}, line, widths, part, to);
  }

  template <class Pixel>
  void along(Pixel pixel, const float* line, const Table& widths, Range part, float* to) const {
    const int64_t inner = pixel.size;
    const auto each_place = [&, table = widths.data()](Range places, auto visit) {
#pragma GCC unroll 2
      for (int64_t x = places.begin; x < places.end; ++x) visit(x, table[x]);
    };
    if (!is_backward_ && !is_linear_) {
      each_place(part, [=](int64_t x, Taps taps) {
        pixel.set(to + (x - part.begin) * inner,
                  [=](auto get) { return get(line + taps.first * inner); });
      });
    } else if (!is_backward_) {
      each_place(part, [=](int64_t x, Taps taps) {
        pixel.set(to + (x - part.begin) * inner, [=](auto get) {
          return taps.first_weight * get(line + taps.first * inner) +
                 taps.last_weight * get(line + taps.last * inner);
        });
      });
    } else if (part.size() == result_[2] && given_[2] <= kLongestRun / 2 * result_[2]) {
      // Short sums in a whole row are quicker to scatter than to gather.
      std::fill_n(to, part.size() * inner, 0.0f);
      const auto add = [=](int64_t place, float weight, int64_t x) {
        float* sums = to + place * inner;
        pixel.set(sums, [=](auto get) { return get(sums) + weight * get(line + x * inner); });
      };
      if (!is_linear_)
        return each_place({0, given_[2]}, [=](int64_t x, Taps taps) { add(taps.first, 1, x); });
      each_place({0, given_[2]}, [=](int64_t x, Taps taps) {
        add(taps.first, taps.first_weight, x);
        add(taps.last, taps.last_weight, x);
      });
    } else {
      for (int64_t x = part.begin; x < part.end; ++x) {
        pixel.set(to + (x - part.begin) * inner, [&](auto get) {
          return sum_over(widths.span(x),
                          [&](int64_t i) { return widths.weight(x, i) * get(line + i * inner); });
        });
      }
    }
  }

  DataType given_type_, result_type_;
  int64_t outer_, inner_;
  bool is_linear_, is_backward_, reads_corners_, streams_;
  int64_t pieces_;  // Of a row.
  std::array<Ruler, 3> rulers_;
  std::array<int64_t, 3> given_, result_;
};

PRIMLIB_KERNEL(Resample);

}  // namespace
}  // namespace primlib
