// The gradient of src or of the weights in the selective inner product. After the selection, its
// buffers are the f32 gradient of each entry, the other factor, and the result.
//
// A row of the result is a sum of rows of the factor: one for each entry of that row of the
// selection or, for the weights, of that column. One thread adds them, in the selection's order.
#include <atomic>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "tiles/long_sum.h"
#include "tiles/selection.h"
#include "tiles/stream.h"

namespace primlib {
namespace {

// The vectors of sums that stay in registers, and how many entries ahead their terms are fetched.
constexpr int kWidestStrip = 8, kFetchDistance = 8;
constexpr int64_t kLongestPiece = 1024, kShortestPiece = 64;
constexpr double kNanosecondsPerVector = 0.4, kNanosecondsPerEntry = 2;

// The terms of one piece of the rows of the result.
template <class T>
struct Terms {
  Lines lines;
  const float* gradients;  // In the order of the lines.
  const T* factor;
  int64_t stride, width;
  bool fetches;

  const T* row(int64_t entry) const { return factor + lines.partners[entry] * stride; }

  // Sums the terms of some entries over `size` features from `at`, which take kVectors. The last
  // vector steps back to be whole, or if kIsShort is only a part.
  template <int kVectors, bool kIsShort = false>
  PRIMLIB_INLINE void add_strip(Range entries, int64_t at, int64_t size, float* sums) const {
    const int lanes = kIsShort ? size : kLanes;
    const auto place = [&](int i) { return at + (i + 1 < kVectors ? i * kLanes : size - lanes); };
    const int64_t fetched = fetches ? lines.entries() - kFetchDistance : 0;
    Vec strip[kVectors] = {};
    for (int64_t entry = entries.begin; entry < entries.end; ++entry) {
      if (entry < fetched) {
        const T* ahead = row(entry + kFetchDistance);
        unrolled<kVectors>([&](int i) {
          if (i * kLanes * sizeof(T) % kLineBytes == 0) __builtin_prefetch(ahead + place(i));
        });
      }
      const T* terms = row(entry);
      const Vec scale = splat(gradients[entry]);
      unrolled<kVectors>([&](int i) {
        const Vec term = kIsShort ? load_first(terms + place(i), lanes) : load(terms + place(i));
        strip[i] = fma(scale, term, strip[i]);
      });
    }
    unrolled<kVectors>([&](int i) { store_lanes(sums + place(i), strip[i], lanes); });
  }

  template <int kVectors = kWidestStrip>
  PRIMLIB_INLINE void add_last_strip(Range entries, int64_t at, float* sums) const {
    const int64_t size = width - at;
    if (size > (kVectors - 1) * kLanes) return add_strip<kVectors>(entries, at, size, sums);
    if constexpr (kVectors > 1) add_last_strip<kVectors - 1>(entries, at, sums);
  }

  [[gnu::flatten, gnu::noinline]] void add_run(int64_t begin, int64_t end, float* sums) const {
    constexpr int64_t kStripWidth = kWidestStrip * kLanes;
    const Terms self = *this;  // In registers, where the stores cannot alias it.
    if (width < kLanes) return self.add_strip<1, true>({begin, end}, 0, width, sums);
    int64_t at = 0;
    for (; at + kStripWidth <= width; at += kStripWidth) {
      self.add_strip<kWidestStrip>({begin, end}, at, kStripWidth, sums);
    }
    if (at < width) self.add_last_strip({begin, end}, at, sums);
  }

  void sum(int64_t line, float* sums) const {
    const int64_t begin = lines.starts[line], end = lines.starts[line + 1];
    if (begin == end) {
      return for_each_vector(width,
                             [&](int64_t at, int lanes) { store_lanes(sums + at, Vec{}, lanes); });
    }
    if (end - begin <= kLongestRun) return add_run(begin, end, sums);
    double totals[kLongestPiece];
    std::fill_n(totals, width, 0.0);
    for (int64_t entry = begin; entry < end; entry += kLongestRun) {
      add_run(entry, std::min(end, entry + kLongestRun), sums);
      for (int64_t i = 0; i < width; ++i) totals[i] += sums[i];
    }
    std::copy_n(totals, width, sums);
  }
};

class SelectedGradient : public Kernel {
 public:
  explicit SelectedGradient(const Plan& plan)
      : sizes_(plan["sizes"]),
        factor_(plan["factor"]),
        result_(plan["result"]),
        dense_(plan["dense"]),
        is_of_weights_(plan["is_of_weights"].flag()),
        streams_(plan["streams"].flag()),
        lines_(is_of_weights_ ? sizes_.columns : sizes_.rows) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const Selection selection(sizes_, buffers);
    const float* gradients = static_cast<const float*>(buffers[2]);
    if (dense_.suits(selection)) {
      float* result = static_cast<float*>(buffers[4]);
      multiply_densely(selection, gradients, buffers[3], result);
      // The zero of an entry that is not selected makes NaN of an infinite factor.
      if (is_finite(result)) return;
    }
    if (!is_of_weights_) return add_rows(selection.by_rows(), gradients, buffers[3], buffers[4]);
    const SortedSelection sorted(selection);
    const Scratch<float> sorted_gradients(selection.count());
    std::transform(sorted.places(), sorted.places() + selection.count(), sorted_gradients.data(),
                   [&](int32_t place) { return gradients[place]; });
    add_rows(sorted.by_columns(), sorted_gradients.data(), buffers[3], buffers[4]);
  }

 private:
  void add_rows(const Lines& lines, const float* gradients, const void* factor,
                void* result) const {
    const int64_t count = lines.entries(), features = sizes_.features;
    const double cost =
        (count + lines_) * (features / kLanes * kNanosecondsPerVector + kNanosecondsPerEntry);
    const int64_t wanted = features / divide_up(threads_for(cost), lines_);
    const int64_t piece = std::min(
        divide_up(std::max<int64_t>(wanted, 1), kShortestPiece) * kShortestPiece, kLongestPiece);
    const int64_t tasks = lines_ * divide_up(features, piece);
    parallel_for(tasks, cost / tasks, [&](int64_t begin, int64_t end) {
      with_float_type(factor_.type, [&]<class T>(T) {
        for (int64_t part = begin / lines_; part * lines_ < end; ++part) {
          const int64_t first = part * piece, width = std::min(piece, features - first);
          const T* rows = factor_.row(static_cast<const T*>(factor), 0) + first;
          const Terms<T> terms{lines,          gradients, rows,
                               factor_.stride, width,     factor_.is_worth_fetching};
          const Range own{std::max<int64_t>(begin - part * lines_, 0),
                          std::min(end - part * lines_, lines_)};
          write_lines(terms, own, advance(result, result_.type, result_.offset + first));
        }
      });
      stream_fence();
    });
  }

  template <class T>
  void write_lines(const Terms<T>& terms, Range lines, void* result) const {
    alignas(64) float sums[kLongestPiece];
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      void* const to = advance(result, result_.type, line * result_.stride);
      if (result_.type == DataType::f32 && !streams_) {
        terms.sum(line, static_cast<float*>(to));
      } else {
        terms.sum(line, sums);
        write(sums, terms.width, to);
      }
    }
  }

  void write(const float* sums, int64_t width, void* to) const {
    if (!streams_) return from_f32(result_.type, sums, width, 1, width, {to, width, 1});
    const int64_t bytes = width * sizeof(float);
    Streamer(nullptr, {}, bytes)
        .write(reinterpret_cast<const char*>(sums), static_cast<char*>(to), bytes);
  }

  // Spreads the gradients of a block of rows over all the columns, and multiplies that.
  void multiply_densely(const Selection& selection, const float* gradients, void* factor,
                        float* result) const {
    const int64_t columns = sizes_.columns;
    // The products of several blocks add up.
    if (is_of_weights_ && dense_.height() < sizes_.rows) {
      for_each_line(result, [&](float* line) { std::fill_n(line, sizes_.features, 0.0f); });
    }
    dense_.for_each_block(selection, [&](int64_t first, int64_t fresh, float* block) {
      parallel_for(dense_.height(), columns, [&](int64_t begin, int64_t end) {
        const Scratch<double> spread(columns);
        for (int64_t row = first + begin; row < first + end; ++row) {
          std::fill_n(spread.data(), columns, 0.0);
          const auto [from, to] = is_of_weights_ && row < fresh ? Range{} : selection.row(row);
          for (int64_t i = from; i < to; ++i) spread[selection.indices[i]] += gradients[i];
          std::copy_n(spread.data(), columns, block + (row - first) * columns);
        }
      });
      if (is_of_weights_) {
        dense_.multiply(block, advance(factor, factor_.type, first * factor_.stride), result);
      } else {
        dense_.multiply(block, factor, result + first * result_.stride);
      }
    });
  }

  bool is_finite(float* result) const {
    std::atomic<bool> is_finite = true;
    for_each_line(result, [&](const float* line) {
      const auto zeros = [&](int64_t at, int lanes) { return load_lanes(line + at, lanes) * 0.0f; };
      if (long_sum(sizes_.features, zeros) != 0) is_finite = false;
    });
    return is_finite;
  }

  template <class Function>
  void for_each_line(float* result, Function function) const {
    const double cost = kNanosecondsPerEntry + sizes_.features / kLanes * kNanosecondsPerVector;
    parallel_for(lines_, cost, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) function(result_.row(result, line));
    });
  }

  SelectionSizes sizes_;
  RowMatrix factor_, result_;
  DenseProduct dense_;
  bool is_of_weights_, streams_;
  int64_t lines_;  // The rows of the result.
};

PRIMLIB_KERNEL(SelectedGradient);

}  // namespace
}  // namespace primlib
