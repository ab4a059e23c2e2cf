// Weighted sums along two axes of a dense tensor of outer x height x width x inner. For each row of
// the result it blends the rows that it needs, and shuffles pick the taps along that blend.
#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "simd/lookup.h"
#include "tiles/convert.h"
#include "tiles/long_sum.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

// Rows that share the loads of the shuffles, and hide the latency of each other's sums.
constexpr int kAbreast = 4;
// How many values ahead the rows are fetched: the hardware does not follow rows that take turns.
constexpr int64_t kLeastLead = 1024;
constexpr double kNanosecondsPerVector = 0.5;

struct Tap {
  int64_t place;
  float weight;
};
using Taps = std::vector<Tap>;

std::vector<Taps> taps_of(const Plan& places, const Plan& weights) {
  std::vector<Taps> all(places.items().size());
  for (size_t i = 0; i < all.size(); ++i) {
    const Plan* weight = weights.items()[i].items().data();
    for (const int64_t place : places.items()[i].integers()) {
      all[i].push_back({place, float(weight++->real())});
    }
  }
  return all;
}

// Adding to it changes no value, not even the sign of a zero.
PRIMLIB_INLINE Vec empty_sum() { return Vec(Bits{} + 0x80000000u); }

// The sums along a row. Each vector of results has terms, each a shuffle of one vector of the row.
class Shuffles {
 public:
  Shuffles(const std::vector<Taps>& columns, int64_t inner, int64_t given)
      : length_(columns.size() * inner) {
    std::map<std::string, int32_t> known;
    for (int64_t at = 0; at < length_; at += kLanes) {
      const int lanes = std::min<int64_t>(kLanes, length_ - at);
      size_t taken[kLanes] = {};
      const auto next_tap = [&](int lane) -> Tap {
        const Taps& taps = columns[(at + lane) / inner];
        if (taken[lane] == taps.size()) return {INT64_MAX, 0};
        return {taps[taken[lane]].place * inner + (at + lane) % inner, taps[taken[lane]].weight};
      };
      while (true) {
        int64_t start = INT64_MAX;
        for (int lane = 0; lane < lanes; ++lane) start = std::min(start, next_tap(lane).place);
        if (start == INT64_MAX) break;
        start = std::min(start, std::max<int64_t>(given - kLanes, 0));
        Pattern pattern{Ints{} - 1, Vec{}};
        for (int lane = 0; lane < lanes; ++lane) {
          if (const Tap tap = next_tap(lane); tap.place - start < kLanes) {
            pattern.places[lane] = tap.place - start;
            pattern.weights[lane] = tap.weight;
            ++taken[lane];
          }
        }
        const std::string key(reinterpret_cast<const char*>(&pattern), sizeof(pattern));
        const auto [entry, is_new] = known.try_emplace(key, patterns_.size());
        if (is_new) patterns_.push_back(pattern);
        terms_.push_back({start, entry->second});
      }
      ends_.push_back(terms_.size());
    }
  }

  int64_t length() const { return length_; }
  int64_t term_count() const { return terms_.size(); }

  // Each of `lines` has at least a vector to read. The rows of `to` follow one another.
  template <int kRows, class T>
  void run(const float* const* lines, T* to) const {
    const Term *const first = terms_.data(), *term = first;
    const Pattern* const patterns = patterns_.data();
    const int64_t *end = ends_.data(), length = length_;
    const int64_t lead = std::max(kRows * length, kLeastLead);
    const float* rows[kRows];
    std::copy_n(lines, kRows, rows);
    for_each_vector(length, [&](int64_t at, int lanes) __attribute__((always_inline)) {
      Vec sums[kRows];
      unrolled<kRows>([&](int row) {
        sums[row] = empty_sum();
        if (kRows == 1) return;
        __builtin_prefetch(rows[row] + at + lead);
        __builtin_prefetch(to + row * length + at + lead);
      });
      for (const Term* last = first + *end++; term < last; ++term) {
        const Pattern pattern = patterns[term->pattern];
        unrolled<kRows>([&](int row) {
          const Vec values = look_up(load(rows[row] + term->start), pattern.places);
          sums[row] = pattern.places >= 0 ? fma(values, pattern.weights, sums[row]) : sums[row];
        });
      }
      unrolled<kRows>([&](int row) { store_lanes(to + row * length + at, sums[row], lanes); });
    });
  }

 private:
  struct Pattern {
    Ints places;  // Negative in a lane that takes nothing, so that no NaN strays into it.
    Vec weights;
  };
  struct Term {
    int64_t start;
    int32_t pattern;
  };

  int64_t length_;
  std::vector<Pattern> patterns_;
  std::vector<Term> terms_;
  std::vector<int64_t> ends_;  // Of each vector's terms.
};

class Mix : public Kernel {
 public:
  explicit Mix(const Plan& plan)
      : src_type_(data_type(plan["src_dtype"])),
        dst_type_(data_type(plan["dst_dtype"])),
        outer_(plan["outer"].integer()),
        height_(plan["height"].integer()),
        length_(plan["width"].integer() * plan["inner"].integer()),
        rows_(taps_of(plan["rows"], plan["row_weights"])),
        shuffles_(taps_of(plan["columns"], plan["column_weights"]), plan["inner"].integer(),
                  length_),
        streams_(plan["streams"].flag()),
        streams_alone_(plan["streams_alone"].flag()) {
    double blended = 0;
    for (const Taps& taps : rows_) {
      const bool picks = taps.size() == 1 && taps[0].weight == 1;
      const bool is_ready = picks && src_type_ == DataType::f32 && length_ >= kLanes;
      picked_.push_back(is_ready ? taps[0].place * length_ : -1);
      blended += is_ready ? 0 : taps.size();
    }
    const double vectors = blended / rows_.size() * divide_up(length_, kLanes);
    row_nanoseconds_ = (vectors + shuffles_.term_count() + 4) * kNanosecondsPerVector;
    row_bytes_ = double(height_) / rows_.size() * length_ * size_of(src_type_) +
                 shuffles_.length() * size_of(dst_type_);
  }

  void run(void* const* buffers) const override {
    const int64_t count = outer_ * rows_.size();
    parallel_relay(count, row_nanoseconds_, row_bytes_, [&](int64_t begin, int64_t end) {
      with_float_type(
          dst_type_, [&]<class T>(T) { mix(buffers[0], static_cast<T*>(buffers[1]), begin, end); });
    });
  }

 private:
  template <class T>
  void mix(const void* src, T* dst, int64_t row, int64_t end) const {
    const int64_t height = rows_.size(), length = shuffles_.length();
    const int64_t pitch = length_ + kLanes - length_ % kLanes;
    const Scratch<float> blends(kAbreast * pitch);
    const bool streams = num_threads() == 1 ? streams_alone_ : streams_;
    Outlet outlet(streams && kAbreast * length * int64_t{sizeof(T)} <= Outlet::kMostBytes);
    int64_t image = row / height * height_ * length_, y = row % height;
    const auto take = [&]<int kRows>(std::integral_constant<int, kRows>) {
      const float* lines[kRows];
      unrolled<kRows>([&](int i) {
        const int64_t picked = picked_[y];
        lines[i] = picked >= 0 ? static_cast<const float*>(src) + image + picked
                               : blend(src, image, rows_[y], &blends[i * pitch]);
        if (++y == height) y = 0, image += height_ * length_;
      });
      shuffles_.run<kRows>(lines, outlet.room_for(dst + row * length, kRows * length));
      row += kRows;
    };
    while (end - row >= kAbreast) take(std::integral_constant<int, kAbreast>{});
    while (row < end) take(std::integral_constant<int, 1>{});
  }

  [[gnu::noinline]] float* blend(const void* src, int64_t image, const Taps& taps,
                                 float* room) const {
    with_float_type(src_type_,
                    [&]<class T>(T) { blend(static_cast<const T*>(src) + image, taps, room); });
    return room;
  }

  template <class T>
  void blend(const T* image, const Taps& taps, float* room) const {
    constexpr size_t kMostAtOnce = 8;  // The hardware prefetches only so many streams.
    const int64_t length = length_;
    for (size_t done = 0; done == 0 || done < taps.size(); done += kMostAtOnce) {
      const Tap *first = taps.data() + done,
                *last = first + std::min(kMostAtOnce, taps.size() - done);
      for_each_vector(length, [=](int64_t at, int lanes) __attribute__((always_inline)) {
        Vec sum = done ? load(room + at) : empty_sum();
        for (const Tap* tap = first; tap < last; ++tap) {
          sum = fma(load_lanes(image + tap->place * length + at, lanes), splat(tap->weight), sum);
        }
        store(room + at, sum);
      });
    }
  }

  DataType src_type_, dst_type_;
  int64_t outer_, height_, length_;  // Of the source, whose rows have `length_` values.
  std::vector<Taps> rows_;
  std::vector<int64_t> picked_;  // Where a row that needs no blend lies in its image, or -1.
  Shuffles shuffles_;
  bool streams_, streams_alone_;
  double row_nanoseconds_, row_bytes_;
};

PRIMLIB_KERNEL(Mix);

}  // namespace
}  // namespace primlib
