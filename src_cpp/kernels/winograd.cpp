// A convolution by Winograd's F(4x4, 3x3), as a sum of parts with at most 3 x 3 taps. Its buffers
// are src, the weights, dst, any bias and then the epilogue's operands.
//
// A task takes a range of tiles and one of dst's channels, and shares nothing with the others. For
// a block of tiles at a time it transforms the patches; then, for a band of columns at a time, it
// multiplies them by the transformed filters at each of the 36 positions, and transforms the sums
// back. Each piece of the filters is transformed just before its first products.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/contraction/grid.h"
#include "tiles/stages/epilogue.h"
#include "tiles/winograd/winograd_few_tiles.h"
#include "tiles/winograd/winograd_guard.h"
#include "tiles/winograd/winograd_products.h"

namespace primlib::winograd {
namespace {

constexpr int64_t kChunkStrips = kChunk / kStrip;

// A thread's scratch. `sums` and `patches` have a row a tile, and the latter kChunk channels a
// chunk. `filters` has one band of one chunk, or all of a task's if they are kept.
struct Room {
  Scratch<float> memory;
  Spectra sums, patches, filters;
  Scratch<bool> repeats;  // For each strip of a task's filters.
  int64_t kept = -1;      // Which group's and columns' filters those are.

  Room(int64_t slots, int64_t chunks, int64_t filter_rows, int64_t filter_strips, int64_t strips)
      : memory(spectra_scratch(kChunkStrips * (chunks + 1) * slots + filter_strips * filter_rows)),
        sums{memory.data(), slots * kSpectrum},
        patches(sums.from(0, kChunk, 1)),
        filters{sums.at(0, (chunks + 1) * kChunk), filter_rows * kSpectrum},
        repeats(strips) {}
};

struct Task {
  void* const* buffers;
  int64_t group;
  std::span<const Part> parts;
  Frame dst;
  Range tiles, columns;
  const Room& room;
  bool has_filters = false;  // From an earlier block.
  Instalments next_dst = {}, next_src = {};

  bool& repeats(Range strip) const { return room.repeats[(strip.begin - columns.begin) / kStrip]; }
};

struct Block : TileBlock {
  using TileBlock::TileBlock;

  Results faint[kMostTiles];  // By slot.
};

// The columns that are summed together.
struct Band {
  Range columns;
  Spectra sums;

  int64_t place_of(Range strip) const { return strip.begin - columns.begin; }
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
        stacked_(plan["stacked"].integer()),
        chunks_(divide_up(depth_, kChunk) * stacks()),
        piece_rows_(std::min(depth_, kChunk) * stacked_),
        block_(plan["block"].integer()),
        band_(plan["band"].integer()),
        keeps_filters_(plan["filters"].text() == "kept"),
        has_few_tiles_(plan["filters"].text() == "in registers"),
        fetches_images_(plan["fetches_images"].flag()),
        rectifies_(plan["rectifies"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {
    if (!plan["bias_offset"].is_none()) bias_offset_ = plan["bias_offset"].integer();
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const Grid grid = choose_grid(groups_, tiles_, columns_, threads_for(nanoseconds_));
    const int64_t tasks = groups_ * grid.column_parts * grid.row_parts;
    const int64_t slots = std::min(tiles_.longest_part(grid.row_parts), block_);
    const int64_t strips = divide_up(columns_.longest_part(grid.column_parts), kStrip);
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      Room room(std::max<int64_t>(slots, kFewTiles), chunks_,
                piece_rows_ * (keeps_filters_ ? chunks_ : 1),
                keeps_filters_ ? strips : kChunkStrips, strips);
      const Scratch<Part> parts(parts_.size());
      for (int64_t index = begin; index < end; ++index) {
        const int64_t part = index / grid.row_parts, group = part / grid.column_parts;
        for (size_t i = 0; i < parts_.size(); ++i) {
          parts[i].src = parts_[i].src.bound(buffers[0], group);
          parts[i].filters = parts_[i].filters.bound(buffers[1], group);
        }
        const Range tiles = tiles_.part(grid.row_parts, index % grid.row_parts);
        Task task{buffers,
                  group,
                  {parts.data(), parts_.size()},
                  dst_.bound(buffers[2], group),
                  tiles,
                  columns_.part(grid.column_parts, part % grid.column_parts),
                  room};
        const int64_t blocks = divide_up(tiles.size(), block_);
        for (int64_t i = 0; i < blocks; ++i) {
          const Range block = split_evenly(tiles.size(), blocks, i);
          task.has_filters = keeps_filters_ && std::exchange(room.kept, part) == part;
          compute(task, {tiles.begin + block.begin, tiles.begin + block.end});
        }
      }
    });
  }

 private:
  // The depth goes through all stacks of parts for each chunk of channels.
  int64_t stacks() const { return parts_.size() / stacked_; }
  Range rows_of(int64_t chunk) const { return part_of(depth_, kChunk, chunk / stacks()); }
  std::span<const Part> parts_of(const Task& task, int64_t chunk) const {
    return task.parts.subspan(chunk % stacks() * stacked_, stacked_);
  }

  void fetch_images(Task& task, Range tiles) const {
    const int64_t turns = divide_up(task.columns.size(), band_) * chunks_;
    // Lines that another thread writes are left to it.
    if (task.columns.size() == columns_.length) {
      task.next_dst = {task.dst.memory_for(dst_, tiles, task.tiles, 0, task.columns), turns};
    }
    const Range next{tiles.end, tiles.end + tiles.size()};
    const Frame& src = task.parts.back().src;
    task.next_src = {src.memory_for(dst_, next, task.tiles, kTaps - 1, {0, depth_}), turns};
  }

  void compute(Task& task, Range tiles) const {
    Block block(dst_, tiles);
    if (fetches_images_) fetch_images(task, tiles);
    block.for_each_run([&](std::span<const Tile> run) { transform_patches(task, block, run); });
    for (Range columns = band_from(task.columns.begin, task.columns.end, band_); columns.size() > 0;
         columns = band_from(columns.end, task.columns.end, band_)) {
      // The last sums take the place of patches that have been used, whose lines are in cache.
      const bool is_last = columns.end == task.columns.end && !has_few_tiles_;
      const Band band{columns, is_last ? task.room.patches.from(0, 0, -1) : task.room.sums};
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        if (has_few_tiles_) {
          multiply_in_registers(task, block, chunk, band);
        } else {
          multiply(task, block, chunk, band);
        }
      }
      block.for_each_run([&](std::span<const Tile> run) { finish(task, block, band, run); });
    }
  }

  void transform_patches(const Task& task, Block& block, std::span<const Tile> run) const {
    Peaks peaks[TileBlock::kLongestRun];
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      spread_run(parts_of(task, chunk), run, rows_of(chunk),
                 task.room.patches.from(0, chunk * kChunk), peaks);
    }
    for (size_t i = 0; i < run.size(); ++i) {
      block.faint[run[i].slot] = faint_results(task.parts, depth_, run[i], peaks[i]);
    }
  }

  // The filters that follow these in the task.
  Upcoming filters_after(const Task& task, int64_t chunk, Range columns) const {
    if (++chunk == chunks_) {
      if (columns.end == task.columns.end) return {};
      chunk = 0;
      columns = band_from(columns.end, task.columns.end, band_);
    }
    return parts_of(task, chunk)[0].filters.memory_of(rows_of(chunk), columns);
  }

  // Calls `function(filters, first row, strip)` for each stacked part and each strip of a band, and
  // notes whether those filters repeat.
  template <class Function>
  void read_filters(const Task& task, int64_t chunk, Range band, Function function) const {
    alignas(64) float copy[kChunk * kFilterRow];
    const Range rows = rows_of(chunk);
    for_each_part(band, kStrip, [&](Range strip) {
      if (chunk == 0) task.repeats(strip) = false;
      for (int64_t i = 0; i < stacked_; ++i) {
        const FilterRows filters = parts_of(task, chunk)[i].filters.read(rows, strip, copy);
        function(filters, i * rows.size(), strip);
        task.repeats(strip) |= repeats(filters, rows.size(), strip.size());
      }
    });
  }

  void multiply(Task& task, const Block& block, int64_t chunk, const Band& band) const {
    const int64_t depth = rows_of(chunk).size();
    Spectra spectra = task.room.filters;
    if (keeps_filters_) {
      spectra = spectra.from(chunk * piece_rows_, band.columns.begin - task.columns.begin);
    }
    Streams streams{Upcoming{}, task.next_dst.next(), task.next_src.next()};
    if (!task.has_filters) {
      read_filters(task, chunk, band.columns,
                   [&](const FilterRows& filters, int64_t row, Range strip) {
                     evaluate_filters(filters, depth, spectra.at(row, band.place_of(strip)));
                   });
      streams[0] = filters_after(task, chunk, band.columns);
    }
    multiply_patches(block,
                     {task.room.patches.from(0, chunk * kChunk), spectra, band.sums,
                      parts_of(task, chunk), depth, band.columns.size(), streams},
                     chunk > 0);
  }

  void multiply_in_registers(const Task& task, const Block& block, int64_t chunk,
                             const Band& band) const {
    Instalments next(filters_after(task, chunk, band.columns),
                     divide_up(band.columns.size(), kStrip));
    read_filters(task, chunk, band.columns, [&](const FilterRows& filters, int64_t, Range strip) {
      multiply_few_tiles(block, task.room.patches.from(0, chunk * kChunk), filters,
                         rows_of(chunk).size(), band.sums.at(0, band.place_of(strip)), chunk > 0,
                         next.next());
    });
  }

  void finish(const Task& task, const Block& block, const Band& band,
              std::span<const Tile> run) const {
    alignas(64) float buffer[kTile * TileBlock::kLongestRun * kTile * kChunk];
    const Range columns = band.columns;
    std::optional<Image> copy;
    PixelBox box;
    if (epilogue_.has_stages() || !dst_.holds_vectors()) {
      box = dst_.inside(run[0], kTile, run.back().x - run[0].x + kTile);
      box[2].begin = run[0].y + run[0].rows.begin;
      box[3].begin = run[0].x + run[0].columns.begin;
      copy = Image::scratch(buffer, box, columns);
    }
    const Square results = copy ? square_of(*copy, dst_.pixel_at(run[0]), columns.begin)
                                : task.dst.square(run[0], columns.begin);
    Finish finish{nullptr, rectifies_};
    if (bias_offset_) {
      const int64_t first = *bias_offset_ + task.group * columns_.length + columns.begin;
      finish.bias = static_cast<const float*>(task.buffers[3]) + first;
    }
    Redone redone[TileBlock::kLongestRun];
    unsigned repeating = 0, any_redone = 0;
    for_each_part(columns, kStrip, [&](Range strip) {
      repeating |= task.repeats(strip) << band.place_of(strip) / kStrip;
    });
    for (size_t i = 0; i < run.size(); ++i) {
      const Tile& tile = run[i];
      const Patch to{results.from(tile.x - run[0].x), bits_of(tile.rows), bits_of(tile.columns)};
      const unsigned not_finite =
          interpolate_tile(band.sums.from(tile.slot, 0), columns.size(), finish, to);
      redone[i] = {block.faint[tile.slot], repeating | not_finite};
      any_redone |= redone[i].results | redone[i].strips;
    }
    if (any_redone) redo_tiles(task.parts, depth_, columns, run, redone, finish, results);
    if (copy) write(task, *copy, box, columns);
  }

  void write(const Task& task, const Image& results, const PixelBox& box, Range columns) const {
    void* const* buffers = task.buffers + 3 + bias_offset_.has_value();
    Image images[2 + Epilogue::kMaxOperands];
    images[0] = results;
    images[1] = task.dst.image;
    for (size_t i = 0; i < operands_.size(); ++i) {
      images[2 + i] = operands_[i].bound(buffers[i], task.group).image;
    }
    for_each_run(box, columns.begin, {images, 2 + operands_.size()},
                 [&](const View* views, int64_t pixels) {
                   epilogue_.apply(views[0], views[1], views + 2, pixels, columns.size());
                 });
  }

  std::vector<Part> parts_;
  Frame dst_;
  std::vector<Frame> operands_;
  Epilogue epilogue_;
  GridAxis tiles_, columns_;
  int64_t groups_, depth_, stacked_, chunks_, piece_rows_, block_, band_;
  std::optional<int64_t> bias_offset_;
  bool keeps_filters_, has_few_tiles_, fetches_images_, rectifies_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(Winograd);

}  // namespace
}  // namespace primlib::winograd
