// The gradient of 3 x 3 weights by Winograd's F(3x3, 4x4). Its buffers are src, diff_dst and
// diff_weights.
//
// At each of the 36 positions, the transformed patches of a block of tiles, transposed, multiply
// its transformed gradients. The products are transformed back while in cache, and added up over
// the blocks of a slice. The plan fixes blocks and slices, so the order of the sums is the same on
// any number of threads; those share out the slices, and within one the rows and the columns.
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "base/scratch.h"
#include "tiles/contraction.h"
#include "tiles/grid.h"
#include "tiles/winograd_guard.h"

namespace primlib::winograd {
namespace {

// Rows that are multiplied and transformed back together: a whole number of tiles of the
// contraction, but for the last strip of a chunk.
constexpr int64_t kStrip = 3 * kTileRows;

class WinogradGradient : public Kernel {
 public:
  explicit WinogradGradient(const Plan& plan)
      : src_(plan["src"]),
        diff_dst_(plan["diff_dst"]),
        filters_(plan["filters"]),
        rows_(plan["rows"]),
        columns_(plan["columns"]),
        groups_(plan["groups"].integer()),
        images_(plan["images"].integer()),
        tiles_(plan["tiles"].integer()),
        blocks_(plan["blocks"].integer()),
        slices_(plan["slices"].integer()),
        nanoseconds_(plan["nanoseconds"].real()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const Scratch<bool> is_uneven(groups_ * rows_.length);
    const Scratch<float> partial(blocks_ > 1 ? slices_ * slice_size() : 0);
    const auto group_of = [&](int64_t group) {
      return Group{src_.bound(buffers[0], group), diff_dst_.bound(buffers[1], group),
                   filters_.bound(buffers[2], group), is_uneven.data() + group * rows_.length,
                   partial.data() + group * columns_.units * rows_.length * kFilterRow};
    };
    const double border = 20.0 * images_ * (src_.height + src_.width);
    parallel_for(groups_ * rows_.units, border, [&](int64_t begin, int64_t end) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const Group group = group_of(unit / rows_.units);
        const Range rows = chunk_from(unit % rows_.units * kChunk, rows_.length);
        find_uneven_channels(group.src, group.diff_dst, images_, rows,
                             group.is_uneven + rows.begin);
      }
    });

    const Grid grid = choose_grid(groups_ * slices_, rows_, columns_, threads_for(nanoseconds_));
    const int64_t parts = grid.row_parts * grid.column_parts, tasks = groups_ * slices_ * parts;
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      const Room room(divide_up(tiles_, blocks_), rows_.longest_part(grid.row_parts));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t item = task / parts, part = task % parts;
        sum_slice(group_of(item / slices_), item % slices_,
                  rows_.part(grid.row_parts, part / grid.column_parts),
                  columns_.part(grid.column_parts, part % grid.column_parts), room);
      }
    });
    if (slices_ == 1) return;

    const int64_t strips = divide_up(rows_.length, kStrip), units = columns_.units * strips;
    parallel_for(
        groups_ * units, slices_ * kStrip * kFilterRow / 8.0, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t first = task % strips * kStrip;
            add_slices(group_of(task / units), {first, std::min(first + kStrip, rows_.length)},
                       chunk_from(task % units / strips * kChunk, columns_.length));
          }
        });
  }

 private:
  struct Group {
    Image src, diff_dst;
    Filters filters;
    bool* is_uneven;
    float* partial;  // The first slice's sums, as [chunk of columns][row][tap][kChunk].
  };

  // A thread's scratch. Each position has a matrix of one row a tile, or for `sums` a channel.
  struct Room {
    int64_t stride;
    Scratch<float> memory;
    float *filters, *sums, *gradients, *patches;

    Room(int64_t tiles, int64_t rows)
        : stride(matrix_stride(tiles)),
          memory(kStrip * kFilterRow + kPositions * matrix_stride(kStrip) +
                 (1 + divide_up(rows, kChunk)) * kPositions * stride),
          filters(memory.data()),
          sums(filters + kStrip * kFilterRow),
          gradients(sums + kPositions * matrix_stride(kStrip)),
          patches(gradients + kPositions * stride) {}
  };

  int64_t slice_size() const { return groups_ * columns_.units * rows_.length * kFilterRow; }

  float* partial_sums(const Group& group, int64_t slice, Range rows, Range columns) const {
    const int64_t row = columns.begin / kChunk * rows_.length + rows.begin;
    return group.partial + slice * slice_size() + row * kFilterRow;
  }

  void sum_slice(const Group& group, int64_t slice, Range rows, Range all_columns,
                 const Room& room) const {
    const Range blocks = split_evenly(blocks_, slices_, slice);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const TileBlock block(diff_dst_.height, diff_dst_.width,
                            split_evenly(tiles_, blocks_, index));
      transform_patches(group.src, block, rows, room);
      for (int64_t column = all_columns.begin; column < all_columns.end; column += kChunk) {
        const Range columns = chunk_from(column, all_columns.end);
        transform_gradients(group.diff_dst, block, columns, room);
        for (Range strip{0, rows.begin}; strip.end < rows.end;) {
          const int64_t chunk = (strip.end - rows.begin) / kChunk, within = strip.end % kChunk;
          strip = {strip.end, std::min(strip.end + std::min(kStrip, kChunk - within), rows.end)};
          float* patches = room.patches + chunk * kPositions * room.stride + within;
          float* filters = blocks_ > 1 ? partial_sums(group, slice, strip, columns) : room.filters;
          multiply(block, patches, length(strip), length(columns), room,
                   blocks_ > 1 ? Upcoming{filters, 1, length(strip) * kFilterRow * 4, 0}
                               : group.filters.memory_of(strip, columns));
          interpolate_filters({room.sums, matrix_stride(kStrip)}, length(strip), length(columns),
                              index > blocks.begin, filters);
          if (slices_ == 1 && index + 1 == blocks.end) finish(group, strip, columns, filters);
        }
      }
    }
  }

  static void transform_patches(const Image& src, const TileBlock& block, Range rows,
                                const Room& room) {
    block.for_each_run([&](std::span<const Tile> run) {
      Peaks unused;
      float* to = room.patches;
      for (int64_t first = rows.begin; first < rows.end; first += kChunk) {
        const Range channels = chunk_from(first, rows.end);
        Patches patches(src, run, kPoints, channels);
        for (size_t i = 0; i < run.size(); ++i) {
          spread_patch(patches[i], length(channels), {to + run[i].slot * kChunk, room.stride},
                       unused);
        }
        to += kPositions * room.stride;
      }
    });
  }

  static void transform_gradients(const Image& diff_dst, const TileBlock& block, Range columns,
                                  const Room& room) {
    block.for_each_run([&](std::span<const Tile> run) {
      Patches tiles(diff_dst, run, kTile, columns);
      for (size_t i = 0; i < run.size(); ++i) {
        evaluate_tile(tiles[i], length(columns),
                      {room.gradients + run[i].slot * kChunk, room.stride});
      }
    });
  }

  static void multiply(const TileBlock& block, float* patches, int64_t rows, int64_t columns,
                       const Room& room, const Upcoming& upcoming) {
    for (int position = 0; position < kPositions; ++position) {
      const Range slots = block.slots(position / kPoints, position % kPoints);
      const int64_t offset = position * room.stride + slots.begin * kChunk;
      contract({rows,
                columns,
                length(slots),
                {patches + offset, 1, kChunk},
                {{room.gradients + offset, kChunk, 1}},
                room.sums + position * matrix_stride(kStrip),
                kChunk,
                false,
                part_of(upcoming, position, kPositions)});
    }
  }

  void add_slices(const Group& group, Range rows, Range columns) const {
    // Slices that are added in f32 before they join the first.
    constexpr int64_t kRun = 32;
    float* sums = partial_sums(group, 0, rows, columns);
    for (int64_t first = 1; first < slices_; first += kRun) {
      for (int64_t tap = 0; tap < length(rows) * kFilterRow; tap += kChunk) {
        for (int64_t i = tap; i < tap + length(columns); i += kLanes) {
          Vec sum = {};
          for (int64_t slice = first; slice < std::min(first + kRun, slices_); ++slice) {
            sum += load(sums + slice * slice_size() + i);
          }
          store(sums + i, load(sums + i) + sum);
        }
      }
    }
    finish(group, rows, columns, sums);
  }

  void finish(const Group& group, Range rows, Range columns, float* sums) const {
    int redone[kStrip];
    size_t count = 0;
    for (int row = 0; row < length(rows); ++row) {
      Vec total = {};
      for (int64_t c = 0; c < length(columns); c += kLanes) {
        Vec sum = {};
        for (int64_t tap = 0; tap < kFilterRow; tap += kChunk)
          sum += load(sums + row * kFilterRow + tap + c);
        total += first_lanes(length(columns) - c) ? sum : Vec{};
      }
      if (group.is_uneven[rows.begin + row] || !is_finite(total)) redone[count++] = row;
    }
    if (count) {
      redo_filters(group.src, group.diff_dst, images_, rows.begin, {redone, count}, columns, sums);
    }
    group.filters.write(rows, columns, sums);
  }

  Image src_, diff_dst_;
  Filters filters_;
  GridAxis rows_, columns_;
  int64_t groups_, images_, tiles_, blocks_, slices_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(WinogradGradient);

}  // namespace
}  // namespace primlib::winograd
