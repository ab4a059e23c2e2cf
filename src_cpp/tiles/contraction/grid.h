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

  GridAxis(int64_t length, int64_t unit, int64_t longest_part, int64_t overhead)
      : length(length),
        unit(unit),
        units(divide_up(length, unit)),
        fewest_parts(divide_up(units, divide_up(longest_part, unit))),
        overhead(overhead) {}

  explicit GridAxis(const Plan& plan)
      : GridAxis(plan["length"].integer(), plan["unit"].integer(), plan["longest_part"].integer(),
                 plan["overhead"].integer()) {}

  Range part(int64_t parts, int64_t index) const {
    if (parts == 1) return {0, length};
    return {units * index / parts * unit, std::min(length, units * (index + 1) / parts * unit)};
  }

  // Parts with one more unit are spread evenly, and the last, whose end is ragged, is one of them.
  int64_t longest_part(int64_t parts) const {
    if (parts == 1) return length;
    const int64_t others = (units / parts + (units % parts > 1)) * unit;
    return std::max(others, part(parts, parts - 1).size());
  }
};

struct Grid {
  int64_t row_parts, column_parts;
};

// When the last of `threads` finishes, in results' worth of time.
inline double finishing_time(int64_t items, const GridAxis& rows, const GridAxis& columns,
                             Grid grid, int threads, double late_share) {
  const double height = rows.longest_part(grid.row_parts) + rows.overhead;
  const double task = height * (columns.longest_part(grid.column_parts) + columns.overhead);
  const int64_t bands = items * grid.row_parts;
  const double band = height * (columns.length + grid.column_parts * columns.overhead);
  const double share = bands % threads == 0 ? bands / threads * band
                                            : divide_up(bands * grid.column_parts, threads) * task;
  return share + late_share * task;
}

// The grid on which that is soonest. Cores differ in speed, and a fast one can take over only whole
// tasks: `late_share` is how much of a task the others are expected to wait for.
inline Grid choose_grid(int64_t items, const GridAxis& rows, const GridAxis& columns, int threads,
                        double late_share = 0) {
  Grid best{rows.fewest_parts, columns.fewest_parts};
  if (threads == 1) return best;
  double shortest = std::numeric_limits<double>::infinity();
  const int64_t most_row_parts = std::min(rows.units, rows.fewest_parts + threads + 1);
  for (int64_t row_parts = rows.fewest_parts; row_parts <= most_row_parts; ++row_parts) {
    const int64_t step = threads / std::gcd(items * row_parts, threads);
    const int64_t balanced = std::min(columns.units, divide_up(columns.fewest_parts, step) * step);
    for (const int64_t column_parts : {columns.fewest_parts, balanced}) {
      const double time =
          finishing_time(items, rows, columns, {row_parts, column_parts}, threads, late_share);
      if (time < shortest) {
        shortest = time;
        best = {row_parts, column_parts};
      }
    }
  }
  return best;
}

}  // namespace primlib
