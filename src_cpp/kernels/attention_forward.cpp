// Attention with an online softmax. A task is a vector of rows, and a thread joins its tasks into
// panels, each of which takes the blocks of keys in turn.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/attention/attention_passes.h"

namespace primlib {
namespace {

// After this many blocks the running sums are set aside, so that long ones do not drift.
constexpr int64_t kBlocksInARun = 32;

// The weighted sums of values, with a row for each lane of a panel.
struct Sums {
  Statistics statistics;
  Matrix<float> rows;

  explicit Sums(Matrix<float> rows) : rows(rows) {
    std::ranges::fill(statistics.peaks, -kInfinity);
    std::ranges::fill(statistics.sums, 0.0f);
  }

  // Takes over the sums of a `run`, whose peaks are no lower.
  void take(Sums& run, Range lanes) {
    for (int64_t lane = lanes.begin; lane < lanes.end; ++lane) {
      const float peak = run.statistics.peaks[lane];
      const Vec decay = weight_of(splat(statistics.peaks[lane]), shift_for(splat(peak)));
      const Vec added = splat(std::exchange(run.statistics.sums[lane], 0));
      statistics.peaks[lane] = peak;
      statistics.sums[lane] = fma(splat(statistics.sums[lane]), decay, added)[0];
      for (int64_t at = lane * rows.stride; at < (lane + 1) * rows.stride; at += kLanes) {
        store(rows.data + at, fma(load(rows.data + at), decay, load(run.rows.data + at)));
      }
    }
  }
};

class AttentionForward : public Kernel {
 public:
  explicit AttentionForward(const Plan& plan) : a_(plan) {}

  void run(void* const* buffers) const override {
    a_.check_lengths(buffers);
    const FlushDenormals guard;
    const int64_t vectors = divide_up(a_.rows(), kLanes);
    const double cost = a_.nanoseconds(kLanes, a_.is_causal ? a_.keys / 2 : a_.keys);
    parallel_for(a_.all_heads() * vectors, cost, [&](int64_t begin, int64_t end) {
      const int64_t own_floats = (a_.key_block + 2 * a_.value_pitch) * kPanelRows;
      const Scratch<float> room(own_floats + Panel::floats(a_));
      KeyBlocks blocks(a_);
      // A head starts with its last rows, so that under causality the shortest tasks come last.
      for (int64_t index = begin / vectors; index * vectors < end; ++index) {
        const Head head(a_, buffers, index);
        const int64_t next = (index + 1) * vectors;
        Range left{std::max<int64_t>(next - end, 0), std::min(next - begin, vectors)};
        for (Range own; left.size() > 0; left.end = own.begin) {
          own = last_panel(left);
          attend(head, Panel(a_, head, own, room.data() + own_floats), blocks, room.data());
        }
      }
    });
  }

 private:
  void attend(const Head& head, const Panel& panel, KeyBlocks& blocks, float* room) const {
    const int64_t pitch = a_.value_pitch, run = kBlocksInARun * a_.key_block, reach = panel.reach();
    float* const scores = room + 2 * pitch * kPanelRows;
    Sums running({room, pitch}), total({room + pitch * kPanelRows, pitch});
    if (reach > run) std::fill_n(total.rows.data, pitch * kPanelRows, 0.0f);
    for (int64_t key = 0; key == 0 || key < reach; key += a_.key_block) {
      const KeyBlock block = blocks.load(head, key, reach);
      const bool starts_run = key % run == 0;
      if (starts_run && key > 0) total.take(running, panel.lanes());
      alignas(sizeof(Vec)) float decays[kPanelRows];
      panel.score(block, scores);
      weigh_online(panel, block, scores, running.statistics, decays);
      panel.to_queries(block, scores, block.values, running.rows, starts_run ? nullptr : decays);
    }
    if (reach > run) total.take(running, panel.lanes());
    finish(head, panel, reach > run ? total : running);
  }

  void finish(const Head& head, const Panel& panel, const Sums& sums) const {
    const Statistics& statistics = sums.statistics;
    const Range lanes = panel.lanes();
    alignas(sizeof(Vec)) float shares[kPanelRows];
    for (int64_t lane = 0; lane < lanes.end; lane += kLanes) {
      store(shares + lane, reciprocal_or_zero(load(statistics.sums + lane)));
    }
    panel.write_rows(a_.dst, a_.value_features, sums.rows, shares);
    if (!a_.workspace) return;
    RowStatistics pairs[kPanelRows];
    for (int64_t lane = lanes.begin; lane < lanes.end; ++lane) {
      pairs[lane] = {shift_for(splat(statistics.peaks[lane]))[0], statistics.sums[lane]};
    }
    head.write(a_.workspace, panel.rows(), 2, {&pairs[lanes.begin].peak, 2});
  }

  Attention a_;
};

PRIMLIB_KERNEL(AttentionForward);

}  // namespace
}  // namespace primlib
