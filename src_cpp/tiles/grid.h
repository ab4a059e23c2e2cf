// How the results of a batched product are shared out among threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "base/plan.h"
#include "base/thread_pool.h"

namespace primlib {

// The rows or the columns of the result, in whole units but for the last.
struct GridAxis {
  int64_t length, unit, units;
  int64_t fewest_parts;  // That keep a task within the caches and the scratch limit.
  int64_t overhead;      // What each part costs to start, as a length of this axis.

  explicit GridAxis(const Plan& plan)
      : length(plan["length"].integer()),
        unit(plan["unit"].integer()),
        units(divide_up(length, unit)),
        fewest_parts(divide_up(units, divide_up(plan["longest_part"].integer(), unit))),
        overhead(plan["overhead"].integer()) {}

  Range part(int64_t parts, int64_t index) const {
    if (parts == 1) return {0, length};
    const Range range = split_evenly(units, parts, index);
    return {range.begin * unit, std::min(length, range.end * unit)};
  }

  int64_t longest_part(int64_t parts) const { return part(parts, 0).end; }
};

struct Grid {
  int64_t row_parts, column_parts;
};

// The grid on which the last of `threads` finishes first.
inline Grid choose_grid(int64_t items, const GridAxis& rows, const GridAxis& columns, int threads) {
  Grid best{rows.fewest_parts, columns.fewest_parts};
  if (threads == 1) return best;
  double shortest = std::numeric_limits<double>::infinity();
  const int64_t most_row_parts = std::min(rows.units, rows.fewest_parts + threads - 1);
  for (int64_t row_parts = rows.fewest_parts; row_parts <= most_row_parts; ++row_parts) {
    const int64_t step = threads / std::gcd(items * row_parts, threads);
    const int64_t balanced = std::min(columns.units, divide_up(columns.fewest_parts, step) * step);
    for (const int64_t column_parts : {columns.fewest_parts, balanced}) {
      const double turns = divide_up(items * row_parts * column_parts, threads);
      const double time = turns * (rows.longest_part(row_parts) + rows.overhead) *
                          (columns.longest_part(column_parts) + columns.overhead);
      if (time < shortest) {
        shortest = time;
        best = {row_parts, column_parts};
      }
    }
  }
  return best;
}

}  // namespace primlib
