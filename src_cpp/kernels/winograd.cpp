// A convolution by Winograd's F(4x4, 3x3), as a sum of parts with at most 3 x 3 taps. Its buffers
// are src, the weights, dst, any bias and then the epilogue's operands.
//
// A task takes a block of tiles and a range of dst's channels, and shares nothing with the others.
// It transforms the tiles' patches; then, for kChunk columns at a time, it multiplies them by the
// transformed filters at each of the 36 positions, and transforms the sums back. Each piece of the
// filters is transformed just before its products: that takes as long as five more tiles would,
// and reads a quarter of the bytes of filters transformed beforehand.
#include <optional>
#include <utility>
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/scratch.h"
#include "tiles/contraction.h"
#include "tiles/epilogue.h"
#include "tiles/grid.h"
#include "tiles/winograd_few_tiles.h"
#include "tiles/winograd_guard.h"

namespace primlib::winograd {
namespace {

// A thread's scratch. At each position, `sums` and each chunk of `patches` have a row a tile.
struct Room {
  int64_t stride, filter_stride;
  Scratch<float> memory;
  float *filter_copy, *filters, *sums, *patches;
  int64_t held_piece = -1;  // Which piece `filters` was made from.
  bool held_piece_repeats = false;

  Room(int64_t tiles, int64_t depth, int64_t chunks)
      : stride(matrix_stride(std::max<int64_t>(tiles, kFewTiles))),
        filter_stride(matrix_stride(std::min(depth, kChunk))),
        memory(kChunk * kFilterRow + kPositions * (filter_stride + (1 + chunks) * stride)),
        filter_copy(memory.data()),
        filters(filter_copy + kChunk * kFilterRow),
        sums(filters + kPositions * filter_stride),
        patches(sums + kPositions * stride) {}
};

struct Task {
  void* const* buffers;
  int64_t group;
  std::span<const Part> parts;
  Frame dst;
  Range columns;
  TileBlock block;
  Room& room;
  Fetches fetches;  // The next piece of the filters, this block's dst and the next block's src.
  bool is_uneven[TileBlock::kMostTiles] = {};
  bool filters_repeat = false;  // Those of the columns in hand.

  bool has_few_tiles() const {
    const auto is_whole = [](const Part& part) { return part.filters.taps().is_whole(); };
    return kHasFewTiles && block.size() <= kFewTiles && std::ranges::all_of(parts, is_whole);
  }

  // The last sums take the place of patches that have been used, whose lines are still in cache.
  float* sums_for(Range chunk) const {
    return chunk.end == columns.end && !has_few_tiles() ? room.patches - room.stride : room.sums;
  }
};

class Winograd : public Kernel {
 public:
  explicit Winograd(const Plan& plan)
      : parts_(plan["parts"].items().begin(), plan["parts"].items().end()),
        dst_(plan["dst"]),
        operands_(plan["operands"].items().begin(), plan["operands"].items().end()),
        epilogue_(plan["epilogue"]),
        tiles_(plan["tiles"]),
        columns_(plan["columns"]),
        groups_(plan["groups"].integer()),
        depth_(plan["depth"].integer()),
        chunks_(divide_up(depth_, kChunk) * parts_.size()),
        rectifies_(plan["rectifies"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {
    if (!plan["bias_offset"].is_none()) bias_offset_ = plan["bias_offset"].integer();
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const Grid grid = choose_grid(groups_, tiles_, columns_, threads_for(nanoseconds_));
    const int64_t tasks = groups_ * grid.column_parts * grid.row_parts;
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      Room room(tiles_.longest_part(grid.row_parts), depth_, chunks_);
      const Scratch<Part> parts(parts_.size());
      for (int64_t index = begin; index < end; ++index) {
        const int64_t part = index / grid.row_parts;
        const int64_t group = part / grid.column_parts;
        for (size_t i = 0; i < parts_.size(); ++i) {
          parts[i].src = parts_[i].src.bound(buffers[0], group);
          parts[i].filters = parts_[i].filters.bound(buffers[1], group);
        }
        compute(buffers, group, {parts.data(), parts_.size()},
                tiles_.part(grid.row_parts, index % grid.row_parts),
                columns_.part(grid.column_parts, part % grid.column_parts), room);
      }
    });
  }

 private:
  void compute(void* const* buffers, int64_t group, std::span<const Part> parts, Range tiles,
               Range all_columns, Room& room) const {
    Task task{buffers,
              group,
              parts,
              dst_.bound(buffers[2], group),
              all_columns,
              {dst_, tiles},
              room,
              // Short products need all their turns for the filters, which outweigh the images.
              {tiles.size() > kChunk / 2 ? 3 : 1, chunks_ * kChunk}};
    fetch_images(task, tiles);
    transform_patches(task);
    for (int64_t first = all_columns.begin; first < all_columns.end; first += kChunk) {
      const Range columns = chunk_from(first, all_columns.end);
      task.filters_repeat = false;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) multiply(task, chunk, columns);
      task.block.for_each_run([&](std::span<const Tile> run) { finish(task, columns, run); });
    }
  }

  void fetch_images(Task& task, Range tiles) const {
    const int64_t turns = divide_up(task.columns.size(), kChunk) * chunks_ * task.fetches.turns();
    const Place last = task.block.last();
    const Place next = place_of(dst_, std::min(tiles.end + tiles.size(), tiles_.length) - 1);
    Place before = place_of(dst_, tiles.begin);
    before.y -= before.x == 0 ? kTile : 0;
    task.fetches.streams[1] = {task.dst.memory_between(before, last, kTile, task.columns), turns};
    task.fetches.streams[2] = {
        task.parts.back().src.memory_between(last, next, kPoints, {0, depth_}), turns};
  }

  // The depth goes through all parts for each chunk of channels.
  const Part& part_of(const Task& task, int64_t chunk) const {
    return task.parts[chunk % parts_.size()];
  }
  Range rows_of(int64_t chunk) const { return chunk_from(chunk / parts_.size() * kChunk, depth_); }

  void transform_patches(Task& task) const {
    const Room& room = task.room;
    task.block.for_each_run([&](std::span<const Tile> run) {
      Peaks peaks[TileBlock::kLongestRun];
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const Part& part = part_of(task, chunk);
        const Range channels = rows_of(chunk);
        Patches patches(part.src, run, kPoints, channels);
        for (size_t i = 0; i < run.size(); ++i) {
          float* to = room.patches + chunk * kPositions * room.stride + run[i].slot * kChunk;
          if (part.filters.taps().is_whole()) {
            spread_patch(patches[i], channels.size(), {to, room.stride}, peaks[i]);
          } else {
            Peaks own{peaks[i].whole};  // Its central pixels are not in every window.
            spread_patch(patches[i], channels.size(), {to, room.stride}, own);
            peaks[i].whole = own.whole;
          }
        }
      }
      for (size_t i = 0; i < run.size(); ++i) {
        task.is_uneven[run[i].slot] = !is_even(task.parts, depth_, run[i], peaks[i]);
      }
    });
  }

  // The filters that follow these in the task.
  Upcoming filters_after(const Task& task, int64_t chunk, Range columns) const {
    if (++chunk == chunks_) {
      if (columns.end == task.columns.end) return {};
      chunk = 0;
      columns = chunk_from(columns.end, task.columns.end);
    }
    return part_of(task, chunk).filters.memory_of(rows_of(chunk), columns);
  }

  void multiply(Task& task, int64_t chunk, Range columns) const {
    Room& room = task.room;
    const Range rows = rows_of(chunk);
    const Filters& weights = part_of(task, chunk).filters;
    float* patches = room.patches + chunk * kPositions * room.stride;
    float* sums = task.sums_for(columns);
    const Upcoming next = filters_after(task, chunk, columns);
    if (task.has_few_tiles()) {
      for (Range left = columns; left.size() > 0;) {
        const Range strip = weights.first_strip(left);
        const FilterRows filters = weights.read(rows, strip, room.filter_copy);
        task.filters_repeat |= repeats(filters, rows.size(), strip.size());
        left.begin = strip.end;
        multiply_few_tiles(task.block, {patches, room.stride}, filters, rows.size(), strip.size(),
                           {sums + strip.begin - columns.begin, room.stride}, chunk > 0,
                           left.size() > 0 ? weights.memory_of(rows, left) : next);
      }
      return;
    }
    const int64_t piece = (task.group * columns_.length + columns.begin) * chunks_ + chunk;
    if (std::exchange(room.held_piece, piece) != piece) {
      const FilterRows filters = weights.read(rows, columns, room.filter_copy);
      evaluate_filters(filters, rows.size(), columns.size(), {room.filters, room.filter_stride});
      room.held_piece_repeats = repeats(filters, rows.size(), columns.size());
    }
    task.filters_repeat |= room.held_piece_repeats;
    task.fetches.streams[0] = {next, task.fetches.turns()};
    // The patches are wanted two positions ahead, and after the last chunk from the start again.
    const auto patches_after = [&](int position) {
      const bool wraps = position + 1 == kPositions && chunk + 1 == chunks_;
      return wraps ? room.patches : patches + (position + 1) * room.stride;
    };
    for (int position = 0; position < kPositions; ++position) {
      const bool is_needed = weights.taps().need(position);
      if (!is_needed && chunk > 0) continue;
      const Range slots = task.block.slots(position / kPoints, position % kPoints);
      const int64_t offset = position * room.stride + slots.begin * kChunk;
      contract({.rows = slots.size(),
                .columns = columns.size(),
                .depth = is_needed ? rows.size() : 0,
                .a = {patches + offset, kChunk, 1},
                .b = {{room.filters + position * room.filter_stride, kChunk, 1}},
                .c = sums + offset,
                .c_row_stride = kChunk,
                .accumulate = chunk > 0,
                .upcoming = task.fetches.next(
                    position, contiguous(patches_after(position), 2 * room.stride))});
    }
  }

  void finish(const Task& task, Range columns, std::span<const Tile> run) const {
    constexpr int64_t kRow = TileBlock::kLongestRun * kTile * kChunk;
    alignas(64) float buffer[kTile * kRow];
    const bool ends_in_dst = !epilogue_.has_stages() && task.dst.holds_vectors(columns) &&
                             run.back().rows == kTile && run.back().columns == kTile;
    const Square results = ends_in_dst ? task.dst.square(run[0], columns.begin)
                                       : Square{buffer, kRow, whole_vectors(columns.size())};
    Finish finish{nullptr, rectifies_};
    if (bias_offset_) {
      const int64_t first = *bias_offset_ + task.group * columns_.length + columns.begin;
      finish.bias = static_cast<const float*>(task.buffers[3]) + first;
    }
    bool is_redone[TileBlock::kLongestRun] = {};
    for (size_t i = 0; i < run.size(); ++i) {
      const Tile& tile = run[i];
      is_redone[i] = task.filters_repeat || task.is_uneven[tile.slot] ||
                     !interpolate_tile(
                         {task.sums_for(columns) + tile.slot * kChunk, task.room.stride},
                         columns.size(), tile.rows, tile.columns, finish, results.from(i * kTile));
    }
    if (std::ranges::count(is_redone, true)) {
      redo_tiles(task.parts, depth_, columns, run, is_redone, finish, results,
                 task.room.filter_copy);
    }
    if (!ends_in_dst) write(task, columns, run, results);
  }

  void write(const Task& task, Range columns, std::span<const Tile> run,
             const Square& results) const {
    void* const* buffers = task.buffers + 3 + bias_offset_.has_value();
    const int64_t width = run.back().x + run.back().columns - run[0].x;
    for (int y = 0; y < run[0].rows; ++y) {
      const Place first{run[0].image, run[0].y + y, run[0].x};
      View operands[Epilogue::kMaxOperands];
      for (size_t i = 0; i < operands_.size(); ++i) {
        operands[i] = operands_[i].bound(buffers[i], task.group).view(first, columns.begin);
      }
      epilogue_.apply({results.at(y, 0), results.pixel_stride, 1},
                      task.dst.view(first, columns.begin), operands, width, columns.size());
    }
  }

  std::vector<Part> parts_;
  Frame dst_;
  std::vector<Frame> operands_;
  Epilogue epilogue_;
  GridAxis tiles_, columns_;
  int64_t groups_, depth_, chunks_;
  std::optional<int64_t> bias_offset_;
  bool rectifies_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(Winograd);

}  // namespace
}  // namespace primlib::winograd
