#include "tiles/gate_matrix.h"

#include <string>

#include "base/scratch.h"
#include "tiles/contraction.h"
#include "tiles/integer_dots.h"
#include "tiles/sequences.h"

namespace primlib {

GateMatrix::GateMatrix(const Plan& pass, std::string_view name)
    : weights_(pass["views"], name), scales_(pass["views"], std::string(name) + "_scales") {
  for (const Plan& matrix : pass["matrices"].items()) {
    if (matrix["name"].text() != name) continue;
    depth_ = matrix["depth"].integer();
    gates_ = matrix["gates"].integer();
    width_ = matrix["width"].integer();
    panel_stride_ = matrix["panel_stride"].integer();
    block_columns_ = matrix["block_columns"].integer();
    joins_gates_ = matrix["joins_gates"].flag();
    prefetches_ = matrix["prefetches"].flag();
  }
}

void* GateMatrix::corner(Buffers buffers, int64_t gate, int64_t column) const {
  if (panel_stride_ == 0) return weights_.at<void>(buffers, 0, gate, column);
  return advance(weights_.at<void>(buffers, 0, gate), weights_.type(),
                 column / kPanel * panel_stride_);
}

// Calls multiply(gate, column, count, c) on blocks that stay in cache while all rows meet them.
template <class Multiply>
PRIMLIB_INLINE void GateMatrix::for_each_block(const GateProduct& job,
                                               const Multiply& multiply) const {
  auto [gates, columns] = std::pair(job.gates, job.columns);
  if (joins_gates_ && columns.end - columns.begin == width_) {
    columns.end += (gates.end - gates.begin - 1) * job.c.gate_stride;
    gates.end = gates.begin + 1;
  }
  const int64_t width = columns.end - columns.begin;
  const int64_t last = width <= block_columns_ ? 0 : (width - 1) / block_columns_ * block_columns_;
  for (int64_t g = gates.begin; g < gates.end; ++g) {
    const int64_t gate = job.backwards ? gates.begin + gates.end - 1 - g : g;
    for (int64_t j = 0; j < width; j += block_columns_) {
      const int64_t first = job.backwards ? last - j : j;
      multiply(gate, columns.begin + first, std::min(block_columns_, width - first),
               job.c.at(0, gate) + first);
    }
  }
}

void GateMatrix::multiply(Buffers buffers, const GateProduct& job) const {
  if (weights_.type() == DataType::s8) return multiply_integers(buffers, job);
  for_each_block(job, [&](int64_t gate, int64_t column, int64_t count, float* c) {
    const View b{corner(buffers, gate, column), weights_.stride(0), weights_.stride(2)};
    Contraction block{.rows = job.rows,
                      .columns = panel_stride_ ? round_up(count, kLanes) : count,
                      .depth = depth_,
                      .a = {job.a.data, job.a.row_stride, 1},
                      .b = {b, weights_.type(), panel_stride_},
                      .c = c,
                      .c_row_stride = job.c.row_stride,
                      .accumulate = job.accumulate};
    if (!panel_stride_) {
      return b.column_stride == 1 ? contract_by_rows(block) : contract_by_dots(block);
    }
    if (prefetches_ && job.rows > kTileRows) {
      const int64_t next = job.backwards ? column - block_columns_ : column + block_columns_;
      block.upcoming = {corner(buffers, gate, next), 1, block_columns_ * depth_ * value_bytes()};
    }
    contract(block);
  });
}

void GateMatrix::multiply_integers(Buffers buffers, const GateProduct& job) const {
  const int64_t stride = round_up(depth_, kLanes);
  const Scratch<float> steps(job.rows + job.rows * stride / sizeof(float));
  int8_t* levels = reinterpret_cast<int8_t*>(steps.data() + job.rows);
  for (int64_t row = 0; row < job.rows; ++row) {
    steps[row] = quantise_row(job.a.at(row), depth_, levels + row * stride);
  }
  for_each_block(job, [&](int64_t gate, int64_t column, int64_t count, float* c) {
    integer_dots({.rows = job.rows,
                  .columns = count,
                  .depth = depth_,
                  .a = levels,
                  .a_row_stride = stride,
                  .steps = steps.data(),
                  .b = static_cast<const int8_t*>(corner(buffers, gate, column)),
                  .b_panel_stride = panel_stride_,
                  .scales = scales_ ? scales_.at(buffers, 0, gate, column) : nullptr,
                  .scales_vary = scales_.stride(2) != 0,
                  .c = c,
                  .c_row_stride = job.c.row_stride});
  });
}

}  // namespace primlib
