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

// The rows that are added in one pass over the sums, which hold a piece of the features.
constexpr int kGroup = 4;
constexpr int64_t kLongestPiece = 1024, kShortestPiece = 64;
constexpr double kNanosecondsPerVector = 0.4, kNanosecondsPerEntry = 3;

// The terms of one piece of one row of the result.
template <class T>
struct Terms {
  const Entry *entries, *last;  // The list goes on to `last`, which is worth fetching towards.
  int32_t Entry::* partner;
  const float* gradients;
  const T* factor;
  int64_t stride, width;

  const T* row(const Entry* entry) const { return factor + entry->*partner * stride; }

  // Takes the first `count` entries off the list, and adds their terms to `sums`.
  template <int kCount = kGroup>
  PRIMLIB_INLINE void add(int64_t count, float* sums) {
    for (; count >= kCount; count -= kCount, entries += kCount) {
      const T *rows[kCount], *ahead[kCount];
      Vec scales[kCount];
      unrolled<kCount>([&](int i) {
        rows[i] = row(entries + i);
        ahead[i] = row(entries + std::min<int64_t>(i + kGroup, last - entries));
        scales[i] = splat(gradients[entries[i].place]);
      });
      for_each_vector(width, [&](int64_t at, int lanes) {
        Vec sum = load(sums + at);
        unrolled<kCount>([&](int i) {
          if (at * sizeof(T) % kLineBytes == 0) __builtin_prefetch(ahead[i] + at);
          sum = fma(scales[i], load_lanes(rows[i] + at, lanes), sum);
        });
        store(sums + at, sum);
      });
    }
    if constexpr (kCount > 1) add<kCount / 2>(count, sums);
  }

  void sum(int64_t count, float* sums) {
    const auto run = [&](int64_t length) {
      for_each_vector(width, [&](int64_t at, int) { store(sums + at, Vec{}); });
      add(length, sums);
    };
    if (count <= kLongestRun) return run(count);
    double totals[kLongestPiece];
    std::fill_n(totals, width, 0.0);
    for (; count > 0; count -= kLongestRun) {
      run(std::min(count, kLongestRun));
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
    with_float_type(factor_.type, [&]<class T>(T) {
      add_rows(selection, gradients, static_cast<const T*>(buffers[3]), buffers[4]);
    });
  }

 private:
  template <class T>
  void add_rows(const Selection& selection, const float* gradients, const T* factor,
                void* result) const {
    const int64_t count = selection.count(), features = sizes_.features;
    const Scratch<Entry> entries(count + 1);
    const Scratch<int32_t> column_starts(is_of_weights_ ? sizes_.columns + 2 : 0);
    const int32_t* starts = is_of_weights_ ? column_starts.data() : selection.offsets;
    is_of_weights_ ? selection.list_by_columns(entries.data(), column_starts.data())
                   : selection.list_by_rows(entries.data());
    entries[count] = {};

    const double cost =
        (count + lines_) * (features / kLanes * kNanosecondsPerVector + kNanosecondsPerEntry);
    const int64_t wanted = features / divide_up(threads_for(cost), lines_);
    const int64_t piece = std::min(
        divide_up(std::max<int64_t>(wanted, 1), kShortestPiece) * kShortestPiece, kLongestPiece);
    const int64_t tasks = lines_ * divide_up(features, piece);
    parallel_for(tasks, cost / tasks, [&](int64_t begin, int64_t end) {
      alignas(64) float sums[kLongestPiece];
      for (int64_t task = begin; task < end; ++task) {
        const int64_t line = task % lines_, first = task / lines_ * piece;
        Terms<T> terms{entries.data() + starts[line],
                       entries.data() + count,
                       is_of_weights_ ? &Entry::row : &Entry::column,
                       gradients,
                       factor_.row(factor, 0) + first,
                       factor_.stride,
                       std::min(piece, features - first)};
        terms.sum(starts[line + 1] - starts[line], sums);
        write(sums, terms.width,
              advance(result, result_.type, result_.offset + line * result_.stride + first));
      }
      stream_fence();
    });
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
