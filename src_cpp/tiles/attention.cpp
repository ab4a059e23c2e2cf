#include "tiles/attention.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "tiles/long_sum.h"

namespace primlib {
namespace {

// Replaces each vector of `lines` lines by `function(vector, line)`.
template <class Function>
void change(float* data, int64_t stride, int64_t lines, int64_t length, Function function) {
  for (int64_t line = 0; line < lines; ++line, data += stride) {
    for_each_vector(length, [&](int64_t at, int lanes) {
      const Vec changed = function(load_lanes(data + at, lanes), line);
      lanes == kLanes ? store(data + at, changed) : store_first(data + at, changed, lanes);
    });
  }
}

}  // namespace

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
      scale(plan["sizes"]["scale"].real()),
      is_causal(plan["sizes"]["causal"].text() != "none"),
      aligns_last(plan["sizes"]["causal"].text() == "bottom_right"),
      query(plan, "query"),
      key(plan, "key"),
      value(plan, "value"),
      mask(plan, "mask"),
      dst(plan, "dst"),
      workspace(plan, "workspace"),
      lengths_buffer(plan["lengths_buffer"].is_none() ? -1 : plan["lengths_buffer"].integer()),
      key_block(plan["key_block"].integer()),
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

int64_t Head::visible(int64_t row) const {
  if (!attention_.is_causal) return length_;
  const int64_t diagonal = attention_.aligns_last ? length_ - attention_.queries : 0;
  return std::clamp<int64_t>(row % attention_.queries + 1 + diagonal, 0, length_);
}

View Head::keys_of(const HeadTensor& tensor, int64_t first) const {
  const int64_t offset = tensor.offset + batch_ * tensor.batch_stride + head_ * tensor.head_stride +
                         first * tensor.row_stride;
  return {advance(buffers_[tensor.buffer], tensor.type, offset), tensor.row_stride,
          tensor.column_stride};
}

Upcoming Head::memory_of(const HeadTensor& tensor, Range keys, int64_t columns) const {
  const void* data = keys_of(tensor, keys.begin).data;
  const int64_t bytes = size_of(tensor.type);
  if (size(keys) <= 0 || columns == 0) return {};
  if (tensor.column_stride == 1) {
    return {data, size(keys), columns * bytes, tensor.row_stride * bytes};
  }
  return {data, columns, size(keys) * bytes, tensor.column_stride * bytes};
}

template <class Function>
void Head::for_each_run(const HeadTensor& tensor, Range rows, Function function) const {
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t member = row / attention_.queries, query = row % attention_.queries;
    const int64_t count = std::min(rows.end - row, attention_.queries - query);
    View run = keys_of(tensor, query);
    run.data = advance(run.data, tensor.type, member * tensor.group_stride);
    function(run, row - rows.begin, count);
    row += count;
  }
}

void Head::read(const HeadTensor& tensor, Range rows, Range columns, const View& to) const {
  for_each_run(tensor, rows, [&](const View& run, int64_t before, int64_t count) {
    const View from = run.from(tensor.type, 0, columns.begin);
    float* first = static_cast<float*>(to.data) + before * to.row_stride;
    if (to.column_stride == 1) {
      to_f32(tensor.type, from, count, size(columns), first, to.row_stride);
    } else {
      to_f32(tensor.type, transposed(from), size(columns), count, first, to.column_stride);
    }
  });
}

void Head::write(const HeadTensor& tensor, Range rows, int64_t columns, const View& from) const {
  for_each_run(tensor, rows, [&](const View& run, int64_t before, int64_t count) {
    const float* first = static_cast<const float*>(from.data) + before * from.row_stride;
    if (from.column_stride == 1) {
      from_f32(tensor.type, first, from.row_stride, count, columns, run);
    } else {
      from_f32(tensor.type, first, from.column_stride, columns, count, transposed(run));
    }
  });
}

void Head::read_mask(Range rows, Range keys, const View& to) const {
  const HeadTensor& mask = attention_.mask;
  float* const data = static_cast<float*>(to.data);
  const bool by_rows = to.column_stride == 1;
  if (!by_rows && mask.row_stride == 0) {
    // The queries of a head share a row, which is read once and spread along the lanes.
    for_each_run(mask, rows, [&](const View&, int64_t before, int64_t count) {
      constexpr int64_t kAtOnce = 128;
      float shared[kAtOnce];
      for (int64_t key = 0; key < size(keys); key += kAtOnce) {
        const Range some{keys.begin + key, std::min(keys.end, keys.begin + key + kAtOnce)};
        read_mask({rows.begin + before, rows.begin + before + 1}, some, {shared, kAtOnce, 1});
        change(data + key * to.column_stride + before, to.column_stride, size(some), count,
               [&](Vec, int64_t line) { return splat(shared[line]); });
      }
    });
    return;
  }
  read(mask, rows, keys, to);
  if (mask.type != DataType::u8) return;
  const auto additive = [](Vec allows, int64_t) {
    return allows == 0.0f ? splat(-kInfinity) : Vec{};
  };
  by_rows ? change(data, to.row_stride, size(rows), size(keys), additive)
          : change(data, to.column_stride, size(keys), size(rows), additive);
}

}  // namespace primlib
