// dst = stages(source) between any layouts: the kernel of reorder and eltwise.
//
// The tensors are cut into blocks that fit the cache. Each block goes through a list of passes,
// which primlib/cpu/elementwise.py chooses, and each pass is a nest of loops over tiles.
#include <optional>

#include "base/kernel.h"
#include "base/scratch.h"
#include "base/thread_pool.h"
#include "tiles/epilogue.h"
#include "tiles/move.h"
#include "tiles/nest.h"
#include "tiles/stream.h"

namespace primlib {
namespace {

// Tensors are numbered dst, source, the operands, and then two staging buffers.
constexpr int kSource = 1;
constexpr int kStagings = 2;
constexpr int kMaxTensors = 2 + Epilogue::kMaxOperands + kStagings;

std::vector<int64_t> select(const std::vector<int64_t>& values,
                            const std::vector<int64_t>& places) {
  std::vector<int64_t> selected;
  for (const int64_t place : places) selected.push_back(values[place]);
  return selected;
}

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
        tile_{.rows = plan["rows"]["size"].integer(),
              .columns = plan["columns"]["size"].integer(),
              .width = plan["width"].integer(),
              .from_row = row_strides_.back(),
              .from_column = column_strides_.back(),
              .to_row = row_strides_[0],
              .to_column = column_strides_[0]},
        move_(choose_move(tile_, item_bytes_)) {}

  void run(char* const* block, const std::optional<Epilogue>& epilogue, Streamer& streamer) const {
    char* at[kMaxTensors];
    const size_t count = tensors_.size();
    for (size_t i = 0; i < count; ++i) at[i] = block[tensors_[i]];
    switch (kind_) {
      case Kind::move:
        return tiles_.for_each(at, [&] { move_(tile_, at[count - 1], at[0]); });
      case Kind::compute:
        return tiles_.for_each(at, [&] { compute(*epilogue, at); });
      case Kind::stream:
        return tiles_.for_each(at, [&] { stream(streamer, at); });
    }
  }

 private:
  enum class Kind { move, compute, stream };

  void compute(const Epilogue& epilogue, char* const* at) const {
    View views[kMaxTensors];
    for (size_t i = 0; i < tensors_.size(); ++i)
      views[i] = {at[i], row_strides_[i], column_strides_[i]};
    epilogue.apply(views[1], views[0], views + 2, tile_.rows, tile_.columns);
  }

  void stream(Streamer& streamer, char* const* at) const {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      streamer.write(at[1] + row * tile_.from_row * item_bytes_,
                     at[0] + row * tile_.to_row * item_bytes_, tile_.columns * item_bytes_);
    }
  }

  Kind kind_;
  std::vector<int64_t> tensors_;
  Nest tiles_;
  std::vector<int64_t> row_strides_, column_strides_;
  int64_t item_bytes_;
  Move tile_;
  MoveFunction move_;
};

// Blocks of one shape.
struct Region {
  Region(const Plan& plan, const std::vector<int64_t>& item_bytes)
      : blocks(plan["blocks"], item_bytes),
        block_nanoseconds(plan["block_nanoseconds"].real()),
        source_lines(plan["source_lines"].integers()),
        prefetch_pace(plan["prefetch_pace"].integer()) {
    for (const Plan& pass : plan["passes"].items()) passes.emplace_back(pass, item_bytes);
  }

  Nest blocks;
  double block_nanoseconds;
  std::vector<int64_t> source_lines;
  int64_t prefetch_pace;
  std::vector<Pass> passes;
};

class Elementwise : public Kernel {
 public:
  explicit Elementwise(const Plan& plan)
      : buffer_count_(plan["item_bytes"].items().size() - kStagings),
        staging_bytes_(plan["staging_bytes"].integer()),
        streams_(plan["streams"].flag()) {
    if (!plan["epilogue"].is_none()) epilogue_.emplace(plan["epilogue"]);
    for (const Plan& region : plan["regions"].items()) {
      regions_.emplace_back(region, plan["item_bytes"].integers());
    }
  }

  void run(void* const* buffers) const override {
    for (const Region& region : regions_) {
      parallel_for(region.blocks.steps(), region.block_nanoseconds,
                   [&](int64_t begin, int64_t end) { run_blocks(region, buffers, begin, end); });
    }
  }

 private:
  void run_blocks(const Region& region, void* const* buffers, int64_t begin, int64_t end) const {
    const Scratch<char> staging(kStagings * staging_bytes_);
    char* pointers[2][kMaxTensors];
    char **block = pointers[0], **next = pointers[1];
    const auto locate = [&](char** at, int64_t index) {
      for (size_t i = 0; i < buffer_count_; ++i) at[i] = static_cast<char*>(buffers[i]);
      for (int i = 0; i < kStagings; ++i)
        at[buffer_count_ + i] = staging.data() + i * staging_bytes_;
      region.blocks.seek(at, index);
    };
    locate(block, begin);
    for (int64_t index = begin; index < end; ++index, std::swap(block, next)) {
      const bool is_last = index + 1 == end;
      if (!is_last) locate(next, index + 1);
      Streamer streamer((is_last ? block : next)[kSource], region.source_lines,
                        region.prefetch_pace);
      for (const Pass& pass : region.passes) pass.run(block, epilogue_, streamer);
    }
    if (streams_) stream_fence();
  }

  size_t buffer_count_;
  int64_t staging_bytes_;
  bool streams_;
  std::optional<Epilogue> epilogue_;
  std::vector<Region> regions_;
};

PRIMLIB_KERNEL(Elementwise);

}  // namespace
}  // namespace primlib
