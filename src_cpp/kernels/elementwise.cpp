// dst = stages(source) between any layouts: the kernel of reorder, eltwise and binary.
//
// The tensors are cut into blocks that fit the cache. Each block goes through a list of passes,
// which primlib/cpu/elementwise.py chooses, and each pass is a nest of loops over tiles.
#include <cstdlib>
#include <optional>

#include "base/kernel.h"
#include "base/relay.h"
#include "base/scratch.h"
#include "tiles/move.h"
#include "tiles/nest.h"
#include "tiles/stages/epilogue.h"
#include "tiles/stages/joined_rows.h"
#include "tiles/stages/quantise.h"
#include "tiles/stream.h"
#include "tiles/widen.h"

namespace primlib {
namespace {

// Tensors are numbered dst, source, the operands, and then two staging buffers.
constexpr int kSource = 1;
// Shorter rows that are not whole vectors are seldom aligned, so they are not streamed.
constexpr int64_t kLongRow = 256;
// The hardware does not fetch ahead along short rows with gaps, so they go in bands that do.
constexpr int64_t kBandBytes = 4096, kShortPitch = 1024;
constexpr int kStagings = 2;
constexpr int kMaxTensors = 2 + Epilogue::kMaxOperands + kStagings;

std::vector<int64_t> select(const std::vector<int64_t>& values,
                            const std::vector<int64_t>& places) {
  std::vector<int64_t> selected;
  for (const int64_t place : places) selected.push_back(values[place]);
  return selected;
}

struct Arithmetic {
  Arithmetic(const Plan& plan, bool is_far) : quantiser(plan), epilogue(plan), is_far(is_far) {}

  // `views` has dst, the source and the operands.
  void apply(const View* views, int64_t rows, int64_t columns, bool streams,
             Stencil stencil) const {
    if (!stencil.pattern && quantiser.try_apply(views[kSource], views[0], views + 2, rows, columns))
      return;
    with_joined_rows(
        epilogue, views, rows, columns, streams,
        [&](const View* tile, int64_t height, int64_t width) {
          streams && (width % (2 * kLanes) == 0 || width >= kLongRow)
              ? epilogue.stream(tile[kSource], tile[0], tile + 2, height, width, stencil)
              : epilogue.apply(tile[kSource], tile[0], tile + 2, height, width, stencil);
        });
  }

  Quantiser quantiser;
  Epilogue epilogue;
  bool is_far;  // Whether the tensors outgrow the core's own caches.
};

// Writes the first of its tensors and reads the others.
class Pass {
 public:
  Pass(const Plan& plan, const std::vector<int64_t>& item_bytes)
      : kind_(static_cast<Kind>(plan["kind"].integer())),
        tensors_(plan["tensors"].integers()),
        tiles_(plan["tiles"], select(item_bytes, tensors_)),
        row_strides_(plan["rows"]["strides"].integers()),
        column_strides_(plan["columns"]["strides"].integers()),
        item_bytes_(item_bytes[tensors_[0]]),
        sizes_(select(item_bytes, tensors_)),
        tile_(move_of(plan)),
        mover_(tile_, item_bytes_) {
    const int64_t block = plan["block"].integer(), filled = plan["filled"].integer();
    for (int byte = 0; filled < block && byte < 2 * Stencil::kPeriod; ++byte)
      pattern_.push_back(byte / item_bytes_ % block < filled ? ~0 : 0);
  }

  int64_t source() const { return tensors_.back(); }

  void run(char* const* block, const std::optional<Arithmetic>& arithmetic,
           Streamer& streamer) const {
    char* at[kMaxTensors];
    const size_t count = tensors_.size();
    for (size_t i = 0; i < count; ++i) at[i] = block[tensors_[i]];
    switch (kind_) {
      case Kind::move:
        return tiles_.for_each(at, [&] { mover_.run(at[count - 1], at[0]); });
      case Kind::compute:
      case Kind::compute_and_stream:
        return tiles_.for_each(at, [&] { compute(*arithmetic, at); });
      case Kind::stream:
        return tiles_.for_each(at, [&] { stream(streamer, at); });
      case Kind::widen:
        return tiles_.for_each(at, [&] {
          widen_bytes(arithmetic->epilogue.source_type(), tile_, at[kSource], at[0]);
        });
    }
  }

 private:
  enum class Kind { move, compute, stream, compute_and_stream, widen };

  void compute(const Arithmetic& arithmetic, char* const* at) const {
    const int64_t rows = tile_.rows.size, columns = tile_.columns.size;
    const int64_t pitch = row_strides_[kSource] * sizes_[kSource];
    const bool has_gaps = column_strides_[kSource] == 1 && row_strides_[kSource] > columns;
    const bool fetches = arithmetic.is_far && has_gaps && pitch <= kShortPitch;
    const int64_t band = fetches ? kBandBytes / pitch : rows;
    for (int64_t row = 0; row < rows; row += band) {
      View views[kMaxTensors];
      for (size_t i = 0; i < tensors_.size(); ++i) {
        views[i] = {at[i] + row * row_strides_[i] * sizes_[i], row_strides_[i], column_strides_[i]};
      }
      for (int64_t ahead = 0; fetches && ahead < band * pitch; ahead += kLineBytes) {
        __builtin_prefetch(at[kSource] + (row + band) * pitch + ahead);
      }
      arithmetic.apply(views, std::min(band, rows - row), columns,
                       kind_ == Kind::compute_and_stream,
                       {at[0], pattern_.empty() ? nullptr : pattern_.data()});
    }
  }

  void stream(Streamer& streamer, char* const* at) const {
    for (int64_t row = 0; row < tile_.rows.size; ++row) {
      streamer.write(at[1] + row * tile_.rows.from * item_bytes_,
                     at[0] + row * tile_.rows.to * item_bytes_, tile_.width * item_bytes_);
    }
  }

  Kind kind_;
  std::vector<int64_t> tensors_;
  Nest tiles_;
  std::vector<int64_t> row_strides_, column_strides_;
  int64_t item_bytes_;
  std::vector<int64_t> sizes_;
  Move tile_;
  Mover mover_;
  std::vector<char> pattern_;  // Of a stencil.
};

// Blocks of one shape.
struct Region {
  Region(const Plan& plan, const std::vector<int64_t>& item_bytes)
      : blocks(plan["blocks"], item_bytes),
        source_lines(plan["source_lines"].integers()),
        block_bytes(plan["block_bytes"].integer()) {
    for (const Plan& pass : plan["spreading"].items()) spreading.emplace_back(pass, item_bytes);
    for (const Plan& pass : plan["passes"].items()) passes.emplace_back(pass, item_bytes);
  }

  Nest blocks;
  std::vector<int64_t> source_lines;
  int64_t block_bytes;
  std::vector<Pass> spreading, passes;
};

// What a thread keeps from one block to the next.
struct Staging {
  // Regions take turns, so each of the first few keeps its spread operand in a buffer of its own.
  static constexpr int kSlots = 4;

  Scratch<char> buffers;
  std::pair<const Region*, const char*> spread[kSlots] = {};  // Where those operands came from.
};

class Elementwise : public Kernel {
 public:
  explicit Elementwise(const Plan& plan)
      : buffer_count_(plan["item_bytes"].items().size() - kStagings),
        staging_bytes_(plan["staging_bytes"].integer()),
        nanoseconds_(plan["nanoseconds"].real()),
        bytes_(plan["nbytes"].real()),
        streams_(plan["streams"].flag()) {
    if (!plan["epilogue"].is_none()) arithmetic_.emplace(plan["epilogue"], plan["is_far"].flag());
    for (const Plan& region : plan["regions"].items()) {
      regions_.emplace_back(region, plan["item_bytes"].integers());
      turns_ = std::max(turns_, regions_.back().blocks.steps());
    }
  }

  // The regions take turns, each at its own pace, so that a block at an edge follows its
  // neighbours.
  void run(void* const* buffers) const override {
    parallel_relay(turns_, nanoseconds_ / turns_, bytes_ / turns_, [&](int64_t begin, int64_t end) {
      const int slots = regions_.empty() || regions_[0].spreading.empty() ? 0 : Staging::kSlots;
      Staging staging{Scratch<char>((kStagings + slots) * staging_bytes_)};
      for (int64_t turn = begin; turn < end; ++turn) {
        for (const Region& region : regions_) {
          const auto [index, progress] = std::div(turn * region.blocks.steps(), turns_);
          if (progress + region.blocks.steps() >= turns_)
            run_block(region, index, buffers, staging);
        }
      }
      if (streams_) stream_fence();
    });
  }

 private:
  void run_block(const Region& region, int64_t index, void* const* buffers,
                 Staging& staging) const {
    char* block[kMaxTensors];
    const auto locate = [&](int64_t step) {
      for (size_t i = 0; i < buffer_count_; ++i) block[i] = static_cast<char*>(buffers[i]);
      region.blocks.seek(block, step);
      return block[kSource];
    };
    Streamer streamer(region.source_lines.empty() ? nullptr : locate(index + 1),
                      region.source_lines, region.block_bytes);
    locate(index);
    for (int i = 0; i < kStagings; ++i)
      block[buffer_count_ + i] = staging.buffers.data() + i * staging_bytes_;
    if (!region.spreading.empty()) {
      const int slot = (&region - regions_.data()) % Staging::kSlots;
      block[buffer_count_] += (kStagings + slot) * staging_bytes_;
      const std::pair<const Region*, const char*> wanted{&region,
                                                         block[region.spreading[0].source()]};
      if (std::exchange(staging.spread[slot], wanted) != wanted) {
        for (const Pass& pass : region.spreading) pass.run(block, arithmetic_, streamer);
      }
    }
    for (const Pass& pass : region.passes) pass.run(block, arithmetic_, streamer);
  }

  size_t buffer_count_;
  int64_t staging_bytes_;
  double nanoseconds_, bytes_;
  int64_t turns_ = 1;
  bool streams_;
  std::optional<Arithmetic> arithmetic_;
  std::vector<Region> regions_;
};

PRIMLIB_KERNEL(Elementwise);

}  // namespace
}  // namespace primlib
