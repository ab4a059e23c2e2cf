// Layer and RMS normalisation. Where a few blocks of rows fit in the first cache, the loop that
// writes one also sums the block after the next, so reads and writes overlap as they do in a copy,
// and nothing waits for the square roots. Otherwise each block is summed and then written.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/normalization/row_blocks.h"
#include "tiles/normalization/short_rows.h"
#include "tiles/outlet.h"

namespace primlib {
namespace {

// The moments of a row about 0, which is near enough to the mean of most. Vectors take turns at two
// chains of sums.
struct Moments {
  SumPair chains[2];

  PRIMLIB_INLINE void add(Vec x) {
    x = in_register(x);
    chains[0].add({x, x});
    std::swap(chains[0], chains[1]);
  }

  PRIMLIB_INLINE SumPair total() const { return chains[0] + chains[1]; }
};

// A chain of like values drifts with its length, and cancellation multiplies that. Up to this
// product of the two, variances of rows with only two values stayed within 2e-5.
constexpr float kMostDrift = 420;

class LayerNormalization : public Kernel {
 public:
  explicit LayerNormalization(const Plan& plan)
      : n_(plan), most_cancelled_(std::min(kMostCancelled, kMostDrift * 2 * kLanes / n_.stretch)) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const bool is_short = n_.length > 0 && n_.length <= kShortRow && !n_.has_global_stats;
    const auto take_rows = [&](int64_t begin, int64_t end) {
      with_float_type(n_.type, [&]<class T>(T) {
        const auto t = n_.tensors<T>(buffers);
        if (is_short) return normalise_short_rows(n_, t, {begin, end});
        n_.overlaps ? overlapped(t, {begin, end}) : in_turns(t, {begin, end});
      });
    };
    parallel_relay(n_.samples, n_.row_nanoseconds, 2 * n_.length * size_of(n_.type), take_rows);
  }

 private:
  template <class T>
  void in_turns(const NormalizationTensors<T>& t, Range rows) const {
    Outlet outlet(n_.streams);
    RowBlock block;
    RowSums sums(n_.block_rows);
    for (block.first = rows.begin; block.first < rows.end; block.first += n_.block_rows) {
      block.count = std::min(n_.block_rows, rows.end - block.first);
      if (n_.has_global_stats) {
        block.read_statistics(t, n_.epsilon);
      } else {
        sum(t.src + block.first * n_.length, block.count, sums);
        measure(t, block, sums);
      }
      write(t, block, outlet);
    }
  }

  template <class T>
  void overlapped(const NormalizationTensors<T>& t, Range rows) const {
    Outlet outlet(false);
    RowBlock blocks[2];
    RowSums sums(n_.block_rows);
    bool has_shrunk[2] = {};
    const int64_t step = n_.block_rows;
    for (int64_t first = rows.begin - 2 * step, turn = 0; first < rows.end;
         first += step, turn ^= 1) {
      if (first + step >= rows.begin && first + step < rows.end) {
        RowBlock& next = blocks[!turn];
        next.first = first + step;
        next.count = std::min(step, rows.end - next.first);
        has_shrunk[!turn] = measure(t, next, sums);
      }
      const int64_t to_sum = std::min(step, rows.end - first - 2 * step);
      if (first >= rows.begin && to_sum == step && !has_shrunk[turn]) {
        n_.centres || t.shift ? write_and_sum<true>(t, blocks[turn], sums)
                              : write_and_sum<false>(t, blocks[turn], sums);
        continue;
      }
      if (first >= rows.begin) write(t, blocks[turn], outlet);
      if (to_sum > 0) sum(t.src + (first + 2 * step) * n_.length, to_sum, sums);
    }
  }

  template <class T>
  [[gnu::flatten, gnu::noinline]] void sum(const T* rows, int count, RowSums& sums) const {
    const int64_t length = n_.length;
    n_.for_each_stretch([&](int64_t column, int64_t columns) {
      const T* src = rows + column;
      for (int i = 0; i < count; ++i, src += length) {
        Moments moments;
        for_each_vector(columns,
                        [&](int64_t at, int lanes) { moments.add(load_lanes(src + at, lanes)); });
        sums.set(i, moments.total());
      }
      sums.end_stretch(count, column == 0);
    });
  }

  // Finds the block's statistics, and tells whether a row has a shrink.
  template <class T>
  [[gnu::noinline]] bool measure(const NormalizationTensors<T>& t, RowBlock& block,
                                 const RowSums& sums) const {
    bool has_shrunk = false;
    PerRow variances;
    for (int i = 0; i < block.count; i += kLanes) {
      const int lanes = std::min(block.count - i, kLanes);
      const Vec mean = n_.centres ? sums.total(0, i) * float(n_.share) : Vec{};
      const Vec variance = sums.total(1, i) * float(n_.share) - mean * mean;
      store(&block.means[i], mean);
      store(&variances[i], variance);
      store(&block.factors[i], 1.0f / sqrt(variance + n_.epsilon));
      store(&block.shrinks[i], splat(1));
      const Ints is_sound = (mean * mean <= most_cancelled_ * variance) & (variance < kInfinity);
      for_each_false(is_sound, lanes, [&](int lane) {
        const int row = i + lane;
        block.shrinks[row] = measure_row(n_, t.src + (block.first + row) * n_.length,
                                         {&block.means[row], &variances[row], &block.factors[row]});
        has_shrunk |= block.shrinks[row] != 1;
      });
      if (t.mean) store_lanes(t.mean + block.first + i, load(&block.means[i]), lanes);
      if (t.variance) store_lanes(t.variance + block.first + i, load(&variances[i]), lanes);
    }
    return has_shrunk;
  }

  template <class T>
  [[gnu::flatten, gnu::noinline]] void write(const NormalizationTensors<T>& t,
                                             const RowBlock& block, Outlet& outlet) const {
    const int64_t length = n_.length, count = block.count;
    const int64_t shift_mask = t.shift ? -1 : 0;  // Zeros then take one line of the cache.
    n_.for_each_stretch([&](int64_t column, int64_t columns) {
      const float *scale = stretch_of<1>(t.scale, column), *shift = stretch_of<0>(t.shift, column);
      const T* src = t.src + block.first * length + column;
      T* dst = t.result + block.first * length + column;
      for (int64_t i = 0; i < count; ++i, src += length, dst += length) {
        const Vec shrink = splat(block.shrinks[i]), factor = splat(block.factors[i]);
        const Vec mean = block.means[i] * shrink;
        const auto formula = [&](int64_t at, int lanes) {
          const Vec standard = fma(load_lanes(src + at, lanes), shrink, -mean) * factor;
          return fma(standard, load_lanes(scale + at, lanes),
                     load_lanes(shift + (at & shift_mask), lanes));
        };
        outlet.fill(dst, columns, formula, src + count * length);
      }
    });
  }

  // The bits of `write`, and those of `sum` two blocks on. RMS normalisation seldom shifts.
  template <bool kShifts, class T>
  [[gnu::flatten, gnu::noinline]] void write_and_sum(const NormalizationTensors<T>& t,
                                                     const RowBlock& block, RowSums& sums) const {
    const int64_t length = n_.length, count = block.count;
    const bool fetches = n_.fetches;
    n_.for_each_stretch([&](int64_t column, int64_t columns) {
      const float *scale = stretch_of<1>(t.scale, column), *shift = stretch_of<0>(t.shift, column);
      const T* src = t.src + block.first * length + column;
      T* dst = t.result + block.first * length + column;
      for (int64_t i = 0; i < count; ++i, src += length, dst += length) {
        const T* next = src + 2 * count * length;
        const Vec mean = splat(block.means[i]), factor = splat(block.factors[i]);
        Moments moments;
        fill_run(dst, columns, [&](int64_t at, int lanes) {
          if (fetches) __builtin_prefetch(next + count * length + at, 0, 2);
          moments.add(load_lanes(next + at, lanes));
          const Vec x = load_lanes(src + at, lanes);
          return fma((kShifts ? x - mean : x) * factor, load_lanes(scale + at, lanes),
                     kShifts ? load_lanes(shift + at, lanes) : Vec{});
        });
        sums.set(i, moments.total());
      }
      sums.end_stretch(count, column == 0);
    });
  }

  RowLayout n_;
  float most_cancelled_;
};

PRIMLIB_KERNEL(LayerNormalization);

}  // namespace
}  // namespace primlib
