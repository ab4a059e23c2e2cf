#include "tiles/attention/attention.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "tiles/long_sum.h"

namespace primlib {

HeadTensor::HeadTensor(const Plan& plan, std::string_view name) {
  for (const Plan& tensor : plan["tensors"].items()) {
    if (tensor["name"].text() != name) continue;
    buffer = tensor["buffer"].integer();
    offset = tensor["offset"].integer();
    type = data_type(tensor["dtype"]);
    const std::vector<int64_t> strides = tensor["strides"].integers();
    batch_stride = strides[0];
    head_stride = strides[1];
    group_stride = strides[2];
    row_stride = strides[3];
    column_stride = strides[4];
  }
}

Attention::Attention(const Plan& plan)
    : batch(plan["sizes"]["batch"].integer()),
      heads(plan["sizes"]["heads"].integer()),
      group(plan["sizes"]["group"].integer()),
      queries(plan["sizes"]["queries"].integer()),
      keys(plan["sizes"]["keys"].integer()),
      features(plan["sizes"]["features"].integer()),
      value_features(plan["sizes"]["value_features"].integer()),
      pitch(whole_vectors(features)),
      value_pitch(whole_vectors(value_features)),
      scale(plan["sizes"]["scale"].real()),
      is_causal(plan["sizes"]["causal"].text() != "none"),
      aligns_last(plan["sizes"]["causal"].text() == "bottom_right"),
      query(plan, "query"),
      key(plan, "key"),
      value(plan, "value"),
      mask(plan, "mask"),
      dst(plan, "dst"),
      workspace(plan, "workspace"),
      query_pairs(plan, "query_pairs"),
      key_pairs(plan, "key_pairs"),
      value_pairs(plan, "value_pairs"),
      lengths_buffer(plan["lengths_buffer"].is_none() ? -1 : plan["lengths_buffer"].integer()),
      key_block(plan["key_block"].integer()),
      kept_keys(plan["kept_keys"].integer()),
      parts(plan["parts"].integer()) {}

void Attention::check_lengths(void* const* buffers) const {
  for (int64_t n = 0; lengths_buffer >= 0 && n < batch; ++n) {
    const auto length = load_as<int32_t>(advance(buffers[lengths_buffer], DataType::s32, n));
    if (length >= 0 && length <= keys) continue;
    throw std::invalid_argument("kv_lengths[" + std::to_string(n) + "] is " +
                                std::to_string(length) + "; expected 0 to " + std::to_string(keys));
  }
}

double Attention::nanoseconds(int64_t rows, int64_t keys) const {
  // Reading a key costs as much as four rows, and a row as much as eight keys.
  return 0.14 * (rows + 4) * (keys + 8) * (features + value_features + 16) / kLanes;
}

Head::Head(const Attention& attention, void* const* buffers, int64_t index)
    : attention_(attention),
      buffers_(buffers),
      batch_(index / attention.heads),
      head_(index % attention.heads),
      length_(attention.keys) {
  if (attention.lengths_buffer < 0) return;
  // Another thread may have changed it since the check.
  const void* length = advance(buffers[attention.lengths_buffer], DataType::s32, batch_);
  length_ = std::clamp<int64_t>(load_as<int32_t>(length), 0, attention.keys);
}

View Head::keys_of(const HeadTensor& tensor, int64_t first) const {
  const int64_t offset = tensor.offset + batch_ * tensor.batch_stride + head_ * tensor.head_stride +
                         first * tensor.row_stride;
  return {advance(buffers_[tensor.buffer], tensor.type, offset), tensor.row_stride,
          tensor.column_stride};
}

template <class Function>
void Head::for_each_run(const HeadTensor& tensor, Range rows, Function function) const {
  const int64_t group = attention_.group;
  const View all = keys_of(tensor, 0);
  if (attention_.queries == 1) {
    const View members{all.data, tensor.group_stride, tensor.column_stride};
    return function(members.from(tensor.type, rows.begin, 0), 0, rows.size(), 1);
  }
  for (int64_t row = rows.begin; row < std::min(rows.end, rows.begin + group); ++row) {
    View run = all.from(tensor.type, row / group, 0);
    run.data = advance(run.data, tensor.type, row % group * tensor.group_stride);
    function(run, row - rows.begin, divide_up(rows.end - row, group), group);
  }
}

void Head::read(const HeadTensor& tensor, Range rows, Range columns, Matrix<float> to) const {
  for_each_run(tensor, rows, [&](const View& run, int64_t before, int64_t count, int64_t step) {
    to_f32(tensor.type, run.from(tensor.type, 0, columns.begin), count, columns.size(),
           to.from(before).data, step * to.stride);
  });
  for (int64_t row = 0; tensor.type == DataType::u8 && row < rows.size(); ++row) {
    float* const data = to.from(row).data;
    for_each_vector(columns.size(), [&](int64_t at, int lanes) {
      store_lanes(data + at, load_lanes(data + at, lanes) == 0 ? splat(-kInfinity) : Vec{}, lanes);
    });
  }
}

void Head::write(const HeadTensor& tensor, Range rows, int64_t columns,
                 Matrix<const float> from) const {
  for_each_run(tensor, rows, [&](const View& run, int64_t before, int64_t count, int64_t step) {
    from_f32(tensor.type, from.from(before).data, step * from.stride, count, columns, run);
  });
}

void Head::locate(const HeadTensor& tensor, Range rows, int64_t column, float** places) const {
  for_each_run(tensor, rows, [&](const View& run, int64_t before, int64_t count, int64_t step) {
    float* const first = static_cast<float*>(run.data) + column;
    for (int64_t i = 0; i < count; ++i) places[before + i * step] = first + i * run.row_stride;
  });
}

}  // namespace primlib
