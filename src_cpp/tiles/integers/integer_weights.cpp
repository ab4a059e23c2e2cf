#include "tiles/integers/integer_weights.h"

#include "simd/small_weights.h"
#include "tiles/integers/pack_integers.h"

namespace primlib {

IntegerWeights::IntegerWeights(const Plan& plan)
    : type_(data_type(plan["tensors"].items()[1]["dtype"])),
      panel_bytes_(plan["tensors"].items()[1]["panel_stride"].integer()),
      is_packed_(plan["blocks"]["packs_b"].flag()),
      is_examined_(kGainsBySmallWeights && plan["blocks"]["examines_b"].flag()) {}

int64_t IntegerWeights::room_bytes(int64_t steps, int64_t columns) const {
  return is_packed_ ? steps * columns * sizeof(LoadedBytes) : 0;
}

// The bytes from the start of a panel to depth k.
int64_t IntegerWeights::bytes_above(int64_t k) const {
  return is_narrow(type_) ? k * kPanel / 2 : k * kPanel;
}

void* IntegerWeights::start_of(const Block& block) const {
  const int64_t k = block.depth.begin, column = block.columns.begin;
  if (!has_panels()) return block.matrix.from(type_, k, column).data;
  return static_cast<char*>(block.matrix.data) + column / kPanel * panel_bytes_ + bytes_above(k);
}

Weights IntegerWeights::packed(const Block& block, LoadedBytes* room) const {
  const int64_t depth = block.depth.size(), columns = block.columns.size();
  const int64_t steps = divide_up(depth, kStepDepth);
  void* first = start_of(block);
  if (is_narrow(type_)) {
    expand_nibbles(type_, first, panel_bytes_, depth, columns, room);
  } else if (has_panels()) {
    widen_panels(static_cast<Bytes*>(first), panel_bytes_ / kStepDepth, steps, columns, room);
  } else {
    const View plain{first, block.matrix.row_stride, block.matrix.column_stride};
    pack_bytes(type_, plain, depth, columns, room);
  }
  return {.view = {room, kPanel, 1}, .panel_stride = steps * kPanel, .in_pairs = true};
}

IntegerWeights::Ready IntegerWeights::for_tile(const Block& block, void* room) const {
  const int64_t panels = divide_up(block.columns.size(), kPanel);
  const int64_t panel_steps = divide_up(block.depth.size(), kStepDepth) * kPanel;
  const auto are_all_small = [&]<class T>(const T* steps, int64_t panel_stride) {
    bool so_far = is_examined_;
    for (int64_t i = 0; so_far && i < panels; ++i) {
      so_far = are_small(steps + i * panel_stride, panel_steps);
    }
    return so_far;
  };
  const bool has_bytes = has_panels() && !is_narrow(type_);
  if (has_bytes) {
    const Weights given{.view = {start_of(block), kPanel, 1},
                        .panel_stride = panel_bytes_ / kStepDepth};
    const bool small = are_all_small(static_cast<Bytes*>(given.view.data), given.panel_stride);
    if (small || !is_packed_) return {given, small};
  }
  Weights copy = packed(block, static_cast<LoadedBytes*>(room));
  if (has_bytes || !are_all_small(static_cast<LoadedBytes*>(room), panel_steps))
    return {copy, false};
  keep_low_bytes(room, panels * panel_steps * kStepDepth, room);
  copy.in_pairs = false;
  return {copy, true};
}

Upcoming IntegerWeights::memory_of(const Block& block) const {
  const int64_t depth = block.depth.size(), columns = block.columns.size();
  const View& matrix = block.matrix;
  const void* first = start_of(block);
  if (has_panels()) return {first, divide_up(columns, kPanel), bytes_above(depth), panel_bytes_};
  if (matrix.column_stride == 1) return {first, depth, columns, matrix.row_stride};
  return {first, columns, depth, matrix.column_stride};
}

}  // namespace primlib
