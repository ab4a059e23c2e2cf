// A 3 x 3 convolution by Winograd's F(4x4, 3x3). Its buffers are src, the weights, dst, any bias
// and then the epilogue's operands.
//
// A task takes a block of tiles and a range of dst's channels, all within its own caches. It
// transforms the tiles' patches; then, for kChunk columns at a time, it multiplies them by the
// transformed filters at each of the 36 positions, and transforms the sums back. The filters are
// transformed at every run: once for all tasks or, where that would not stay in cache, by each task
// just before it needs them.
#include <optional>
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

class Winograd : public Kernel {
 public:
  explicit Winograd(const Plan& plan)
      : src_(plan["src"]),
        dst_(plan["dst"]),
        operands_(plan["operands"].items().begin(), plan["operands"].items().end()),
        filters_(plan["filters"]),
        epilogue_(plan["epilogue"]),
        tiles_(plan["tiles"]),
        columns_(plan["columns"]),
        groups_(plan["groups"].integer()),
        depth_(plan["depth"].integer()),
        chunks_(divide_up(depth_, kChunk)),
        bias_offset_(plan["bias_offset"].is_none() ? std::nullopt
                                                   : std::optional(plan["bias_offset"].integer())),
        rectifies_(plan["rectifies"].flag()),
        shares_filters_(plan["shares_filters"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const int64_t pieces = shares_filters_ ? groups_ * columns_.units * chunks_ : 0;
    const Scratch<float> shared(pieces * piece_size());
    share_filters(buffers[1], pieces, shared.data());

    const Grid grid = choose_grid(groups_, tiles_, columns_, threads_for(nanoseconds_));
    const int64_t tasks = groups_ * grid.column_parts * grid.row_parts;
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      const Room room(*this, tiles_.longest_part(grid.row_parts));
      for (int64_t index = begin; index < end; ++index) {
        const int64_t part = index / grid.row_parts, group = part / grid.column_parts;
        const Range tiles = tiles_.part(grid.row_parts, index % grid.row_parts);
        Task task{buffers,
                  group,
                  src_.bound(buffers[0], group),
                  dst_.bound(buffers[2], group),
                  filters_.bound(buffers[1], group),
                  columns_.part(grid.column_parts, part % grid.column_parts),
                  {dst_, tiles},
                  shared.data(),
                  room};
        if (shares_filters_) fetch_images(task, tiles);
        transform_patches(task);
        for (int64_t first = task.columns.begin; first < task.columns.end; first += kChunk) {
          const Range columns = chunk_from(first, task.columns.end);
          for (int64_t chunk = 0; chunk < chunks_; ++chunk) multiply(task, chunk, columns);
          task.block.for_each_run([&](std::span<const Tile> run) { finish(task, columns, run); });
        }
      }
    });
  }

 private:
  // A thread's scratch. Each position has a matrix of one row a tile.
  struct Room {
    int64_t stride;
    Scratch<float> memory;
    float *sums, *patches, *filters, *filter_copy;

    Room(const Winograd& kernel, int64_t tiles)
        : stride(matrix_stride(std::max<int64_t>(tiles, kFewTiles))),
          memory((1 + kernel.chunks_) * kPositions * stride + kernel.piece_size() +
                 kChunk * kFilterRow),
          sums(memory.data()),
          patches(sums + kPositions * stride),
          filters(patches + kernel.chunks_ * kPositions * stride),
          filter_copy(filters + kernel.piece_size()) {}
  };

  struct Task {
    void* const* buffers;
    int64_t group;
    Frame src, dst;
    Filters filters;
    Range columns;
    TileBlock block;
    float* shared_filters;
    const Room& room;
    Instalments images[2] = {};  // To fetch during alternate products.
    bool is_uneven[TileBlock::kMostTiles] = {};
  };

  int64_t filter_stride() const { return matrix_stride(std::min(depth_, kChunk)); }
  int64_t piece_size() const { return kPositions * filter_stride(); }

  void share_filters(void* weights, int64_t pieces, float* shared) const {
    constexpr double kPieceNanoseconds = 100.0 * kChunk * kChunk / kLanes / 3;
    parallel_for(pieces, kPieceNanoseconds, [&](int64_t begin, int64_t end) {
      const Scratch<float> copy(kChunk * kFilterRow);
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t unit = piece / chunks_;
        const Range rows = chunk_from(piece % chunks_ * kChunk, depth_);
        const Range columns = chunk_from(unit % columns_.units * kChunk, columns_.length);
        const FilterRows taps =
            filters_.bound(weights, unit / columns_.units).read(rows, columns, copy.data());
        evaluate_filters(taps, rows.size(), columns.size(),
                         {shared + piece * piece_size(), filter_stride()});
      }
    });
  }

  // The products leave the memory idle, so they fetch this block's dst and the next one's src.
  void fetch_images(Task& task, Range tiles) const {
    const int64_t turns = divide_up(task.columns.size(), kChunk) * chunks_ * kPositions / 2;
    const Place last = task.block.last();
    const Place next = place_of(dst_, std::min(tiles.end + tiles.size(), tiles_.length) - 1);
    Place before = place_of(dst_, tiles.begin);
    before.y -= before.x == 0 ? kTile : 0;
    task.images[0] = {task.dst.memory_between(before, last, kTile, task.columns), turns};
    task.images[1] = {task.src.memory_between(last, next, kPoints, {0, depth_}), turns};
  }

  void transform_patches(Task& task) const {
    const Room& room = task.room;
    task.block.for_each_run([&](std::span<const Tile> run) {
      Peaks peaks[TileBlock::kLongestRun];
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const Range channels = chunk_from(chunk * kChunk, depth_);
        Patches patches(task.src, run, kPoints, channels);
        for (size_t i = 0; i < run.size(); ++i) {
          float* to = room.patches + chunk * kPositions * room.stride + run[i].slot * kChunk;
          spread_patch(patches[i], channels.size(), {to, room.stride}, peaks[i]);
        }
      }
      for (size_t i = 0; i < run.size(); ++i) {
        task.is_uneven[run[i].slot] = !is_even(task.src, depth_, run[i], peaks[i]);
      }
    });
  }

  // The filters that follow these in the task.
  Upcoming filters_after(const Task& task, Range rows, Range columns) const {
    if (rows.end < depth_) return task.filters.memory_of(chunk_from(rows.end, depth_), columns);
    if (columns.end == task.columns.end) return {};
    return task.filters.memory_of(chunk_from(0, depth_), chunk_from(columns.end, task.columns.end));
  }

  void multiply(Task& task, int64_t chunk, Range columns) const {
    const Room& room = task.room;
    const Range rows = chunk_from(chunk * kChunk, depth_);
    float* patches = room.patches + chunk * kPositions * room.stride;
    float* filters = room.filters;
    Instalments next_filters;
    if (shares_filters_) {
      const int64_t unit = task.group * columns_.units + columns.begin / kChunk;
      filters = task.shared_filters + (unit * chunks_ + chunk) * piece_size();
    } else {
      const FilterRows taps = task.filters.read(rows, columns, room.filter_copy);
      const Upcoming next = filters_after(task, rows, columns);
      if (kHasFewTiles && task.block.size() <= kFewTiles) {
        return multiply_few_tiles({patches, room.stride}, taps, rows.size(), columns.size(),
                                  {room.sums, room.stride}, chunk > 0, next);
      }
      evaluate_filters(taps, rows.size(), columns.size(), {filters, filter_stride()});
      next_filters = {next, kPositions};
    }
    for (int position = 0; position < kPositions; ++position) {
      const Range slots = task.block.slots(position / kPoints, position % kPoints);
      const int64_t offset = position * room.stride + slots.begin * kChunk;
      contract({slots.size(),
                columns.size(),
                rows.size(),
                {patches + offset, kChunk, 1},
                {{filters + position * filter_stride(), kChunk, 1}},
                room.sums + offset,
                kChunk,
                chunk > 0,
                (shares_filters_ ? task.images[position % 2] : next_filters).next()});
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
      is_redone[i] =
          task.is_uneven[tile.slot] ||
          !interpolate_tile({task.room.sums + tile.slot * kChunk, task.room.stride}, columns.size(),
                            tile.rows, tile.columns, finish, results.from(i * kTile));
    }
    if (std::ranges::count(is_redone, true)) {
      redo_tiles(task.src, task.filters, depth_, columns, run, is_redone, finish, results,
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

  Frame src_, dst_;
  std::vector<Frame> operands_;
  Filters filters_;
  Epilogue epilogue_;
  GridAxis tiles_, columns_;
  int64_t groups_, depth_, chunks_;
  std::optional<int64_t> bias_offset_;
  bool rectifies_, shares_filters_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(Winograd);

}  // namespace
}  // namespace primlib::winograd
