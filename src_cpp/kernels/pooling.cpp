// Pooling, forward and backward. Its buffers are the tensor that it writes, the one that it reads,
// and the workspace.
//
// The written tensor is cut into tiles. Each goes through the list of passes of its kind, by way of
// scratch buffers that stay in cache. primlib/cpu/pooling.py chooses all of that.
#include <array>
#include <cmath>
#include <optional>

#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "tiles/move.h"
#include "tiles/nest.h"
#include "tiles/window_sweep.h"

namespace primlib {
namespace {

constexpr int kBuffers = 3, kScratches = 4;
using Tensors = std::array<char*, kBuffers + kScratches>;

class Pass {
 public:
  explicit Pass(const Plan& plan)
      : tensors_(plan["tensors"].integers()), nest_(plan["nest"], plan["item_bytes"].integers()) {
    if (plan["sweep"].is_none()) {
      mover_.emplace(move_of(plan["move"]), plan["item_bytes"].integers()[0]);
    } else {
      sweep_.emplace(plan["sweep"]);
    }
  }

  int64_t vectors() const {
    return sweep_ ? nest_.steps() * sweep_->rows * divide_up(sweep_->columns, kLanes) : 0;
  }

  void run(const Tensors& tile, Lookahead& ahead) const {
    char* at[4];
    for (size_t i = 0; i < tensors_.size(); ++i) at[i] = tile[tensors_[i]];
    nest_.for_each(at, [&] { sweep_ ? sweep_->run(at, ahead) : mover_->run(at[1], at[0]); });
  }

 private:
  std::vector<int64_t> tensors_;
  Nest nest_;
  std::optional<WindowSweep> sweep_;
  std::optional<Mover> mover_;
};

// Tiles go through both tensors at about an even pace, so an even share of each lies ahead.
struct Shares {
  explicit Shares(const Plan& plan)
      : lead(plan["lead"].integer()), read(plan["read"].real()), written(plan["written"].real()) {}

  int64_t lead;  // In tiles; 0 where the caches hold the tensors.
  double read, written;
};

struct Kind {
  Kind(const Plan& plan, const Shares& shares) : passes(plan.items().begin(), plan.items().end()) {
    int64_t vectors = 0;
    for (const Pass& pass : passes) vectors += pass.vectors();
    if (shares.lead == 0 || vectors == 0) return;
    pace.reads = std::clamp(std::ceil(shares.read / kLineBytes / vectors), 1.0, 8.0);
    pace.read.step = std::ceil(shares.read / (vectors * pace.reads));
    pace.written.step = std::ceil(shares.written / vectors);
  }

  std::vector<Pass> passes;
  Lookahead pace;
};

struct Axis {
  explicit Axis(const Plan& plan)
      : tiles(plan["tiles"].integer()),
        kind_starts(plan["kind_starts"].integers()),
        step_bytes(plan["step_bytes"].integers()) {}

  int64_t tiles;
  std::vector<int64_t> kind_starts;  // The passes of a kind are planned for its first tile.
  std::vector<int64_t> step_bytes;   // From a tile to the next of its kind, in each buffer.
};

class Pooling : public Kernel {
 public:
  explicit Pooling(const Plan& plan)
      : shares_(plan["shares"]),
        scratch_bytes_(plan["scratch_bytes"].integer()),
        nanoseconds_(plan["nanoseconds"].real()) {
    for (const Plan& axis : plan["axes"].items()) tiles_ *= axes_.emplace_back(axis).tiles;
    for (const Plan& passes : plan["kinds"].items()) kinds_.emplace_back(passes, shares_);
  }

  void run(void* const* buffers) const override {
    parallel_relay(tiles_, nanoseconds_ / tiles_, shares_.read + shares_.written,
                   [&](int64_t begin, int64_t end) {
                     const Scratch<char> scratch(kScratches * scratch_bytes_);
                     Tensors tile;
                     for (int i = 0; i < kScratches; ++i)
                       tile[kBuffers + i] = scratch.data() + i * scratch_bytes_;
                     for (int64_t index = begin; index < end; ++index) {
                       for (int i = 0; i < kBuffers; ++i) tile[i] = static_cast<char*>(buffers[i]);
                       const Kind& kind = kinds_[seek(index, tile)];
                       Lookahead ahead = kind.pace;
                       const int64_t later = std::min(index + shares_.lead, tiles_ - 1);
                       ahead.written.address =
                           uintptr_t(buffers[0]) + int64_t(later * shares_.written);
                       ahead.read.address = uintptr_t(buffers[1]) + int64_t(later * shares_.read);
                       for (const Pass& pass : kind.passes) pass.run(tile, ahead);
                     }
                   });
  }

 private:
  // Moves the buffers to a tile, and tells its kind. Both are numbered in row-major order.
  int64_t seek(int64_t index, Tensors& tile) const {
    int64_t kind = 0, kinds = 1;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); index /= axis++->tiles) {
      const int64_t place = index % axis->tiles;
      const auto start = std::ranges::upper_bound(axis->kind_starts, place) - 1;
      for (int i = 0; i < kBuffers; ++i) tile[i] += (place - *start) * axis->step_bytes[i];
      kind += (start - axis->kind_starts.begin()) * kinds;
      kinds *= axis->kind_starts.size();
    }
    return kind;
  }

  Shares shares_;
  int64_t scratch_bytes_, tiles_ = 1;
  double nanoseconds_;
  std::vector<Axis> axes_;
  std::vector<Kind> kinds_;
};

PRIMLIB_KERNEL(Pooling);

}  // namespace
}  // namespace primlib
