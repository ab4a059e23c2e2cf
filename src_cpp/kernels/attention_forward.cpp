// Attention with an online softmax. A few panels of a head take each block of keys in turn, so that
// a block is fetched and converted once for them all. A row's bits do not depend on that grouping.
#include <algorithm>
#include <span>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/attention_passes.h"

namespace primlib {
namespace {

// With 128 features these take half of a second-level cache of 1 MB.
constexpr int64_t kPanelsAtOnce = 8;
// After this many blocks the running sums are set aside, so that long ones do not drift.
constexpr int64_t kBlocksInARun = 32;

// The weighted sums of values of a panel's rows, with a line for each feature.
struct Sums {
  Statistics statistics;
  float* lines;

  void clear(int64_t features) {
    std::ranges::fill(statistics.peaks, -kInfinity);
    std::ranges::fill(statistics.sums, 0.0f);
    std::fill_n(lines, features * kPanelRows, 0.0f);
  }

  void add(const Sums& other, int64_t features) {
    for (int64_t lane = 0; lane < kPanelRows; lane += kLanes) {
      const Vec own_peak = load(statistics.peaks + lane);
      const Vec other_peak = load(other.statistics.peaks + lane), peak = max(own_peak, other_peak);
      const Vec own_decay = weight_of(own_peak, shift_for(peak));
      const Vec other_decay = weight_of(other_peak, shift_for(peak));
      const auto merge = [&](float* own, const float* added) {
        store(own + lane, fma(load(own + lane), own_decay, load(added + lane) * other_decay));
      };
      store(statistics.peaks + lane, peak);
      merge(statistics.sums, other.statistics.sums);
      for (int64_t i = 0; i < features; ++i) {
        merge(lines + i * kPanelRows, other.lines + i * kPanelRows);
      }
    }
  }
};

struct Seat {
  Panel panel;
  Sums running, earlier;
};

class AttentionForward : public Kernel {
 public:
  explicit AttentionForward(const Plan& plan)
      : a_(plan),
        run_(kBlocksInARun * a_.key_block),
        seat_floats_((a_.features + a_.value_features * (a_.keys > run_ ? 2 : 1)) * kPanelRows) {}

  void run(void* const* buffers) const override {
    a_.check_lengths(buffers);
    const FlushDenormals guard;
    const int64_t panels = divide_up(a_.rows(), kPanelRows);
    const double cost = a_.nanoseconds(std::min(a_.rows(), kPanelRows), a_.keys);
    parallel_for(a_.all_heads() * panels, cost, [&](int64_t begin, int64_t end) {
      const int64_t score_floats = a_.key_block * kPanelRows;
      const Scratch<float> room(score_floats + std::min(panels, kPanelsAtOnce) * seat_floats_);
      KeyBlock block(a_);
      for (int64_t task = begin; task < end;) {
        const int64_t first = task % panels;
        const int64_t count = std::min({end - task, panels - first, kPanelsAtOnce});
        const Head head(a_, buffers, task / panels);
        attend(head, {first, first + count}, block, room.data(), room.data() + score_floats);
        task += count;
      }
    });
  }

 private:
  void attend(const Head& head, Range panels, KeyBlock& block, float* scores, float* room) const {
    Seat all_seats[kPanelsAtOnce];
    const std::span seats(all_seats, size(panels));
    const int64_t features = a_.value_features;
    int64_t reach = 0, first_row = panels.begin * kPanelRows;
    for (Seat& seat : seats) {
      seat.panel.start(a_, head, first_row, room);
      seat.running.lines = room + a_.features * kPanelRows;
      seat.earlier.lines = seat.running.lines + features * kPanelRows;
      seat.running.clear(features);
      if (seat.panel.reach() > run_) seat.earlier.clear(features);
      reach = std::max(reach, seat.panel.reach());
      first_row += kPanelRows;
      room += seat_floats_;
    }
    for (int64_t key = 0; key < reach; key += a_.key_block) {
      block.load(head, key, reach);
      for (Seat& seat : seats) take_block(head, block, seat, scores);
    }
    for (Seat& seat : seats) finish(head, seat);
  }

  void take_block(const Head& head, KeyBlock& block, Seat& seat, float* scores) const {
    const int64_t features = a_.value_features, key = block.range().begin;
    Sums& sums = seat.running;
    if (key > 0 && key % run_ == 0 && key < seat.panel.reach()) {
      seat.earlier.add(sums, features);
      sums.clear(features);
    }
    seat.panel.for_each_patch(block.range(), [&](const Patch& patch) {
      const bool continues = patch.keys.begin % run_ != 0;
      seat.panel.score(head, block, patch, scores);
      weigh_online(patch, scores, sums.statistics, sums.lines, continues ? features : 0);
      contract_lines(transposed(block.values(patch)), features, size(patch.keys), scores,
                     sums.lines, patch, continues, block.next_values());
    });
  }

  void finish(const Head& head, Seat& seat) const {
    Sums& sums = seat.running;
    Statistics& statistics = sums.statistics;
    if (seat.panel.reach() > run_) sums.add(seat.earlier, a_.value_features);
    for (int64_t lane = 0; lane < seat.panel.lanes().end; lane += kLanes) {
      const Vec share = reciprocal_or_zero(load(statistics.sums + lane));
      scale_lines(sums.lines + lane, a_.value_features, share);
      store(statistics.peaks + lane, shift_for(load(statistics.peaks + lane)));
    }
    head.write(a_.dst, seat.panel.rows(), a_.value_features, as_panel(sums.lines));
    if (a_.workspace) head.write(a_.workspace, seat.panel.rows(), 2, {&statistics, 1, kPanelRows});
  }

  Attention a_;
  int64_t run_, seat_floats_;
};

PRIMLIB_KERNEL(AttentionForward);

}  // namespace
}  // namespace primlib
