#include "tiles/contraction/compressed.h"

#include <algorithm>

#include "tiles/contraction/compressed_panel.h"

namespace primlib {
namespace {

template <class T>
void expand_panel(const Weights& b, int64_t depth, int64_t column, int64_t width, float* to) {
  const uint8_t* panel = panel_at(b, column);
  const auto expand = [&](Range run, const PanelRow& scales, const PanelRow& zero_points) {
    for (int64_t first = run.begin / kSlabRows * kSlabRows; first < run.end; first += kSlabRows) {
      const Slab<T> slab(panel + first / kSlabRows * kSlabBytes<T>);
#pragma GCC unroll 8
      for (int k = 0; k < kSlabRows; ++k) {
        if (first + k < run.begin || first + k >= run.end) continue;
        unrolled<kPanelVectors>([&](int v) {
          const Vec value = (slab.at(k, v) - zero_points[v]) * scales[v];
          store(to + (first + k) * kPanel + v * kLanes, value);
        });
      }
    }
  };
  for_each_run(*b.scaling, depth, column, width, expand);
}

}  // namespace

Grouped::Grouped(const Plan& plan) {
  if (plan.is_none()) return;
  type = data_type(plan["dtype"]);
  row_stride = plan["row_stride"].integer();
  column_stride = plan["column_stride"].integer();
  rows = plan["rows"].integer();
  columns = plan["columns"].integer();
  count = plan["groups"].integer();
}

Scaling::Scaling(const Plan& plan)
    : scales(plan["scales"]), zero_points(plan["zero_points"]), run(plan["run"].integer()) {}

void expand_codes(const Weights& b, int64_t depth, int64_t columns, float* to) {
  with_codes(b, [&]<class T>(T, auto) {
    for (int64_t column = 0; column < columns; column += kPanel) {
      const int64_t width = std::min<int64_t>(kPanel, columns - column);
      expand_panel<T>(b, depth, column, width, to + column * depth);
    }
  });
}

}  // namespace primlib
