// The product and bias of each selected entry. After the selection, its buffers are an f32 src, the
// weights, the f32 results, and the bias if there is one.
#include <optional>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "tiles/long_sum.h"
#include "tiles/prefetch.h"
#include "tiles/selection.h"

namespace primlib {
namespace {

// Entries advance together, so that their chains of additions, and their cache misses, overlap.
constexpr int kGroup = 4;
// What must be on its way from memory to keep one core busy.
constexpr int64_t kAheadBytes = 4096;
constexpr double kNanosecondsPerVector = 0.5, kNanosecondsPerEntry = 3;

template <class T>
struct Factors {
  const float* src[kGroup];
  const T* weights[kGroup];
};

// Meanwhile fetches the weights of the group that is `ahead`.
template <class T>
PRIMLIB_INLINE void multiply(const Factors<T>& now, const Factors<T>& ahead, int64_t features,
                             double (&products)[kGroup]) {
  constexpr int64_t kLine = kLineBytes / sizeof(T), kRun = kLongestRun * kLanes;
  for (int64_t at = 0; at < features;) {
    Vec sums[kGroup] = {};
    const auto add = [&](int64_t place, int lanes) {
      unrolled<kGroup>([&](int i) {
        sums[i] = fma(load_lanes(now.src[i] + place, lanes),
                      load_lanes(now.weights[i] + place, lanes), sums[i]);
      });
    };
    const int64_t end = std::min(features, at + kRun);
    for (; at + kLine <= end; at += kLine) {
      unrolled<kGroup>([&](int i) { __builtin_prefetch(ahead.weights[i] + at); });
      unrolled<kLine / kLanes>([&](int vector) { add(at + vector * kLanes, kLanes); });
    }
    for_each_vector(end - at, [&](int64_t more, int lanes) { add(at + more, lanes); });
    unrolled<kGroup>([&](int i) { products[i] += sum_of_lanes(sums[i]); });
    at = end;
  }
}

class SelectedProducts : public Kernel {
 public:
  explicit SelectedProducts(const Plan& plan)
      : sizes_(plan["sizes"]),
        src_(plan["src"]),
        weights_(plan["weights"]),
        dense_(plan["dense"]),
        bias_(plan["bias_dtype"].is_none() ? std::nullopt
                                           : std::optional(data_type(plan["bias_dtype"]))),
        sorts_from_(plan["sorts_from"].integer()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const Selection selection(sizes_, buffers);
    float *src = static_cast<float*>(buffers[2]), *results = static_cast<float*>(buffers[4]);
    if (dense_.suits(selection)) {
      pick_from_product(selection, src, buffers[3], results);
    } else {
      with_float_type(weights_.type, [&]<class T>(T) {
        multiply_each(selection, src, static_cast<const T*>(buffers[3]), results);
      });
    }
    if (bias_) add_bias(selection, buffers[5], results);
  }

 private:
  template <class T>
  void multiply_each(const Selection& selection, const float* src, const T* weights,
                     float* results) const {
    const int64_t count = selection.count(), features = sizes_.features;
    const Scratch<Entry> entries(count);
    if (count >= sorts_from_) {
      selection.list_by_columns(entries.data(), Scratch<int32_t>(sizes_.columns + 2).data());
    } else {
      selection.list_by_rows(entries.data());
    }
    // The last entry stands in for those past the end.
    const auto entry = [&](int64_t group, int i) -> const Entry& {
      return entries[std::min(group * kGroup + i, count - 1)];
    };
    const auto factors = [&](int64_t group) {
      Factors<T> rows;
      unrolled<kGroup>([&](int i) {
        rows.src[i] = src_.row(src, entry(group, i).row);
        rows.weights[i] = weights_.row(weights, entry(group, i).column);
      });
      return rows;
    };
    const int64_t distance = 1 + kAheadBytes / (kGroup * (features * sizeof(T) + kLineBytes));
    const double cost = kGroup * (features / kLanes * kNanosecondsPerVector + kNanosecondsPerEntry);
    parallel_for(divide_up(count, kGroup), cost, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        double products[kGroup] = {};
        multiply(factors(group), factors(group + distance), features, products);
        unrolled<kGroup>([&](int i) { results[entry(group, i).place] = products[i]; });
      }
    });
  }

  void pick_from_product(const Selection& selection, float* src, void* weights,
                         float* results) const {
    const double cost = double(selection.count()) / sizes_.rows;
    dense_.for_each_block(selection, [&](int64_t first, int64_t fresh, float* block) {
      dense_.multiply(src + first * src_.stride, weights, block);
      parallel_for(first + dense_.height() - fresh, cost, [&](int64_t begin, int64_t end) {
        for (int64_t row = fresh + begin; row < fresh + end; ++row) {
          const float* products = block + (row - first) * sizes_.columns;
          const auto [from, to] = selection.row(row);
          for (int64_t i = from; i < to; ++i) results[i] = products[selection.indices[i]];
        }
      });
    });
  }

  void add_bias(const Selection& selection, const void* buffer, float* results) const {
    with_float_type(*bias_, [&]<class T>(T) {
      const T* bias = static_cast<const T*>(buffer);
      parallel_for(selection.count(), 0.7, [&](int64_t begin, int64_t end) {
        for_each_vector(end - begin, [&](int64_t at, int lanes) {
          T picked[kLanes] = {};
          for (int i = 0; i < lanes; ++i) picked[i] = bias[selection.indices[begin + at + i]];
          float* sums = results + begin + at;
          store_first(sums, load_lanes(sums, lanes) + load(picked), lanes);
        });
      });
    });
  }

  SelectionSizes sizes_;
  RowMatrix src_, weights_;
  DenseProduct dense_;
  std::optional<DataType> bias_;
  int64_t sorts_from_;  // The count from which the entries are taken column by column.
};

PRIMLIB_KERNEL(SelectedProducts);

}  // namespace
}  // namespace primlib
