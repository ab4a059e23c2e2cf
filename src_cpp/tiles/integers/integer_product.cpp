#include "tiles/integers/integer_product.h"

#include <algorithm>

#include "simd/small_weights.h"
#include "tiles/integers/pack_integers.h"

namespace primlib {
namespace {

int64_t steps_in(int64_t depth) { return divide_up(depth, kStepDepth); }

// An odd number of cache lines, so that the rows of a buffer spread over all sets of a cache.
template <class T>
int64_t padded(int64_t count) {
  constexpr int64_t kLine = kLineBytes / sizeof(T);
  return (divide_up(count, kLine) | 1) * kLine;
}

// to[i] = function(from[i * stride]) for each i of `range`, counted from its start.
template <class T, class Function>
PRIMLIB_INLINE void gather(const void* from, int64_t stride, Range range, T* __restrict to,
                           Function function) {
  const T* values = static_cast<const T*>(from) + range.begin * stride;
  if (stride == 0) return void(std::fill_n(to, range.size(), function(*values)));
  for (int64_t i = 0; i < range.size(); ++i) to[i] = function(values[i * stride]);
}

// A row of ones times b. What pads the last step meets zeros.
void sum_columns(const Weights& b, int64_t depth, int64_t columns, int32_t* sums, bool accumulate,
                 bool raises) {
  alignas(int32_t) Level ones[kStepDepth];
  std::fill_n(ones, kStepDepth, 1);
  Contraction job{1, columns,   depth / kStepDepth, {ones, 0, 0}, b, reinterpret_cast<float*>(sums),
                  0, accumulate};
  contract_integers(job, {}, raises);
  if (depth % kStepDepth == 0) return;
  std::fill(ones + depth % kStepDepth, ones + kStepDepth, 0);
  job.b.view.data = static_cast<char*>(b.view.data) +
                    job.depth * kPanel * (b.in_pairs ? sizeof(LoadedBytes) : sizeof(Bytes));
  job.depth = 1;
  job.accumulate = true;
  contract_integers(job, {}, raises);
}

}  // namespace

IntegerProduct::IntegerProduct(const Plan& plan)
    : a_type_(data_type(plan["tensors"].items()[0]["dtype"])),
      b_(plan),
      dst_type_(data_type(plan["tensors"].items()[2]["dtype"])),
      depth_(plan["depth"].integer()),
      segment_(plan["segment"].integer()),
      block_depth_(plan["blocks"]["depth"].integer()),
      block_columns_(plan["blocks"]["columns"].integer()),
      group_rows_(plan["blocks"]["rows"].integer()),
      prefetches_(plan["blocks"]["prefetches"].flag()),
      keeps_integers_(plan["keeps_integers"].flag()),
      rectifies_(plan["rectifies"].flag()) {
  for (int role = 0; role < kRoles; ++role) {
    const Plan& entry = plan["tile_operands"].items()[role];
    if (entry.is_none()) continue;
    operands_[role] = {entry["tensor"].integer(), entry["group"].integer(),
                       entry["stride"].integer()};
  }
  if (!plan["epilogue"].is_none()) epilogue_.emplace(plan["epilogue"]);

  quantises_ = size_of(a_type_) > 1;
  byte_type_ = quantises_ ? DataType::s8 : a_type_;
  raises_ = kMayRaiseBytes && byte_type_ == DataType::s8;
  left_shift_ = raises_ ? 0 : shift_into<Level>(byte_type_);
  right_shift_ = is_narrow(b_.type()) ? nibble_shift(b_.type()) : shift_into<int8_t>(b_.type());
  right_shift_ += raises_ ? 128 : 0;
  sums_columns_ = left_shift_ != 0 || has(kLeftZero);
  sums_rows_ = right_shift_ != 0 || has(kRightZero);
  segments_ = std::max<int64_t>(divide_up(depth_, segment_), 1);
  segment_steps_ = steps_in(segment_);
  const int64_t stride = quantises_ ? 0 : plan["tensors"].items()[0]["row_stride"].integer();
  const bool has_whole_steps = (depth_ | segment_) % kStepDepth == 0 &&
                               (stride % kStepDepth == 0 || plan["rows"]["length"].integer() == 1);
  const std::string& tile = plan["blocks"]["tile"].text();
  few_rows_ = tile == "dots"   ? contract_integers_by_dots
              : tile == "rows" ? contract_integers_by_rows
                               : nullptr;
  const bool has_spare_row = plan["rows"]["length"].integer() < kTileRows && b_.has_panels();
  sums_apart_ = few_rows_ || (sums_columns_ && has_spare_row && block_depth_ >= depth_);
  packs_a_ = sizeof(Level) > 1 || left_shift_ != 0 || !has_whole_steps || tile == "rows" ||
             (sums_apart_ && sums_columns_);
}

IntegerProduct::Workspace IntegerProduct::workspace(int64_t rows, int64_t columns) const {
  Workspace room;
  room.rows = rows;
  room.columns = padded<float>(divide_up(columns, kPanel) * kPanel);
  const int64_t levels = padded<Level>(segments_ * segment_steps_ * kStepDepth);
  // One block holds them all, since a small product would feel a dozen requests.
  const auto lay_out = [&](std::byte* start) {
    uintptr_t next = reinterpret_cast<uintptr_t>(start);
    const auto take = [&]<class T>(T*& place, int64_t count) {
      place = reinterpret_cast<T*>(next);
      next += divide_up(count * sizeof(T), kLineBytes) * kLineBytes;
    };
    take(room.quantised, quantises_ ? rows * padded<int8_t>(depth_) : 0);
    take(room.levels, packs_a_ ? (rows + 1) * levels : 0);
    take(room.b, b_.room_bytes(steps_in(block_depth_), block_columns_));
    take(room.narrow_levels, b_.is_examined() ? rows * levels + kStepDepth : 0);
    take(room.row_sums, sums_rows_ ? rows * segments_ : 0);
    take(room.column_sums, room.columns);
    take(room.left_shifts, rows);
    take(room.right_shifts, room.columns);
    take(room.row_terms, rows);
    take(room.row_scales, rows);
    take(room.column_scales, room.columns);
    take(room.partial, block_depth_ < depth_ || sums_apart_ ? (rows + 1) * room.columns : 0);
    take(room.staged, epilogue_ ? group_rows_ * block_columns_ : 0);
    return next;
  };
  std::construct_at(&room.memory, lay_out(nullptr));
  lay_out(room.memory.data());
  return room;
}

void IntegerProduct::compute(const Part& part, const Part* next, Workspace& workspace) const {
  prepare_rows(part, workspace);
  for (int64_t index = 0; index < segments_; ++index) {
    const Range segment{index * segment_, std::min(depth_, (index + 1) * segment_)};
    gather_zero_points(part, segment, workspace);
    const Requantisation scaling = gather_scales(part, segment.begin, workspace);
    for (int64_t k = segment.begin; k == 0 || k < segment.end; k += block_depth_) {
      for (int64_t j = part.columns.begin; j < part.columns.end; j += block_columns_) {
        const Block block{segment,
                          {k, std::min(segment.end, k + block_depth_)},
                          {j, std::min(part.columns.end, j + block_columns_)}};
        const Upcoming upcoming =
            prefetches_ && !sums_apart_ ? after(part, block, next) : Upcoming{};
        multiply(part, block, scaling, upcoming, workspace);
      }
    }
  }
}

// The values of the group that holds k, from row 0 and column 0. An absent one is 0.
PRIMLIB_INLINE View IntegerProduct::operand(const Part& part, Role role, int64_t k) const {
  static int32_t zero = 0;
  if (!has(role)) return {&zero, 0, 0};
  const auto [tensor, group, stride] = *operands_[role];
  View view = part.views[tensor];
  if (k > 0) view.data = advance(view.data, DataType::f32, k / group * stride);
  return view;
}

void IntegerProduct::prepare_rows(const Part& part, Workspace& workspace) const {
  const int64_t rows = part.rows.size();
  View bytes = part.a().from(a_type_, part.rows.begin, 0);
  if (bytes.data == workspace.first_row && rows == workspace.row_count) return;
  workspace.first_row = bytes.data;
  workspace.row_count = rows;
  if (quantises_) {
    const int64_t stride = padded<int8_t>(depth_);
    quantise_rows(a_type_, bytes, rows, depth_, workspace.quantised, stride, workspace.row_scales);
    bytes = {workspace.quantised, stride, 1};
  }
  const int64_t stride = padded<Level>(segments_ * segment_steps_ * kStepDepth);
  for (int64_t index = 0; index < segments_; ++index) {
    const View segment = bytes.from(byte_type_, 0, index * segment_);
    const int64_t depth = std::min(segment_, depth_ - index * segment_);
    if (packs_a_) {
      pack_levels(byte_type_, segment, rows, depth, left_shift_,
                  workspace.levels + index * segment_steps_ * kStepDepth, stride);
    }
    if (sums_rows_) {
      sum_rows(byte_type_, segment, rows, depth, workspace.row_sums + index * workspace.rows);
    }
  }
  if (b_.is_examined()) keep_low_bytes(workspace.levels, rows * stride, workspace.narrow_levels);
  if (sums_apart_ && sums_columns_) {
    Level* ones = workspace.levels + rows * stride;
    std::fill_n(ones + depth_, -depth_ & (kStepDepth - 1), 0);
    std::fill_n(ones, depth_, 1);
    workspace.column_sums =
        reinterpret_cast<int32_t*>(workspace.partial) + rows * workspace.columns;
  }
  workspace.a = packs_a_ ? View{workspace.levels, stride / kStepDepth, 1}
                         : View{bytes.data, bytes.row_stride / kStepDepth, 1};
}

// Sums wrap around, so all this is unsigned.
void IntegerProduct::gather_zero_points(const Part& part, Range segment,
                                        const Workspace& workspace) const {
  const View left = operand(part, kLeftZero, segment.begin);
  if (sums_columns_) {
    gather(left.data, left.row_stride, part.rows, workspace.left_shifts,
           [shift = left_shift_](uint32_t zero_point) { return -(zero_point + shift); });
  }
  if (!sums_rows_) return;
  if (has(kRightZero)) {
    const View right = operand(part, kRightZero, segment.begin);
    gather(right.data, right.column_stride, part.columns, workspace.right_shifts,
           [shift = right_shift_](uint32_t zero_point) { return -(zero_point + shift); });
  }
  const uint32_t factor = has(kRightZero) ? 1 : -right_shift_;
  gather(left.data, left.row_stride, part.rows, workspace.row_terms,
         [count = uint32_t(segment.size())](uint32_t zero_point) { return -zero_point * count; });
  const int32_t* sums = workspace.row_sums + segment.begin / segment_ * workspace.rows;
  for (int64_t i = 0; i < part.rows.size(); ++i) {
    workspace.row_terms[i] = (uint32_t(workspace.row_terms[i]) + sums[i]) * factor;
  }
}

// The scales of the part's rows and columns at depth k. One that serves all rows joins the others.
Requantisation IntegerProduct::gather_scales(const Part& part, int64_t k,
                                             const Workspace& workspace) const {
  Requantisation scaling;
  if (quantises_) scaling.row_scales = workspace.row_scales;
  float common = 1;
  if (has(kLeftScale)) {
    const View left = operand(part, kLeftScale, k);
    if (left.row_stride == 0) {
      common = load_as<float>(left.data);
    } else {
      gather(left.data, left.row_stride, part.rows, workspace.row_scales, std::identity{});
      scaling.row_scales = workspace.row_scales;
    }
  }
  if (has(kRightScale) || common != 1) {
    static float one = 1;
    const View right = has(kRightScale) ? operand(part, kRightScale, k) : View{&one, 0, 0};
    if (common == 1 && right.column_stride == 1) {
      scaling.column_scales = static_cast<const float*>(right.data) + part.columns.begin;
    } else {
      gather(right.data, right.column_stride, part.columns, workspace.column_scales,
             [common](float scale) { return scale * common; });
      scaling.column_scales = workspace.column_scales;
    }
  }
  if (has(kDstScale)) scaling.factor = 1 / load_as<float>(operand(part, kDstScale, 0).data);
  scaling.zero_point = load_as<int32_t>(operand(part, kDstZero, 0).data);
  return scaling;
}

// The memory of the block of B that follows this one.
Upcoming IntegerProduct::after(const Part& part, const Block& block, const Part* next) const {
  const Part* owner = &part;
  int64_t k = block.depth.begin, column = block.columns.end;
  if (column == part.columns.end) {
    k = block.depth.end % depth_;
    owner = k > 0 ? &part : next;
    if (!owner) return {};
    column = owner->columns.begin;
  }
  return b_.memory_of({owner->b(),
                       {k, std::min(depth_, k + block_depth_)},
                       {column, std::min(owner->columns.end, column + block_columns_)}});
}

void IntegerProduct::sum_apart(const Part& part, const Block& block,
                               const Workspace& workspace) const {
  const int64_t column = block.columns.begin;
  const Contraction job{
      .rows = part.rows.size() + sums_columns_,
      .columns = block.columns.size(),
      .depth = few_rows_ ? depth_ : steps_in(depth_),
      .a = workspace.a,
      .b = few_rows_ ? Weights{part.b().from(b_.type(), 0, column), b_.type()}
                     : b_.for_tile({part.b(), block.depth, block.columns}, workspace.b).weights,
      .c = workspace.partial + (column - part.columns.begin),
      .c_row_stride = workspace.columns,
      .prefetches = prefetches_};
  few_rows_ ? few_rows_(job, raises_) : contract_integers(job, {}, raises_);
}

void IntegerProduct::multiply(const Part& part, const Block& block, const Requantisation& scaling,
                              const Upcoming& upcoming, const Workspace& workspace) const {
  const int64_t column = block.columns.begin - part.columns.begin;
  const int64_t done = block.depth.begin - block.segment.begin;
  const bool ends_segment = block.depth.end == block.segment.end;
  const bool is_last = block.depth.end == depth_;
  Contraction job{};
  bool is_small = false;
  job.columns = block.columns.size();
  if (sums_apart_) {
    sum_apart(part, block, workspace);
    job.accumulate = true;
  } else {
    job.depth = steps_in(block.depth.size());
    const auto ready = b_.for_tile({part.b(), block.depth, block.columns}, workspace.b);
    job.b = ready.weights;
    is_small = ready.are_small;
    job.accumulate = keeps_integers_ ? block.depth.begin > 0 : done > 0;
    if (sums_columns_) {
      sum_columns(job.b, block.depth.size(), job.columns, workspace.column_sums + column, done > 0,
                  raises_);
    }
  }

  const int64_t first_step = block.segment.begin / segment_ * segment_steps_ + done / kStepDepth;
  const bool has_epilogue = is_last && epilogue_;
  const int64_t group = has_epilogue ? group_rows_ : part.rows.size();
  Instalments instalments(upcoming, divide_up(part.rows.size(), group));
  for (int64_t row = 0; row < part.rows.size(); row += group) {
    const Range rows{part.rows.begin + row, std::min(part.rows.end, part.rows.begin + row + group)};
    View c{workspace.partial + row * workspace.columns + column, workspace.columns, 1};
    Correction corrections[2];
    size_t count = 0;
    Requantisation how;
    if (ends_segment) {
      if (sums_columns_) {
        corrections[count++] = {workspace.left_shifts + row, workspace.column_sums + column};
      }
      if (sums_rows_) {
        corrections[count++] = {workspace.row_terms + row,
                                has(kRightZero) ? workspace.right_shifts + column : nullptr};
      }
      how = scaling;
      how.corrections = {corrections, count};
      if (how.column_scales) how.column_scales += column;
      if (how.row_scales) how.row_scales += row;
      how.c_type = keeps_integers_ ? DataType::s32 : DataType::f32;
      how.adds_c = block.segment.begin > 0;
    }
    if (is_last) {
      how.old_c = c;
      if (!epilogue_) how.c_type = dst_type_;
      c = epilogue_ ? View{workspace.staged, job.columns, 1}
                    : part.dst().from(dst_type_, rows.begin, block.columns.begin);
      job.rectifies = rectifies_;
      if (has(kBias)) {
        job.bias = static_cast<const float*>(operand(part, kBias, 0).data) + block.columns.begin;
      }
    }
    job.rows = rows.size();
    job.a = workspace.a.from(DataType::s32, row, first_step);
    if (is_small) {
      job.a.data = workspace.narrow_levels + (static_cast<Level*>(job.a.data) - workspace.levels);
    }
    job.c = static_cast<float*>(c.data);
    job.c_row_stride = c.row_stride;
    job.upcoming = instalments.next();
    is_small ? contract_small_integers(job, kOneTerm, how) : contract_integers(job, how, raises_);
    if (has_epilogue) apply_epilogue(part, rows, block.columns, c);
  }
}

void IntegerProduct::apply_epilogue(const Part& part, Range rows, Range columns,
                                    const View& values) const {
  const auto& types = epilogue_->operand_types();
  View operands[Epilogue::kMaxOperands];
  for (size_t i = 0; i < types.size(); ++i) {
    operands[i] = part.views[Part::kFirstOperand + i].from(types[i], rows.begin, columns.begin);
  }
  epilogue_->apply(values, part.dst().from(dst_type_, rows.begin, columns.begin), operands,
                   rows.size(), columns.size());
}

}  // namespace primlib
