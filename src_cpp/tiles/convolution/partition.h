// Cuts a box of results into tasks: as few as the caches allow, and more where threads would idle.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/plan.h"
#include "tiles/contraction/grid.h"

namespace primlib {

// The first kRowAxes axes make up the rows of a product, and the others its columns. Within each
// kind the outermost axis is cut first. The kind's overhead is that of its last axis.
template <int kRowAxes, int kColumnAxes>
class Partition {
 public:
  static constexpr int kAxes = kRowAxes + kColumnAxes;
  using Parts = std::array<int64_t, kAxes>;

  explicit Partition(const Plan& plan) : axes_(plan.items().begin(), plan.items().end()) {}

  static int64_t count(const Parts& parts) {
    int64_t tasks = 1;
    for (const int64_t each : parts) tasks *= each;
    return tasks;
  }

  // The parts on which the last of `threads` finishes first, if each task comes `copies` times.
  Parts choose(int threads, int64_t copies = 1) const {
    Parts parts;
    for (int axis = 0; axis < kAxes; ++axis) parts[axis] = axes_[axis].fewest_parts;
    if (threads == 1) return parts;
    const auto time = [&](const Parts& tried) {
      return divide_up(copies * count(tried), threads) * task_cost(tried);
    };
    Parts best = parts;
    while (copies * count(parts) < kTasksPerThread * threads) {
      const Parts rows = refined(parts, 0, kRowAxes), columns = refined(parts, kRowAxes, kAxes);
      if (rows == columns) break;
      const bool rows_cost_less =
          count(rows) * task_cost(rows) < count(columns) * task_cost(columns);
      for (const Parts& tried : {rows, columns}) {
        if (time(tried) < time(best)) best = tried;
      }
      parts = columns == parts || (rows != parts && rows_cost_less) ? rows : columns;
    }
    return best;
  }

  // The last axis runs fastest. Task 0 is the largest on every axis, so workspaces are sized by it.
  std::array<Range, kAxes> task(const Parts& parts, int64_t index) const {
    std::array<Range, kAxes> ranges;
    for (int axis = kAxes; axis-- > 0;) {
      const int64_t count = parts[axis];
      ranges[axis] = part(axes_[axis], count, count == 1 ? 0 : index % count);
      if (count > 1) index /= count;
    }
    return ranges;
  }

 private:
  // With this many, an uneven last turn no longer matters much.
  static constexpr int kTasksPerThread = 6;

  static Range part(const GridAxis& axis, int64_t parts, int64_t index) {
    if (parts == 1) return {0, axis.length};
    const Range units = split_evenly(axis.units, parts, index);
    return {units.begin * axis.unit, std::min(axis.length, units.end * axis.unit)};
  }

  // The fewest parts that shorten the longest part of one axis, or `parts` if none can be cut.
  Parts refined(Parts parts, int first, int end) const {
    for (int axis = first; axis < end; ++axis) {
      const int64_t units = axes_[axis].units, longest = divide_up(units, parts[axis]);
      if (longest == 1) continue;
      parts[axis] = divide_up(units, longest - 1);
      break;
    }
    return parts;
  }

  double task_cost(const Parts& parts) const {
    double rows = 1, columns = 1;
    for (int axis = 0; axis < kAxes; ++axis) {
      (axis < kRowAxes ? rows : columns) *= part(axes_[axis], parts[axis], 0).end;
    }
    return (rows + axes_[kRowAxes - 1].overhead) * (columns + axes_[kAxes - 1].overhead);
  }

  std::vector<GridAxis> axes_;
};

}  // namespace primlib
