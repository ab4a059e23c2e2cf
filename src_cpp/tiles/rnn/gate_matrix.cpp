#include "tiles/rnn/gate_matrix.h"

#include <string>

#include "tiles/contraction/contraction.h"
#include "tiles/contraction/pack.h"
#include "tiles/rnn/integer_dots.h"
#include "tiles/rnn/sequences.h"

namespace primlib {
namespace {

Upcoming weights_of(const Contraction& block) {
  const Weights& b = block.b;
  if (b.panel_stride == 0) return memory_of(b.type, b.view, block.depth, block.columns);
  const int64_t size = size_of(b.type);
  return {b.view.data, divide_up(block.columns, kPanel), block.depth * kPanel * size,
          b.panel_stride * size};
}

void reverse_depth(Contraction& block) {
  View &a = block.a, &b = block.b.view;
  a = {a.from(DataType::f32, 0, block.depth - 1).data, a.row_stride, -a.column_stride};
  b = {b.from(block.b.type, block.depth - 1, 0).data, -b.row_stride, b.column_stride};
}

}  // namespace

GateMatrix::GateMatrix(const Plan& pass, std::string_view name)
    : weights_(pass["views"], name), scales_(pass["views"], std::string(name) + "_scales") {
  for (const Plan& matrix : pass["matrices"].items()) {
    if (matrix["name"].text() != name) continue;
    depth_ = matrix["depth"].integer();
    gates_ = matrix["gates"].integer();
    width_ = matrix["width"].integer();
    panel_stride_ = matrix["panel_stride"].integer();
    block_columns_ = matrix["block_columns"].integer();
    block_depth_ = matrix["block_depth"].integer();
    joins_gates_ = matrix["joins_gates"].flag();
    packs_ = matrix["packs"].flag();
    prefetches_ = matrix["prefetches"].flag();
  }
}

int64_t GateMatrix::room_for_row() const {
  return weights_.type() == DataType::s8 ? QuantisedRows::floats(depth_) : 0;
}

PRIMLIB_INLINE void* GateMatrix::corner(Buffers buffers, int64_t gate, int64_t column) const {
  if (panel_stride_ == 0) return weights_.at<void>(buffers, 0, gate, column);
  return advance(weights_.at<void>(buffers, 0, gate), weights_.type(),
                 column / kPanel * panel_stride_);
}

// Calls multiply(gate, column, panels). One row takes a panel of each gate, or with one gate a few
// neighbours. More rows take one panel at a time.
template <class Multiply>
PRIMLIB_INLINE void GateMatrix::for_each_panel(Buffers buffers, const GateProduct& job,
                                               bool is_one_row, const Multiply& multiply) const {
  const int64_t gates = job.gates.end - job.gates.begin;
  const int64_t width = job.columns.end - job.columns.begin;
  const int64_t gates_at_once = is_one_row ? gates : 1;
  const int64_t most = is_one_row && gates == 1 ? kMostPanels * kPanel : kPanel;
  for (int64_t turn = 0; turn < gates; turn += gates_at_once) {
    const int64_t gate = job.gates.begin + (job.backwards ? gates - gates_at_once - turn : turn);
    for (int64_t done = 0, columns; done < width; done += columns) {
      const int64_t left = width - done;
      const bool is_ragged = job.backwards ? left % kPanel : left < kPanel;
      columns = is_ragged ? left % kPanel : std::min(most, left / kPanel * kPanel);
      const int64_t first = job.backwards ? left - columns : done;
      const int64_t column = job.columns.begin + first;
      multiply(gate, column,
               GatePanels{.count = gates_at_once * divide_up(columns, kPanel),
                          .columns = std::min<int64_t>(columns, kPanel),
                          .depth = depth_,
                          .b = corner(buffers, gate, column),
                          .b_stride = gates > 1 ? weights_.stride(1) : panel_stride_,
                          .c = job.c.at(0, gate) + first,
                          .c_stride = gates > 1 ? job.c.gate_stride : kPanel});
    }
  }
}

// The two others stay out of line, so that a single row does not pay for their frames.
void GateMatrix::multiply(Buffers buffers, const GateProduct& job) const {
  if (weights_.type() == DataType::s8) return multiply_integers(buffers, job);
  if (job.rows != 1 || panel_stride_ == 0) return multiply_blocks(buffers, job);
  for_each_panel(buffers, job, true, [&](int64_t, int64_t, const GatePanels& panels) {
    multiply_row(job.a.data, panels, weights_.type(), job.accumulate, job.descends);
  });
}

// Blocks stay in cache while all rows meet them, and meanwhile the next one is fetched.
__attribute__((noinline)) void GateMatrix::multiply_blocks(Buffers buffers,
                                                           const GateProduct& job) const {
  int64_t gates = job.gates.end - job.gates.begin, width = job.columns.end - job.columns.begin;
  if (joins_gates_ && width == width_) {
    width += (gates - 1) * job.c.gate_stride;
    gates = 1;
  }
  const int64_t across = divide_up(width, block_columns_);
  const int64_t down = std::max<int64_t>(divide_up(depth_, block_depth_), 1);
  const int64_t blocks = gates * across * down;
  const bool descends = job.descends && panel_stride_ && depth_ > 0;
  const auto block_at = [&](int64_t index) {
    const int64_t place = job.backwards ? gates * across - 1 - index / down : index / down;
    const int64_t gate = job.gates.begin + place / across, first = place % across * block_columns_;
    const int64_t done = index % down * block_depth_, depth = std::min(block_depth_, depth_ - done);
    const int64_t k = descends ? depth_ - done - depth : done;
    const int64_t columns = std::min(block_columns_, width - first);
    const View b{corner(buffers, gate, job.columns.begin + first), weights_.stride(0),
                 weights_.stride(2)};
    return Contraction{.rows = job.rows,
                       .columns = panel_stride_ ? round_up(columns, kLanes) : columns,
                       .depth = depth,
                       .a = {job.a.data + k, job.a.row_stride, 1},
                       .b = {b.from(weights_.type(), k, 0), weights_.type(), panel_stride_},
                       .c = job.c.at(0, gate) + first,
                       .c_row_stride = job.c.row_stride,
                       .accumulate = job.accumulate || done > 0};
  };
  auto tile = weights_.stride(2) == 1 ? contract_by_rows : contract_by_dots;
  if (panel_stride_ || packs_) tile = contract;
  if (panel_stride_ && weights_.type() == DataType::f32 && suits_one_strip(job.rows)) {
    tile = contract_in_one_strip;
  }
  const Scratch<float> copy(packs_ ? block_depth_ * block_columns_ : 0);
  for (int64_t index = 0; index < blocks; ++index) {
    Contraction block = block_at(index);
    if (prefetches_ && job.rows > kTileRows && index + 1 < blocks) {
      block.upcoming = weights_of(block_at(index + 1));
    }
    if (packs_) {
      pack_panels(block.b.type, block.b.view, block.depth, block.columns, copy.data());
      block.b = {{copy.data(), kPanel, 1}, DataType::f32, block.depth * kPanel};
    }
    if (descends) reverse_depth(block);
    tile(block);
  }
}

__attribute__((noinline)) void GateMatrix::multiply_integers(Buffers buffers,
                                                             const GateProduct& job) const {
  static constexpr float kOne = 1;
  const QuantisedRows rows(job.room + room_for_row(), depth_);
  for (int64_t row = 0; row < job.rows; ++row) {
    job.grid ? rows.set(row, job.a.at(row), *job.grid) : rows.set(row, job.a.at(row));
  }
  const int32_t offset = job.grid ? QuantisedRows::offset(*job.grid) : 0;
  const bool finds_sums = offset && job.is_first;
  if (finds_sums) rows.set_ones(-1);
  const bool has_gates = job.gates.end - job.gates.begin > 1;
  for_each_panel(
      buffers, job, job.rows + finds_sums == 1,
      [&](int64_t gate, int64_t column, const GatePanels& panels) {
        integer_dots({.rows = job.rows,
                      .a = rows,
                      .panels = panels,
                      .c_row_stride = job.c.row_stride,
                      .scales = scales_ ? scales_.at(buffers, 0, gate, column) : &kOne,
                      .scales_stride = has_gates ? scales_.stride(1) : kPanel * scales_.stride(2),
                      .scales_vary = scales_.stride(2) != 0,
                      .offset = offset,
                      .column_sums = offset ? job.column_sums + (panels.c - job.c.data) : nullptr,
                      .finds_sums = finds_sums});
      });
}

}  // namespace primlib
