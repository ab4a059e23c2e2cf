// The product and bias of each selected entry. After the selection, its buffers are an f32 src, the
// weights, the f32 results, and the bias if there is one.
#include <optional>

#include "base/float_mode.h"
#include "tiles/bundles.h"
#include "tiles/long_sum.h"
#include "tiles/prefetch.h"
#include "tiles/selection.h"

namespace primlib {
namespace {

// What must be on its way from memory to keep one core busy.
constexpr int64_t kAheadBytes = 4096;
constexpr double kNanosecondsPerVector = 0.4, kNanosecondsPerEntry = 1;

// Multiplies each line's own row by the rows of its partners. A bundle of entries advances
// together, so that their chains of additions, and their cache misses, overlap.
template <class Own, class Partner>
struct LineProducts {
  Lines lines;
  const Own* own;
  const Partner* partners;
  RowMatrix own_rows, partner_rows;
  int64_t features;

  // Products go to results[places[entry]], or without places to results[entry].
  void run(const int32_t* places, float* results) const {
    const double cost = features / kLanes * kNanosecondsPerVector + kNanosecondsPerEntry;
    parallel_for(lines.entries(), cost, [&](int64_t begin, int64_t end) {
      partner_rows.is_worth_fetching ? multiply<true>({begin, end}, places, results)
                                     : multiply<false>({begin, end}, places, results);
    });
  }

  template <bool kFetches>
  [[gnu::flatten]] void multiply(Range entries, const int32_t* places, float* results) const {
    const LineProducts self = *this;  // In registers, where the stores cannot alias it.
    const int64_t distance = kBundle + kAheadBytes / (features * sizeof(Partner) + kLineBytes);
    const int32_t* starts = lines.starts;
    int64_t line = std::upper_bound(starts, starts + lines.count, entries.begin) - starts - 1;
    for (int64_t entry = entries.begin; entry < entries.end; ++line) {
      const Own* row = own_rows.row(own, line);
      const int64_t end = std::min<int64_t>(starts[line + 1], entries.end);
      for (; entry < end; entry += kBundle) {
        const Bundle ahead = kFetches ? self.bundle(entry + distance, entries.end) : Bundle{};
        const Vec products = self.template dots<kFetches>(row, self.bundle(entry, end), ahead);
        const int count = std::min<int64_t>(end - entry, kBundle);
        if (places) {
          for (int i = 0; i < count; ++i) results[places[entry + i]] = products[i];
        } else if (count == kBundle) {
          std::memcpy(results + entry, &products, kBundle * sizeof(float));
        } else {
          store_first(results + entry, products, count);
        }
      }
      entry = end;
    }
  }

  using Bundle = std::array<const Partner*, kBundle>;

  // The last entry stands in for those past the end.
  Bundle bundle(int64_t first, int64_t end) const {
    Bundle rows;
    unrolled<kBundle>([&](int i) {
      rows[i] = partner_rows.row(partners, lines.partners[std::min(first + i, end - 1)]);
    });
    return rows;
  }

  // In the first lanes.
  template <bool kFetches>
  Vec dots(const Own* row, const Bundle& now, const Bundle& ahead) const {
    const auto run = [&](int64_t at, int64_t end) {
      constexpr int64_t kLine = kLineBytes / sizeof(Partner);
      Vec sums[kBundle] = {};
      const auto add = [&](int64_t place, int lanes) {
        const Vec shared = load_lanes(row + place, lanes);
        unrolled<kBundle>(
            [&](int i) { sums[i] = fma(shared, load_lanes(now[i] + place, lanes), sums[i]); });
      };
      for (; at + kLine <= end; at += kLine) {
        if (kFetches) unrolled<kBundle>([&](int i) { __builtin_prefetch(ahead[i] + at); });
        unrolled<kLine / kLanes>([&](int vector) { add(at + vector * kLanes, kLanes); });
      }
      for_each_vector(end - at, [&](int64_t more, int lanes) { add(at + more, lanes); });
      return reduce_each<SumReduction>(sums);
    };
    constexpr int64_t kRun = kLongestRun * kLanes;
    if (features <= kRun) return run(0, features);
    Lanes<double>::type totals{};
    for (int64_t at = 0; at < features; at += kRun) {
      totals +=
          __builtin_convertvector(run(at, std::min(features, at + kRun)), Lanes<double>::type);
    }
    return __builtin_convertvector(totals, Vec);
  }
};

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
    const int64_t features = sizes_.features;
    if (selection.count() < sorts_from_) {
      const Lines rows = selection.by_rows();
      LineProducts<float, T>{rows, src, weights, src_, weights_, features}.run(nullptr, results);
    } else {
      const SortedSelection sorted(selection);
      LineProducts<T, float>{sorted.by_columns(), weights, src, weights_, src_, features}.run(
          sorted.places(), results);
    }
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
