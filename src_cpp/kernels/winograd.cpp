// A 3 x 3 convolution by Winograd's F(4x4, 3x3). Its buffers are src, the weights, dst and then the
// epilogue's operands.
//
// A task takes a block of tiles and a range of dst's channels, all within its own caches. It
// transforms the tiles' patches; then, for kChunk columns at a time, it multiplies them by the
// transformed filters at each of the 36 positions, and transforms the sums back. The filters are
// transformed at every run: once for all tasks or, where that would not stay in cache, by each task
// just before it needs them.
#include <cstdlib>
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/scratch.h"
#include "tiles/contraction.h"
#include "tiles/epilogue.h"
#include "tiles/grid.h"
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
        shares_filters_(plan["shares_filters"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const int64_t pieces = shares_filters_ ? groups_ * columns_.units * chunks_ : 0;
    const Scratch<float> shared(pieces * kPositions * filter_stride());
    share_filters(buffers[1], pieces, shared.data());

    const Grid grid = choose_grid(groups_, tiles_, columns_, threads_for(nanoseconds_));
    const int64_t tasks = groups_ * grid.column_parts * grid.row_parts;
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      const Room room(*this, tiles_.longest_part(grid.row_parts));
      for (int64_t index = begin; index < end; ++index) {
        const int64_t part = index / grid.row_parts, group = part / grid.column_parts;
        Task task{buffers,
                  group,
                  src_.bound(buffers[0], group),
                  filters_.bound(buffers[1], group),
                  columns_.part(grid.column_parts, part % grid.column_parts),
                  {dst_.height, dst_.width, tiles_.part(grid.row_parts, index % grid.row_parts)},
                  shared.data(),
                  room};
        transform_patches(task);
        for (int64_t first = task.columns.begin; first < task.columns.end; first += kChunk) {
          const Range columns = chunk_from(first, task.columns.end);
          multiply(task, columns);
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
    float *sums, *patches, *filter_row, *filter_copy;

    Room(const Winograd& kernel, int64_t tiles)
        : stride(matrix_stride(tiles)),
          memory((1 + kernel.chunks_) * kPositions * stride + kPoints * kernel.filter_stride() +
                 kChunk * kFilterRow),
          sums(memory.data()),
          patches(sums + kPositions * stride),
          filter_row(patches + kernel.chunks_ * kPositions * stride),
          filter_copy(filter_row + kPoints * kernel.filter_stride()) {}
  };

  struct Task {
    void* const* buffers;
    int64_t group;
    Image src;
    Filters filters;
    Range columns;
    TileBlock block;
    float* shared_filters;
    const Room& room;
    bool is_uneven[TileBlock::kMostTiles] = {};
  };

  int64_t filter_stride() const { return matrix_stride(std::min(depth_, kChunk)); }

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
        for (int y = 0; y < kPoints; ++y) {
          float* to = shared + (piece * kPositions + y * kPoints) * filter_stride();
          evaluate_filters(y, taps.first, taps.stride, length(rows), length(columns),
                           {to, filter_stride()});
        }
      }
    });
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
          spread_patch(patches[i], length(channels), {to, room.stride}, peaks[i]);
        }
      }
      for (size_t i = 0; i < run.size(); ++i) {
        task.is_uneven[run[i].slot] = !is_even(task.src, depth_, run[i], peaks[i]);
      }
    });
  }

  void multiply(const Task& task, Range columns) const {
    const Room& room = task.room;
    const int64_t first_piece = (task.group * columns_.units + columns.begin / kChunk) * chunks_;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const Range rows = chunk_from(chunk * kChunk, depth_);
      FilterRows taps{};
      Upcoming next{};
      if (!shares_filters_) {
        taps = task.filters.read(rows, columns, room.filter_copy);
        if (rows.end < depth_) {
          next = task.filters.memory_of(chunk_from(rows.end, depth_), columns);
        } else if (columns.end < task.columns.end) {
          next = task.filters.memory_of(chunk_from(0, depth_),
                                        chunk_from(columns.end, task.columns.end));
        }
      }
      for (int y = 0; y < kPoints; ++y) {
        Spectrum filters{room.filter_row, filter_stride()};
        if (shares_filters_) {
          const int64_t position = (first_piece + chunk) * kPositions + y * kPoints;
          filters.data = task.shared_filters + position * filter_stride();
        } else {
          evaluate_filters(y, taps.first, taps.stride, length(rows), length(columns), filters);
        }
        for (int x = 0; x < kPoints; ++x) {
          const Range slots = task.block.slots(y, x);
          const int64_t offset = (y * kPoints + x) * room.stride + slots.begin * kChunk;
          float* b = filters.data + x * filter_stride();
          contract({length(slots),
                    length(columns),
                    length(rows),
                    {room.patches + chunk * kPositions * room.stride + offset, kChunk, 1},
                    {{b, kChunk, 1}},
                    room.sums + offset,
                    kChunk,
                    chunk > 0,
                    shares_filters_ ? Upcoming{b + filter_stride(), 1, filter_stride() * 4, 0}
                                    : part_of(next, y * kPoints + x, kPositions)});
        }
      }
    }
  }

  void finish(const Task& task, Range columns, std::span<const Tile> run) const {
    constexpr int64_t kRow = TileBlock::kLongestRun * kTile * kChunk;
    alignas(64) float results[kTile * kRow];
    const int64_t pitch = whole_vectors(length(columns));
    bool is_redone[TileBlock::kLongestRun] = {};
    for (size_t i = 0; i < run.size(); ++i) {
      const Tile& tile = run[i];
      is_redone[i] = task.is_uneven[tile.slot] ||
                     !interpolate_tile({task.room.sums + tile.slot * kChunk, task.room.stride},
                                       length(columns), tile.rows, tile.columns,
                                       {results + i * kTile * pitch, kRow, pitch});
    }
    if (std::ranges::count(is_redone, true)) {
      redo_tiles(task.src, task.filters, depth_, columns, run, is_redone, {results, kRow, pitch},
                 task.room.filter_copy);
    }
    const int64_t width = run.back().x + run.back().columns - run[0].x;
    for (int y = 0; y < run[0].rows; ++y) {
      const auto view = [&](const Image& image, void* buffer) {
        return image.bound(buffer, task.group)
            .view({run[0].image, run[0].y + y, run[0].x}, columns.begin);
      };
      View operands[Epilogue::kMaxOperands];
      for (size_t i = 0; i < operands_.size(); ++i)
        operands[i] = view(operands_[i], task.buffers[3 + i]);
      epilogue_.apply({results + y * kRow, pitch, 1}, view(dst_, task.buffers[2]), operands, width,
                      length(columns));
    }
  }

  Image src_, dst_;
  std::vector<Image> operands_;
  Filters filters_;
  Epilogue epilogue_;
  GridAxis tiles_, columns_;
  int64_t groups_, depth_, chunks_;
  bool shares_filters_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(Winograd);

}  // namespace
}  // namespace primlib::winograd
