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

// A strip of rows is multiplied and transformed back together.
Range strip_from(int64_t first, int64_t end) { return {first, std::min(first + kStrip, end)}; }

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
    const int64_t chunks = divide_up(rows_.length, kChunk);
    const Scratch<uint64_t> uneven(groups_ * chunks);
    const Scratch<float> partial(blocks_ > 1 ? slices_ * slice_size() : 0);
    const auto group_of = [&](int64_t group) {
      return Group{src_.bound(buffers[0], group),
                   diff_dst_.bound(buffers[1], group),
                   filters_.bound(buffers[2], group),
                   uneven.data() + group * chunks,
                   partial.data(),
                   group};
    };
    const double border = 20.0 * images_ * (src_.height + src_.width);
    parallel_for(groups_ * chunks, border, [&](int64_t begin, int64_t end) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const Group group = group_of(unit / chunks);
        const Range rows = chunk_from(unit % chunks * kChunk, rows_.length);
        uneven[unit] = uneven_channels(group.src, group.diff_dst, images_, rows);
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

    const int64_t strips = rows_.units, units = columns_.units * strips;
    parallel_for(
        groups_ * units, slices_ * kStrip * kFilterRow / 8.0, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            add_slices(group_of(task / units), strip_from(task % strips * kStrip, rows_.length),
                       chunk_from(task % units / strips * kChunk, columns_.length));
          }
        });
  }

 private:
  struct Group {
    Frame src, diff_dst;
    Filters filters;
    const uint64_t* uneven;  // A bit for each row.
    float* partial;  // As [slice][group][chunk of columns][row][tap][kChunk]; none for one block.
    int64_t index;
  };

  // A thread's scratch. Each position has a matrix of one row a tile, or for `sums` a channel.
  // The patches lie strip by strip, in the order of their use.
  struct Room {
    int64_t stride, patch_stride, strip_size;
    Scratch<float> memory;
    float *filters, *sums, *gradients, *patches;

    Room(int64_t tiles, int64_t rows)
        : stride(matrix_stride(tiles)),
          patch_stride((tiles | 1) * kStrip),
          strip_size(kPositions * patch_stride),
          memory(kStrip * kFilterRow + kPositions * (matrix_stride(kStrip) + stride) +
                 divide_up(rows, kStrip) * strip_size),
          filters(memory.data()),
          sums(filters + kStrip * kFilterRow),
          gradients(sums + kPositions * matrix_stride(kStrip)),
          patches(gradients + kPositions * stride) {}

    // `row` counts from the task's first.
    float* strip_at(int64_t row) const { return patches + row / kStrip * strip_size; }
  };

  int64_t slice_size() const { return groups_ * columns_.units * rows_.length * kFilterRow; }

  float* partial_sums(const Group& group, int64_t slice, Range rows, Range columns) const {
    if (!group.partial) return nullptr;
    const int64_t unit = group.index * columns_.units + columns.begin / kChunk;
    return group.partial + slice * slice_size() + (unit * rows_.length + rows.begin) * kFilterRow;
  }

  void sum_slice(const Group& group, int64_t slice, Range rows, Range all_columns,
                 const Room& room) const {
    const Range blocks = split_evenly(blocks_, slices_, slice);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const Range tiles = split_evenly(tiles_, blocks_, index);
      const TileBlock block(diff_dst_, tiles);
      transform_patches(group.src, block, rows, room);
      // The strip's results and, if there is a next block, its src and diff_dst.
      Fetches fetches{tiles.end < tiles_ ? 3 : 1, rows.size()};
      const Place next = place_of(diff_dst_, std::min(tiles.end + tiles.size(), tiles_) - 1);
      const int64_t turns =
          divide_up(rows.size(), kStrip) * divide_up(all_columns.size(), kChunk) * fetches.turns();
      fetches.streams[1] = {group.src.memory_between(block.last(), next, kPoints, rows), turns};
      fetches.streams[2] = {group.diff_dst.memory_between(block.last(), next, kTile, all_columns),
                            turns};
      const bool is_last = slices_ == 1 && index + 1 == blocks.end;
      for (int64_t column = all_columns.begin; column < all_columns.end; column += kChunk) {
        const Range columns = chunk_from(column, all_columns.end);
        transform_gradients(group.diff_dst, block, columns, room);
        for (int64_t row = rows.begin; row < rows.end; row += kStrip) {
          const Range strip = strip_from(row, rows.end);
          float* partial = partial_sums(group, slice, strip, columns);
          const float* earlier = index > blocks.begin ? partial : nullptr;
          fetches.streams[0] = {is_last ? group.filters.memory_of(strip, columns)
                                        : contiguous(partial, strip.size() * kFilterRow),
                                fetches.turns()};
          const float* next_strip =
              room.strip_at(strip.end < rows.end ? strip.end - rows.begin : 0);
          multiply(block, room.strip_at(row - rows.begin), next_strip, strip.size(), columns.size(),
                   room, fetches);
          const auto interpolate = [&](const FilterRows& to) {
            return interpolate_filters({room.sums, matrix_stride(kStrip)}, strip.size(),
                                       columns.size(), earlier, to);
          };
          is_last ? finish(group, strip, columns, room.filters, interpolate)
                  : void(interpolate(filter_copy(partial)));
        }
      }
    }
  }

  static void transform_patches(const Frame& src, const TileBlock& block, Range rows,
                                const Room& room) {
    block.for_each_run([&](std::span<const Tile> run) {
      Peaks unused;
      for (int64_t first = rows.begin; first < rows.end; first += kChunk) {
        const Range channels = chunk_from(first, rows.end);
        Patches patches(src, run, kPoints, channels);
        for (size_t i = 0; i < run.size(); ++i) {
          float* to = room.strip_at(first - rows.begin) + run[i].slot * kStrip;
          spread_patch(patches[i], channels.size(), {to, room.patch_stride, room.strip_size},
                       unused);
        }
      }
    });
  }

  static void transform_gradients(const Frame& diff_dst, const TileBlock& block, Range columns,
                                  const Room& room) {
    block.for_each_run([&](std::span<const Tile> run) {
      Patches tiles(diff_dst, run, kTile, columns);
      for (size_t i = 0; i < run.size(); ++i) {
        evaluate_tile(tiles[i], columns.size(),
                      {room.gradients + run[i].slot * kChunk, room.stride});
      }
    });
  }

  void multiply(const TileBlock& block, float* patches, const float* next_patches, int64_t rows,
                int64_t columns, const Room& room, Fetches& fetches) const {
    for (int position = 0; position < kPositions; ++position) {
      const Range slots = block.slots(position / kPoints, position % kPoints);
      contract({.rows = rows,
                .columns = columns,
                .depth = filters_.taps().need(position) ? slots.size() : 0,
                .a = {patches + position * room.patch_stride + slots.begin * kStrip, 1, kStrip},
                .b = {{room.gradients + position * room.stride + slots.begin * kChunk, kChunk, 1}},
                .c = room.sums + position * matrix_stride(kStrip),
                .c_row_stride = kChunk,
                .upcoming = fetches.next(
                    position, contiguous(next_patches + (position - 1) * room.patch_stride,
                                         2 * room.patch_stride))});
    }
  }

  void add_slices(const Group& group, Range rows, Range columns) const {
    // Slices whose sum is added to the total as one, so that it does not drift.
    constexpr int64_t kRun = 32;
    float* first = partial_sums(group, 0, rows, columns);
    const auto sum_at = [&, stride = slice_size()](const float* values) {
      Vec total = {};
      for (int64_t slice = 0; slice < slices_;) {
        Vec sum = {};
        for (const int64_t end = std::min(slice + kRun, slices_); slice < end; ++slice) {
          sum += load(values + slice * stride);
        }
        total += sum;
      }
      return total;
    };
    finish(group, rows, columns, first, [&](const FilterRows& to) {
      uint64_t not_finite = 0;
      for (int64_t row = 0; row < rows.size(); ++row) {
        Vec total = {};
        for (int tap = 0; tap < kTaps * kTaps; ++tap) {
          for (int64_t c = 0; c < columns.size(); c += kLanes) {
            const Vec sum = sum_at(first + row * kFilterRow + tap * kChunk + c);
            store(to.first.at(tap / kTaps, tap % kTaps) + row * to.stride + c, sum);
            total += first_lanes(columns.size() - c) ? sum : Vec{};
          }
        }
        not_finite |= uint64_t{!is_finite(total)} << row;
      }
      return not_finite;
    });
  }

  // `fill(to)` gives a strip its sums, and returns a bit for each row that is not finite.
  template <class Fill>
  void finish(const Group& group, Range rows, Range columns, float* copy, Fill fill) const {
    FilterRows to = filter_copy(copy);
    if (filters_.taps().is_whole()) to = group.filters.in_place(rows, columns).value_or(to);
    const uint64_t uneven = group.uneven[rows.begin / kChunk] >> rows.begin % kChunk;
    if (const uint64_t redone = (fill(to) | uneven) & ((uint64_t{1} << rows.size()) - 1)) {
      redo_filters(group.src, group.diff_dst, images_, rows.begin, redone, columns, to);
    }
    if (to.first.data == copy) group.filters.write(rows, columns, copy);
  }

  Frame src_, diff_dst_;
  Filters filters_;
  GridAxis rows_, columns_;
  int64_t groups_, images_, tiles_, blocks_, slices_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(WinogradGradient);

}  // namespace
}  // namespace primlib::winograd
