#include "tiles/contraction/blocked_product.h"

#include <algorithm>
#include <string>

#include "tiles/contraction/contraction_by_spans.h"
#include "tiles/contraction/pack.h"
#include "tiles/contraction/pack_pairs.h"

namespace primlib {
namespace {

// An odd number of cache lines, so that the rows of a buffer spread over all sets of a cache.
int64_t padded_stride(int64_t floats) {
  constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
  return (divide_up(floats, kLineFloats) | 1) * kLineFloats;
}

auto tile_named(const std::string& name) {
  if (name == "codes") return contract_codes;
  if (name == "spans") return contract_by_spans;
  return name == "dots" ? contract_by_dots : name == "rows" ? contract_by_rows : contract;
}

}  // namespace

BlockedProduct::BlockedProduct(const Plan& plan)
    : epilogue_(plan["epilogue"]),
      a_type_(data_type(plan["tensors"].items()[0]["dtype"])),
      b_type_(data_type(plan["tensors"].items()[1]["dtype"])),
      depth_(plan["depth"].integer()),
      b_panel_stride_(plan["tensors"].items()[1]["panel_stride"].integer()),
      sums_in_dst_(plan["sums_in_dst"].flag()),
      tile_(tile_named(plan["method"]["tile"].text())),
      packs_a_(plan["method"]["packs_a"].flag()),
      packs_b_(plan["method"]["packs_b"].flag()),
      packs_pairs_(plan["method"]["packs_pairs"].flag()),
      in_pairs_(packs_pairs_ || plan["method"]["in_pairs"].flag()),
      adds_bias_(plan["adds_bias"].flag()),
      rectifies_(plan["rectifies"].flag()),
      prefetches_(plan["blocks"]["prefetches"].flag()),
      block_depth_(plan["blocks"]["depth"].integer()),
      block_columns_(plan["blocks"]["columns"].integer()),
      group_rows_(plan["blocks"]["rows"].integer()),
      float_depth_(plan["float_depth"].integer()) {
  const Plan& scaling = plan["scaling"];
  if (scaling.is_none()) return;
  scaling_.emplace(scaling);
  int view = plan["tensors"].items().size();
  if (!scaling["zero_points"].is_none()) zero_points_view_ = --view;
  if (!scaling["scales"].is_none()) scales_view_ = --view;
}

BlockedProduct::Workspace BlockedProduct::workspace(int64_t rows, int64_t columns) const {
  const bool one_pass = depth_ <= block_depth_;
  const int64_t sums_stride = padded_stride(one_pass ? block_columns_ : columns);
  const int64_t sums = sums_stride * (one_pass ? group_rows_ : rows);
  const bool packs_codes = scaling_ && !b_panel_stride_;
  return {
      .sums_stride = sums_stride,
      .a = Scratch<float>(packs_a_ ? rows * padded_stride(block_depth_) : 0),
      .b = Scratch<float>(packs_b_ ? block_columns_ * padded_stride(block_depth_) : 0),
      .sums = Scratch<float>(sums_in_dst_ ? 0 : sums),
      .totals = Scratch<double>(depth_ > float_depth_ ? sums : 0),
      .codes = Scratch<uint8_t>(packs_codes ? block_columns_ * (block_depth_ + kSlabRows) : 0),
  };
}

void BlockedProduct::compute(const Part& part, const Part* next, const Workspace& workspace) const {
  std::optional<Scaling> scaling = scaling_;
  for (int64_t k = 0; k == 0 || k < part.depth; k += block_depth_) {
    const int64_t depth = std::min(block_depth_, part.depth - k);
    const bool accumulate = k < float_depth_ ? k > 0 : k % float_depth_ > 0;
    const int64_t steps = packs_pairs_ ? divide_up(depth, 2) : depth;
    const View a = left(part, k, depth, workspace.a.data());
    for (int64_t column = part.columns.begin; column < part.columns.end; column += block_columns_) {
      const Block block = block_at(part, k, column);
      Weights b =
          scaling ? in_panels(part, block, *scaling, workspace.codes.data()) : right(part, block);
      if (packs_b_) b = packed(b, block, workspace.b.data());
      b.in_pairs = in_pairs_;
      const bool is_last = block.depth.end == part.depth;
      const float* bias = is_last && adds_bias_ ? part.bias() + column : nullptr;
      for (int64_t row = part.rows.begin; row < part.rows.end; row += group_rows_) {
        const Range rows{row, std::min(part.rows.end, row + group_rows_)};
        const View group = a.from(DataType::f32, row - part.rows.begin, 0);
        const View sums = sums_of(part, row, column, workspace);
        Upcoming upcoming;
        if (prefetches_) {
          const int64_t next_rows = std::min(group_rows_, part.rows.end - rows.end);
          upcoming = next_rows > 0
                         ? memory_of(DataType::f32, group.from(DataType::f32, group_rows_, 0),
                                     next_rows, steps)
                         : after(part, block, next);
        }
        tile_({.rows = rows.size(),
               .columns = block.columns.size(),
               .depth = steps,
               .a = group,
               .b = b,
               .c = static_cast<float*>(sums.data),
               .c_row_stride = sums.row_stride,
               .accumulate = accumulate,
               .upcoming = upcoming,
               .prefetches = prefetches_,
               .bias = bias,
               .rectifies = is_last && rectifies_});
        finish(part, rows, block, sums, workspace);
      }
    }
  }
}

BlockedProduct::Block BlockedProduct::block_at(const Part& part, int64_t k, int64_t column) const {
  return {{k, std::min(part.depth, k + block_depth_)},
          {column, std::min(part.columns.end, column + block_columns_)}};
}

PRIMLIB_INLINE View BlockedProduct::left(const Part& part, int64_t k, int64_t depth,
                                         float* room) const {
  const View a = part.a().from(a_type_, part.rows.begin, k);
  if (!packs_a_) return a;
  const bool has_pairs = a.column_stride == 1 && a.row_stride % 2 == 0 && depth % 2 == 0;
  if (packs_pairs_ && has_pairs) return {a.data, a.row_stride / 2, 1};
  const int64_t stride = padded_stride(packs_pairs_ ? divide_up(depth, 2) : depth);
  packs_pairs_ ? pack_left_pairs(a, part.rows.size(), depth, room, stride)
               : to_f32(a_type_, a, part.rows.size(), depth, room, stride);
  return {room, stride, 1};
}

PRIMLIB_INLINE Weights BlockedProduct::right(const Part& part, const Block& block) const {
  const int64_t column = block.columns.begin;
  View view = part.b().from(b_type_, block.depth.begin, b_panel_stride_ ? 0 : column);
  view.data = advance(view.data, b_type_, column / kPanel * b_panel_stride_);
  return {view, b_type_, b_panel_stride_};
}

// A block of compressed weights, whose `scaling` it fills in. Its strides count codes.
Weights BlockedProduct::in_panels(const Part& part, const Block& block, Scaling& scaling,
                                  uint8_t* room) const {
  const int64_t k = block.depth.begin, column = block.columns.begin;
  scaling.first_row = k;
  scaling.first_column = column;
  if (scales_view_) scaling.scales.data = part.views[scales_view_].data;
  if (zero_points_view_) scaling.zero_points.data = part.views[zero_points_view_].data;
  Weights b{part.b(), b_type_, b_panel_stride_, false, &scaling};
  const int64_t across =
      b_panel_stride_ ? column / kPanel * b_panel_stride_ : column * b.view.column_stride;
  b.view.data = advance(b.view.data, b_type_, code_bytes(b_type_, k * b.view.row_stride + across));
  if (b_panel_stride_) return b;
  b.panel_stride = pack_codes(b_type_, b.view, block.depth.size(), block.columns.size(), room);
  b.view = {room, kPanel, 1};
  return b;
}

Weights BlockedProduct::packed(const Weights& b, const Block& block, float* to) const {
  const int64_t depth = block.depth.size(), columns = block.columns.size();
  if (tile_ == contract_by_dots) {
    const View transposed{b.view.data, b.view.column_stride, b.view.row_stride};
    to_f32(b.type, transposed, columns, depth, to, padded_stride(depth));
    return {{to, 1, padded_stride(depth)}, DataType::f32, 0};
  }
  if (packs_pairs_) {
    pack_right_pairs(b, depth, columns, to);
    return {{to, kPanel, 1}, DataType::f32, divide_up(depth, 2) * kPanel};
  }
  if (tile_ == contract_by_spans) {
    pack_spans(b.type, b.view, depth, columns, to);
  } else if (b.scaling) {
    expand_codes(b, depth, columns, to);
  } else if (b.panel_stride == 0) {
    pack_panels(b.type, b.view, depth, columns, to);
  } else {
    const View panels{b.view.data, b.panel_stride, 1};
    to_f32(b.type, panels, divide_up(columns, kPanel), depth * kPanel, to, depth * kPanel);
  }
  return {{to, kPanel, 1}, DataType::f32, depth * kPanel};
}

// The memory of the block of B that follows this one.
Upcoming BlockedProduct::after(const Part& part, const Block& block, const Part* next) const {
  if (scaling_) return {};  // Codes are fetched while they are decoded.
  const Part* owner = &part;
  Block following;
  if (block.columns.end < part.columns.end) {
    following = block_at(part, block.depth.begin, block.columns.end);
  } else if (block.depth.end < part.depth) {
    following = block_at(part, block.depth.end, part.columns.begin);
  } else if (next) {
    owner = next;
    following = block_at(*next, 0, next->columns.begin);
  } else {
    return {};
  }
  const Weights b = right(*owner, following);
  const int64_t depth = following.depth.size(), columns = following.columns.size();
  if (b.panel_stride == 0) return memory_of(b.type, b.view, depth, columns);
  return memory_of(b.type, {b.view.data, b.panel_stride, 1}, columns / kPanel, depth * kPanel);
}

PRIMLIB_INLINE View BlockedProduct::sums_of(const Part& part, int64_t row, int64_t column,
                                            const Workspace& workspace) const {
  if (sums_in_dst_) return part.dst().from(DataType::f32, row, column);
  const View sums{workspace.sums.data(), workspace.sums_stride, 1};
  if (depth_ <= block_depth_) return sums;
  return sums.from(DataType::f32, row - part.rows.begin, column - part.columns.begin);
}

// Sums that f32 can carry no further move on to totals in f64. Complete ones go to the epilogue.
PRIMLIB_INLINE void BlockedProduct::finish(const Part& part, Range rows, const Block& block,
                                           const View& sums, const Workspace& workspace) const {
  const int64_t column = block.columns.begin, columns = block.columns.size();
  const bool complete = block.depth.end == part.depth;
  if (part.depth > float_depth_ && (complete || block.depth.end % float_depth_ == 0)) {
    const bool first = block.depth.end == float_depth_;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      float* partial = static_cast<float*>(sums.data) + (row - rows.begin) * sums.row_stride;
      double* total = &workspace.totals[(row - part.rows.begin) * workspace.sums_stride + column -
                                        part.columns.begin];
      for (int64_t j = 0; j < columns; ++j) {
        total[j] = first ? partial[j] : total[j] + partial[j];
        partial[j] = total[j];
      }
    }
  }
  if (!complete || (sums_in_dst_ && !epilogue_.has_stages())) return;

  const auto& types = epilogue_.operand_types();
  View operands[Epilogue::kMaxOperands];
  for (size_t i = 0; i < types.size(); ++i) {
    operands[i] =
        part.views[Part::kFirstOperand + adds_bias_ + i].from(types[i], rows.begin, column);
  }
  epilogue_.apply(sums, part.dst().from(epilogue_.dst_type(), rows.begin, column), operands,
                  rows.size(), columns);
}

}  // namespace primlib
