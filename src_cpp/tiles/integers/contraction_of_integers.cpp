#include "tiles/integers/contraction_of_integers.h"

#include "tiles/integers/integer_tile.h"

namespace primlib {
namespace {

// Where the rows of one strip of a or c lie, from an origin.
template <int kRows>
struct StripRows {
  const int64_t* offsets = own;
  int64_t origin = 0, origin_step = 0, offsets_step = 0;
  int64_t own[kRows];

  PRIMLIB_INLINE StripRows(int64_t stride, const int64_t* table, Range rows) {
    if (table && rows.size() >= kRows) {
      offsets = table + rows.begin;
      offsets_step = kRows;
      return;
    }
    unrolled<kRows>([&](int i) {
      const int64_t row = std::min(rows.begin + i, rows.end - 1);
      own[i] = table ? table[row] : row * stride;
    });
    origin_step = kRows * stride;
  }

  PRIMLIB_INLINE void next_strip() {
    origin += origin_step;
    offsets += offsets_step;
  }
};

// Results come from memory in time with this lead (Zen 5).
constexpr int kStripsAhead = 4;

// `rows` are whole strips, or less than one. `columns` are whole tiles, or less than one. Only
// whole panels come several at a time.
template <int kRows, int kVectors, bool kInGroups>
__attribute__((noinline, flatten)) void sweep(IntegerPass& pass, Range rows, Range columns) {
  constexpr int kWidth = kVectors * kLanes;
  const Contraction& job = pass.job;
  StripRows<kRows> a(job.a.row_stride, job.a_rows, rows), c(job.c_row_stride, job.c_rows, rows);
  const int width = std::min<int64_t>(columns.size(), kWidth);
  const GroupLanes<kVectors> group_lanes(kInGroups ? pass.span : kLanes);
  const bool is_dense =
      !job.c_rows && job.c_row_stride == kWidth && width == kWidth && rows.size() >= kRows;
  const size_t panel_stride = job.b.panel_stride;
  // One loop, or GCC would prepare each strip for every ending that it might have.
  for (int64_t column = columns.begin; rows.begin < rows.end;) {
    IntegerTile<kRows, kVectors, kInGroups> tile{rows,     column,    width,
                                                 is_dense, a.offsets, c.offsets};
    const size_t b_offset = size_t(column) / kPanel * panel_stride + size_t(column) % kPanel;
    if (pass.how.prefetches_c)
      tile.prefetch(job.c + c.origin + kStripsAhead * c.origin_step + column);
    if constexpr (kInGroups) {
      tile.multiply(pass, a.origin, b_offset, group_lanes);
    } else {
      tile.multiply(pass, a.origin, b_offset);
    }
    tile.finish(pass, c.origin + column);
    if (kVectors < kPanelVectors || (column += kWidth) >= columns.end) {
      column = columns.begin;
      rows.begin += kRows;
      a.next_strip();
      c.next_strip();
    }
    asm("" : "+r"(rows.begin));
  }
}

// The heights of the tiles of one width. Whole panels have them all. The others have every second,
// and only as far down as that saves time, since a few sums wait for themselves.
template <int kVectors, bool kInGroups>
struct Heights {
  static constexpr bool kIsWide = kVectors == kPanelVectors;
  static constexpr int kWideRows = kInGroups && kRegisters < 32 ? 4 : kTileRows;
  static constexpr int kTallest = kIsWide ? kWideRows : kRowsAtOnce;
  static constexpr int kStep = kIsWide && !kInGroups ? 1 : 2;

  static constexpr bool has_lower(int rows) {
    return rows > kStep && (kStep == 1 || rows * kVectors > kRegisters / 4);
  }
};

template <int kVectors, bool kInGroups, int kRows>
PRIMLIB_INLINE void sweep_lowest(IntegerPass& pass, Range rows, Range columns) {
  using Some = Heights<kVectors, kInGroups>;
  if constexpr (constexpr int kLower = kRows - Some::kStep; Some::has_lower(kRows)) {
    if (rows.size() <= kLower) {
      return sweep_lowest<kVectors, kInGroups, kLower>(pass, rows, columns);
    }
  }
  sweep<kRows, kVectors, kInGroups>(pass, rows, columns);
}

bool suits_one_column(const IntegerPass& pass) {
  return kHasOneColumn && pass.kind != WeightKind::other && pass.job.a.column_stride == 1;
}

template <int kVectors, bool kInGroups>
void sweep_rows(IntegerPass& pass, Range columns) {
  using Some = Heights<kVectors, kInGroups>;
  int64_t row = 0;
  if constexpr (kVectors == 1 && kHasOneColumn && !kInGroups) {
    if (suits_one_column(pass)) {
      pass.folds = pass.kind == WeightKind::plain &&
                   gains_by_folding(columns.size(), pass.job.depth, pass.terms.size());
      // A shallow tile spends as long on its way as on its sums, unless it is twice as tall.
      if (!pass.folds) row = pass.job.rows - pass.job.rows % (2 * kRowsAtOnce);
      if (row > 0) sweep<2 * kRowsAtOnce, 1, false>(pass, {0, row}, columns);
    }
  }
  for (int64_t count; row < pass.job.rows; row += count) {
    // The last two strips share their rows, since a low one does little work for each load.
    count = pass.job.rows - row;
    if (count >= 2 * Some::kTallest) {
      count = (count / Some::kTallest - (count % Some::kTallest > 0)) * Some::kTallest;
    } else if (count > Some::kTallest) {
      count = divide_up(count, 2 * Some::kStep) * Some::kStep;
    }
    sweep_lowest<kVectors, kInGroups, Some::kTallest>(pass, {row, row + count}, columns);
  }
}

// Whole panels, and then the narrowest tile that holds the rest. Groups take that of their layout.
template <bool kInGroups, int kVectors = kPanelVectors>
void sweep_rest(IntegerPass& pass, Range columns) {
  if constexpr (kVectors > 1) {
    constexpr int kNarrower = kInGroups ? kVectors / 2 : kVectors - 1;
    const int64_t width = kInGroups ? pass.job.b.view.row_stride : columns.size();
    if (width <= kNarrower * kLanes) return sweep_rest<kInGroups, kNarrower>(pass, columns);
  }
  sweep_rows<kVectors, kInGroups>(pass, columns);
}

template <bool kInGroups>
void sweep_columns(IntegerPass& pass) {
  const int64_t columns = pass.job.columns, whole = columns / kPanel * kPanel;
  if (whole > 0) sweep_rows<kPanelVectors, kInGroups>(pass, {0, whole});
  // A last vector that is half empty goes on its own, from a depth that pays for a second tile.
  constexpr int64_t kPartingSteps = 64;  // Measured on Zen 5.
  const int64_t tail = columns % kLanes, steps = pass.job.depth * pass.terms.size();
  const bool parts = !kInGroups && 2 * tail <= kLanes && steps >= kPartingSteps &&
                     pass.job.depth >= 4 && pass.job.rows >= kRowsAtOnce && suits_one_column(pass);
  const int64_t cut = parts ? columns - tail : columns;
  if (whole < cut) sweep_rest<kInGroups>(pass, {whole, cut});
  if (cut < columns) sweep_rest<kInGroups>(pass, {cut, columns});
}

// The bias and ReLU of s32 results are too rare to be worth a copy in every tile.
void finish_integers(const Contraction& job) {
  const int64_t lowest = job.rectifies ? 0 : INT32_MIN, columns = job.columns;
  const int32_t* bias = reinterpret_cast<const int32_t*>(job.bias);
  for (int64_t row = 0; row < job.rows; ++row) {
    int32_t* c =
        reinterpret_cast<int32_t*>(job.c) + (job.c_rows ? job.c_rows[row] : row * job.c_row_stride);
    for (int64_t j = 0; j < columns; ++j) {
      c[j] = std::clamp<int64_t>(int64_t{c[j]} + (bias ? bias[j] : 0), lowest, INT32_MAX);
    }
  }
}

void run(const Contraction& job, std::span<const Term> terms, const Requantisation& how,
         WeightKind kind, int span) {
  IntegerPass pass(job, terms, how, kind, span);
  span ? sweep_columns<true>(pass) : sweep_columns<false>(pass);
  if (how.c_type == DataType::s32 && (job.bias || job.rectifies)) finish_integers(job);
}

}  // namespace

void contract_integers_in_groups(const Contraction& job, std::span<const Term> terms,
                                 const Requantisation& requantisation, int span) {
  run(job, terms, requantisation, WeightKind::plain, span);
}

void contract_integers(const Contraction& job, std::span<const Term> terms,
                       const Requantisation& requantisation, bool raises) {
  const bool is_other = kMayRaiseBytes ? raises : job.b.in_pairs;
  run(job, terms, requantisation, is_other ? WeightKind::other : WeightKind::plain, 0);
}

void contract_small_integers(const Contraction& job, std::span<const Term> terms,
                             const Requantisation& requantisation) {
  run(job, terms, requantisation, WeightKind::small, 0);
}

void contract_signed_integers(const Contraction& job, std::span<const Term> terms,
                              const Requantisation& requantisation) {
  run(job, terms, requantisation, WeightKind::on_signed, 0);
}

void contract_integers(const Contraction& job, const Requantisation& requantisation, bool raises) {
  contract_integers(job, kOneTerm, requantisation, raises);
}

}  // namespace primlib
