// Packed b is one panel of kLanes columns after another. In a panel that takes n vectors, lane i of
// vector s * n + v holds b(s * kSpan + i % kSpan, v * kVectorColumns + i / kSpan).
#include "tiles/contraction/contraction_by_spans.h"

#include <algorithm>

#include "tiles/with_constant.h"

namespace primlib {
namespace {

constexpr int kVectorColumns = kLanes / kSpan;
constexpr int kLineFloats = kLineBytes / sizeof(float);

int64_t whole_spans(int64_t depth) { return divide_up(depth, kSpan) * kSpan; }

// The columns of the next panel, with so many left. One vector alone would wait for its sums.
int panel_width(int64_t left) {
  const bool leaves_one = kSpan > 2 && left > kLanes && left <= kLanes + kVectorColumns;
  return leaves_one ? kLanes - kVectorColumns : std::min<int64_t>(left, kLanes);
}

// Lays the vectors end to end, with kUnit lanes of each in turn.
template <int kUnit, int kCount>
PRIMLIB_INLINE void zip(Vec (&vectors)[kCount]) {
  constexpr auto low = [](int lane) {
    return lane / kUnit % 2 * kLanes + lane / (2 * kUnit) * kUnit + lane % kUnit;
  };
  constexpr auto high = [](int lane) { return decltype(low){}(lane) + kLanes / 2; };
#pragma GCC unroll 2
  for (int round = 1; round < kCount; round *= 2) {
    Vec next[kCount];
    unrolled<kCount / 2>([&](int i) {
      next[2 * i] = shuffle(vectors[i], vectors[i + kCount / 2], low);
      next[2 * i + 1] = shuffle(vectors[i], vectors[i + kCount / 2], high);
    });
    unrolled<kCount>([&](int i) { vectors[i] = next[i]; });
  }
}

// One panel from contiguous columns. The last column stands in for missing ones.
template <class T>
void pack_columns(const T* from, int64_t stride, int64_t depth, int columns, float* to) {
  const int width = divide_up(columns, kVectorColumns) * kLanes;
  for (int first = 0; first < columns; first += kVectorColumns, to += kLanes) {
    const T* sources[kVectorColumns];
    unrolled<kVectorColumns>(
        [&](int j) { sources[j] = from + std::min(first + j, columns - 1) * stride; });
    const auto pack = [&](int64_t k, int count) __attribute__((always_inline)) {
      Vec values[kVectorColumns];
      unrolled<kVectorColumns>([&](int j) {
        values[j] = count == kLanes ? load(sources[j] + k) : load_first(sources[j] + k, count);
      });
      zip<kSpan>(values);
      unrolled<kVectorColumns>([&](int span) {
        if (span * kSpan < count) store(to + (k / kSpan + span) * width, values[span]);
      });
    };
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) pack(k, kLanes);
    if (k < depth) pack(k, depth - k);
  }
}

// One panel from contiguous rows.
template <class T>
void pack_rows(const T* from, int64_t stride, int64_t depth, int columns, float* to) {
  const int vectors = divide_up(columns, kVectorColumns);
  for (int64_t k = 0; k < depth; k += kSpan, to += vectors * kLanes) {
    Vec values[kSpan] = {};
    unrolled<kSpan>([&](int i) {
      if (k + i < depth) values[i] = load_first(from + (k + i) * stride, columns);
    });
    zip<1>(values);
    unrolled<kSpan>([&](int v) {
      if (v < vectors) store(to + v * kLanes, values[v]);
    });
  }
}

PRIMLIB_INLINE Vec load_span_to_all(const float* from) {
  typedef uint64_t Couples __attribute__((vector_size(sizeof(Vec))));
  return kSpan == 4 ? load_quad_to_all(from) : Vec(Couples{} + load_as<uint64_t>(from));
}

// From the vectors of a row of the tile to one value for each column.
PRIMLIB_INLINE Vec folded(const Vec* sums) {
  const auto halved = [](Vec a, Vec b) { return even_lanes(a, b) + odd_lanes(a, b); };
  Vec totals = halved(sums[0], sums[1]);
  if constexpr (kSpan == 4) totals = halved(totals, halved(sums[2], sums[3]));
  return shuffle(totals, totals, [](int column) {
    constexpr int kInQuad = 4 / kSpan;
    const int vector = column / kVectorColumns, place = column % kVectorColumns;
    return place / kInQuad * 4 + vector * kInQuad + place % kInQuad;
  });
}

// Strips of a of one height, over one chain of the depth.
struct Strips {
  int64_t first_row, count, height;
  int64_t first_step, steps;
  int64_t ahead;  // From these in a to those that follow.
};

// Adds a span of each row times kVectors vectors of b, and moves on in both.
template <class T, int kVectors, int kRows, class Read>
PRIMLIB_INLINE void add_span(Vec (&sums)[kRows][kSpan], const float*& a,
                             const int64_t (&a_rows)[kRows], const float*& b, Read read) {
  asm("" : "+r"(a), "+r"(b));  // Or GCC keeps a pointer for each row and each step.
  Vec held[kVectors];
  unrolled<kVectors>([&](int v) { held[v] = in_register(load(b + v * kLanes)); });
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const Vec span = read(a + a_rows[row]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[row][v] = multiply_add<T>(held[v], span, sums[row][v]);
  }
  a += kSpan;
  b += kVectors * kLanes;
}

// The strips times the panel at `column`, which takes kVectors vectors. The last row of a strip
// stands in for missing ones.
template <class T, int kRows, int kVectors>
__attribute__((noinline)) void sweep(const Contraction& job, const Strips& strips, int64_t column,
                                     int width) {
  const int64_t a_stride = job.a.row_stride, c_stride = job.c_row_stride;
  const bool accumulate = job.accumulate || strips.first_step > 0;
  const int64_t height = strips.height;
  int64_t a_rows[kRows];
  unrolled<kRows>([&](int64_t i) { a_rows[i] = i ? std::min(i, height - 1) * a_stride : 0; });
  const float* first_a =
      static_cast<const float*>(job.a.data) + strips.first_row * a_stride + strips.first_step;
  const float* first_b = static_cast<const float*>(job.b.view.data) +
                         column * whole_spans(job.depth) +
                         strips.first_step * kVectors * kVectorColumns;
  float* c = job.c + strips.first_row * c_stride + column;
  // Each panel fetches its share of the strips that follow.
  const int64_t pace = job.prefetches ? divide_up(width * kLineFloats, job.columns) : 0;
  const int64_t ahead = pace ? strips.ahead + strips.steps * column / job.columns : 0;
  for (int64_t strip = 0; strip < strips.count; ++strip, first_a += kRows * a_stride) {
    const float *a = first_a, *b = first_b, *next = a + ahead;
    Vec sums[kRows][kSpan] = {};
    int64_t left = strips.steps;
    for (; left >= kLineFloats; left -= kLineFloats, next += pace) {
#pragma GCC unroll 8
      for (int row = 0; pace && row < kRows; ++row) __builtin_prefetch(next + a_rows[row], 0, 2);
#pragma GCC unroll 8
      for (int k = 0; k < kLineFloats; k += kSpan) {
        add_span<T, kVectors>(sums, a, a_rows, b, load_span_to_all);
      }
    }
#pragma GCC unroll 1
    for (; left >= kSpan; left -= kSpan)
      add_span<T, kVectors>(sums, a, a_rows, b, load_span_to_all);
    if (left > 0) {
      add_span<T, kVectors>(sums, a, a_rows, b, [left](const float* from) {
        const Vec first = load_first(from, left);
        return shuffle(first, first, [](int lane) { return lane % kSpan; });
      });
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row, c += c_stride) {
      if (row == height) break;
      const Vec totals = folded(sums[row]);
      store_first(c, accumulate ? totals + load_first(c, width) : totals, width);
    }
  }
}

template <class T>
PRIMLIB_INLINE void sweep_panels(const Contraction& job, const Strips& strips) {
  for (int64_t column = 0, width; column < job.columns; column += width) {
    width = panel_width(job.columns - column);
    with_constant<kSpan>(divide_up(width, kVectorColumns), [&]<int kVectors> {
      strips.height > kTileRows / 2 ? sweep<T, kTileRows, kVectors>(job, strips, column, width)
                                    : sweep<T, kTileRows / 2, kVectors>(job, strips, column, width);
    });
  }
}

// As much of a as one strip has in a whole chain stays in the first-level cache for all panels.
template <class T>
void contract_as(const Contraction& job) {
  constexpr int64_t kChain = kChainSteps<T> * kSpan;
  const int64_t at_once = kChain / std::clamp<int64_t>(job.depth, 1, kChain);
  for (int64_t row = 0, rows; row < job.rows; row += rows) {
    const int64_t height = std::min<int64_t>(kTileRows, job.rows - row);
    const int64_t count = std::clamp<int64_t>((job.rows - row) / kTileRows, 1, at_once);
    rows = count * height;
    for (int64_t k = 0; k == 0 || k < job.depth; k += kChain) {
      const int64_t ahead = k + kChain < job.depth ? kChain : rows * job.a.row_stride - k;
      sweep_panels<T>(job, {row, count, height, k, std::min(kChain, job.depth - k), ahead});
    }
  }
}

}  // namespace

void pack_spans(DataType type, const View& from, int64_t depth, int64_t columns, float* to) {
  with_float_type(type, [&]<class T>(T) {
    for (int64_t column = 0, width; column < columns; column += width) {
      const T* first = static_cast<const T*>(from.data) + column * from.column_stride;
      width = panel_width(columns - column);
      float* panel = to + column * whole_spans(depth);
      from.row_stride == 1 ? pack_columns(first, from.column_stride, depth, width, panel)
                           : pack_rows(first, from.row_stride, depth, width, panel);
    }
  });
}

void contract_by_spans(const Contraction& job) {
  if constexpr (kMayMultiplyPairs) {
    if (job.b.in_pairs) return contract_as<Pair>(job);
  }
  contract_as<float>(job);
}

}  // namespace primlib
