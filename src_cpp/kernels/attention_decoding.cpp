// Attention for a few rows, which is bound by reading the keys and values: each is read once, where
// it lies and in its own type. A task takes one segment of a head's keys, and a second pass merges
// the segments in order.
#include <algorithm>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/relay.h"
#include "tiles/attention/attention_dots.h"
#include "tiles/attention/attention_passes.h"
#include "tiles/contraction/contraction.h"

namespace primlib {
namespace {

// c (+)= a * b for a matrix b of keys or values, which is contiguous along one of its axes.
void multiply(Contraction job) {
  if (job.b.view.column_stride != 1) return contract_by_dots(job);
  job.columns > job.depth ? contract_by_rows(job) : contract(job);
}

class AttentionDecoding : public Kernel {
 public:
  explicit AttentionDecoding(const Plan& plan)
      : a_(plan), pitch_(divide_up(a_.value_features + 2, kLanes) * kLanes) {}

  void run(void* const* buffers) const override {
    a_.check_lengths(buffers);
    const FlushDenormals guard;
    const int64_t rows = a_.rows(), parts = a_.parts, part_floats = rows * pitch_;
    const Scratch<float> shared(parts > 1 ? a_.all_heads() * parts * part_floats : 0);
    const double cost = a_.nanoseconds(rows, a_.key_block);
    const double bytes = a_.key_block * (a_.features * size_of(a_.key.type) +
                                         a_.value_features * size_of(a_.value.type));
    parallel_relay(a_.all_heads() * parts, cost, bytes, [&](int64_t begin, int64_t end) {
      const Scratch<float> room(part_floats + rows * (2 * a_.key_block + a_.pitch));
      for (int64_t task = begin; task < end; ++task) {
        const Head head(a_, buffers, task / parts);
        float* part = parts > 1 ? shared.data() + task * part_floats : room.data();
        attend(head, task % parts * a_.key_block, room.data() + part_floats, part);
        if (parts == 1) finish(head, part);
      }
    });
    if (parts == 1) return;
    parallel_for(a_.all_heads(), parts * part_floats * 0.1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        finish(Head(a_, buffers, index), shared.data() + index * parts * part_floats);
      }
    });
  }

 private:
  // Each row of `part` gets its weighted sums of values, its peak and its sum of weights.
  void attend(const Head& head, int64_t first, float* scores, float* part) const {
    const int64_t rows = a_.rows(), features = a_.features, stride = a_.key_block;
    int64_t reach = 0;
    for (int64_t row = 0; row < rows; ++row) reach = std::max(reach, head.visible(row));
    const int64_t count = std::clamp<int64_t>(reach - first, 0, stride);

    float* const mask = scores + rows * stride;
    const Matrix<float> queries{mask + rows * stride, a_.pitch};
    if (a_.pitch > features) std::fill_n(queries.data, rows * a_.pitch, 0.0f);
    head.read(a_.query, {0, rows}, {0, features}, queries);
    for (float* at = queries.data; at < queries.from(rows).data; at += kLanes) {
      store(at, load(at) * a_.scale);
    }
    const View keys = head.keys_of(a_.key, first);
    if (keys.column_stride == 1) {
      score_by_dots({rows, count, features, queries, a_.key.type, keys, {scores, stride}});
    } else {
      multiply({.rows = rows,
                .columns = count,
                .depth = features,
                .a = {queries.data, queries.stride, 1},
                .b = {{keys.data, keys.column_stride, 1}, a_.key.type},
                .c = scores,
                .c_row_stride = stride});
    }
    if (a_.mask) head.read(a_.mask, {0, rows}, {first, first + count}, {mask, stride});
    for (int64_t row = 0; row < rows; ++row) {
      float* own = scores + row * stride;
      for (int64_t key = 0; a_.mask && key < count; ++key) own[key] += mask[row * stride + key];
      const int64_t seen = std::clamp<int64_t>(head.visible(row) - first, 0, count);
      std::fill(own + seen, own + count, -kInfinity);
      store_as(part + row * pitch_ + a_.value_features, weigh_row(own, count));
    }
    multiply({.rows = rows,
              .columns = a_.value_features,
              .depth = count,
              .a = {scores, stride, 1},
              .b = {head.keys_of(a_.value, first), a_.value.type},
              .c = part,
              .c_row_stride = pitch_});
  }

  // Merges the parts of a head into its first, by pairs so that the sums do not drift.
  void finish(const Head& head, float* parts) const {
    const int64_t rows = a_.rows(), features = a_.value_features, step = rows * pitch_;
    for (int64_t gap = 1; gap < a_.parts; gap *= 2) {
      for (int64_t part = 0; part + gap < a_.parts; part += 2 * gap) {
        for (int64_t at = part * step; at < (part + 1) * step; at += pitch_) {
          merge(parts + at, parts + at + gap * step);
        }
      }
    }
    for (float* row = parts; row < parts + step; row += pitch_) {
      const float share = reciprocal_or_zero(splat(row[features + 1]))[0];
      for (int64_t i = 0; i < features; ++i) row[i] *= share;
      row[features] = shift_for(splat(row[features]))[0];
    }
    head.write(a_.dst, {0, rows}, features, {parts, pitch_});
    if (a_.workspace) head.write(a_.workspace, {0, rows}, 2, {parts + features, pitch_});
  }

  void merge(float* own, const float* other) const {
    const int64_t peak_at = a_.value_features;
    const Vec own_peak = splat(own[peak_at]), other_peak = splat(other[peak_at]);
    const Vec peak = max(own_peak, other_peak);
    const Vec own_decay = weight_of(own_peak, shift_for(peak));
    const Vec other_decay = weight_of(other_peak, shift_for(peak));
    for (int64_t i = 0; i < pitch_; i += kLanes) {
      store(own + i, fma(load(own + i), own_decay, load(other + i) * other_decay));
    }
    own[peak_at] = peak[0];
  }

  Attention a_;
  int64_t pitch_;
};

PRIMLIB_KERNEL(AttentionDecoding);

}  // namespace
}  // namespace primlib
