// A band of rows of b is read from end to end, each row as a stream. All strips of a take their
// turns on a piece of the band while it is in the first-level cache.
#include <algorithm>

#include "base/scratch.h"
#include "tiles/contraction/contraction_tile.h"

namespace primlib {
namespace {

// On Zen 5, thinner bands spend too long adding to c. Thicker ones, with what is fetched ahead of
// them, overflow the cache, and with less ahead 11 rows wait for memory a third of the time.
constexpr int64_t kBandSteps = 32;
constexpr int64_t kBandBytesAhead = 512;
// Rows this far apart share their sets of the cache. A single row of a, which is bound by reading
// b, then takes each band in thinner parts, and its chains pause between them.
constexpr int64_t kCrowdedBytes = 2048, kThinSteps = 8;

// The part of a job that one band has.
template <class T>
struct Band {
  const Contraction& job;
  const float* a;
  const T* b;
  int64_t steps;
  int64_t tall_strips;  // The strips after these have one row less.
  bool accumulate;
  float* paused;  // The sums of a single row, from one part of a band to the next.
  bool resumes, pauses;
};

template <class T, int kRows, int kVectors, bool kRagged>
PRIMLIB_INLINE void add_tile(const Band<T>& band, int64_t row, int64_t column, int64_t lead) {
  const Contraction& job = band.job;
  int64_t a_rows[kRows], c_rows[kRows];
  unrolled<kRows>([&](int i) {
    a_rows[i] = i * job.a.row_stride;
    c_rows[i] = i * job.c_row_stride;
  });
  const int lanes = std::min<int64_t>(kLanes, job.columns - column - (kVectors - 1) * kLanes);
  Tile<T, kRows, kVectors, kRagged> tile{lanes, a_rows, c_rows,
                                         job.c + row * job.c_row_stride + column};
  if (kRows == 1 && band.resumes) {
    unrolled<kVectors>([&](int v) { tile.sums[0][v] = load(band.paused + column + v * kLanes); });
  }
  const float* a = band.a + row * job.a.row_stride;
  const T* b = band.b + column;
  const int64_t a_step = job.a.column_stride, b_step = job.b.view.row_stride;
  for (int64_t left = band.steps; left > 0; --left, a += a_step, b += b_step) {
    tile.add_product(a, b, kPanel);
    for (size_t i = 0; i < kVectors * kLanes; i += kLineBytes / sizeof(T)) {
      __builtin_prefetch(b + lead + i);
    }
  }
  if (kRows == 1 && band.pauses) {
    unrolled<kVectors>([&](int v) { store(band.paused + column + v * kLanes, tile.sums[0][v]); });
  } else {
    tile.flush(band.accumulate);
  }
}

// Goes on from `column` for as long as tiles fit, and tells where that ends.
template <class T, int kRows, int kVectors, bool kRagged>
__attribute__((noinline)) int64_t sweep_band(const Band<T>& band, int64_t column) {
  constexpr int64_t kWidth = kVectors * kLanes, kLeast = kRagged ? kWidth - kLanes + 1 : kWidth;
  const int64_t rows = band.job.rows, columns = band.job.columns;
  const int64_t ahead = std::min<int64_t>(kBandBytesAhead / sizeof(T), columns);
  const int64_t next_band = band.steps * band.job.b.view.row_stride - columns;
  for (; column + kLeast <= columns; column += kWidth) {
    const int64_t lead = column + ahead < columns ? ahead : ahead + next_band;
    int64_t row = 0;
    for (; row < band.tall_strips * kRows; row += kRows) {
      add_tile<T, kRows, kVectors, kRagged>(band, row, column, lead);
    }
    if constexpr (kRows > kTileRows / 2) {
      for (; row < rows; row += kRows - 1) {
        add_tile<T, kRows - 1, kVectors, kRagged>(band, row, column, lead);
      }
    }
  }
  return column;
}

// What is left of a panel. Types other than f32 go vector by vector, which saves instances.
template <class T, int kRows, int kVectors = std::is_same_v<T, float> ? kPanelVectors : 1>
PRIMLIB_INLINE void finish_band(const Band<T>& band, int64_t column) {
  if (band.job.columns - column > (kVectors - 1) * kLanes) {
    sweep_band<T, kRows, kVectors, true>(band, column);
  } else if constexpr (kVectors > 1) {
    finish_band<T, kRows, kVectors - 1>(band, column);
  }
}

template <class T, int kRows = kTileRows>
PRIMLIB_INLINE void add_band(const Band<T>& band, int64_t height) {
  if constexpr (kRows > 1) {
    if (height < kRows) return add_band<T, kRows - 1>(band, height);
  }
  // Four lines a step keep up with any cache, even where their sums wait for one another.
  constexpr int kWidest = std::min<int>(widest_tile(kRows), 4 * kLineBytes / sizeof(Vec));
  int64_t column = sweep_band<T, kRows, kWidest, false>(band, 0);
  if constexpr (kWidest > kPanelVectors) {
    column = sweep_band<T, kRows, kPanelVectors, false>(band, column);
  }
  finish_band<T, kRows>(band, column);
}

}  // namespace

void contract_by_rows(const Contraction& job) {
  if (job.rows == 0) return;
  const int64_t strips = divide_up(job.rows, kTileRows), height = divide_up(job.rows, strips);
  const bool is_crowded = job.b.view.row_stride * size_of(job.b.type) % kCrowdedBytes == 0;
  const int64_t steps = job.rows == 1 && is_crowded ? kThinSteps : kBandSteps;
  const Scratch<float> paused(steps < kBandSteps ? job.columns + kLanes : 0);
  with_type(job.b, [&]<class T>(T) {
    for (int64_t k = 0; k == 0 || k < job.depth; k += steps) {
      const Band<T> band{.job = job,
                         .a = static_cast<const float*>(job.a.data) + k * job.a.column_stride,
                         .b = static_cast<const T*>(job.b.view.data) + k * job.b.view.row_stride,
                         .steps = std::min(steps, job.depth - k),
                         .tall_strips = job.rows - strips * (height - 1),
                         .accumulate = job.accumulate || k >= kBandSteps,
                         .paused = paused.data(),
                         .resumes = k % kBandSteps > 0,
                         .pauses = (k + steps) % kBandSteps > 0 && k + steps < job.depth};
      add_band(band, height);
    }
  });
}

}  // namespace primlib
