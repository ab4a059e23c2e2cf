// A convolution by Winograd's F(4x4, 3x3), as a sum of parts with at most 3 x 3 taps. Its buffers
// are src, the weights, dst, any bias and then the epilogue's operands.
//
// A task takes a block of tiles and a range of dst's channels. It transforms the tiles' patches;
// then, for a band of columns at a time, it multiplies them by the transformed filters at each of
// the 36 positions, and transforms the sums back. Filters that serve many blocks are transformed
// first, for all tasks to share. Otherwise each piece is transformed just before its products,
// which reads a quarter of the bytes.
#include <optional>
#include <vector>

#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/epilogue.h"
#include "tiles/grid.h"
#include "tiles/winograd_few_tiles.h"
#include "tiles/winograd_guard.h"
#include "tiles/winograd_products.h"

namespace primlib::winograd {
namespace {

constexpr int64_t kChunkStrips = kChunk / kStrip;

// To transform a strip of one filter.
constexpr double kFilterNanoseconds = 20;

// All the transformed filters, and whether they repeat, as [group][strip][chunk].
struct SharedFilters {
  Scratch<float> spectra;
  Scratch<bool> repeat;
};

struct Task {
  void* const* buffers;
  const SharedFilters& shared;
  int64_t group;
  std::span<const Part> parts;
  Frame dst;
  Range columns;
  TileBlock block;
  // The thread's scratch. The first two have a row a tile, and `patches` kChunk channels a chunk.
  Spectra patches, sums, filters;
  Instalments next_dst = {}, next_src = {};
  bool is_uneven[TileBlock::kMostTiles] = {};
};

// The columns that are summed together.
struct Band {
  Range columns;
  Spectra sums;
  unsigned repeating = 0;  // A bit for each strip whose filters repeat.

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
        chunks_(divide_up(depth_, kChunk) * parts_.size()),
        piece_rows_(std::min(depth_, kChunk)),
        band_(plan["band"].integer()),
        shares_filters_(plan["filters"].text() == "shared"),
        has_few_tiles_(plan["filters"].text() == "in registers"),
        rectifies_(plan["rectifies"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {
    if (!plan["bias_offset"].is_none()) bias_offset_ = plan["bias_offset"].integer();
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const SharedFilters shared = share_filters(buffers[1]);
    const Grid grid = choose_grid(groups_, tiles_, columns_, threads_for(nanoseconds_));
    const int64_t tasks = groups_ * grid.column_parts * grid.row_parts;
    const int64_t slots = std::max<int64_t>(tiles_.longest_part(grid.row_parts), kFewTiles);
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      const auto memory = spectra_scratch(kChunkStrips * ((chunks_ + 1) * slots + kChunk));
      const Spectra sums{memory.data(), slots * kSpectrum};
      const Spectra patches = sums.from(0, kChunk, 1);
      const Spectra filters{sums.at(0, (chunks_ + 1) * kChunk), piece_rows_ * kSpectrum};
      const Scratch<Part> parts(parts_.size());
      for (int64_t index = begin; index < end; ++index) {
        const int64_t part = index / grid.row_parts, group = part / grid.column_parts;
        for (size_t i = 0; i < parts_.size(); ++i) {
          parts[i].src = parts_[i].src.bound(buffers[0], group);
          parts[i].filters = parts_[i].filters.bound(buffers[1], group);
        }
        const Range tiles = tiles_.part(grid.row_parts, index % grid.row_parts);
        Task task{buffers,
                  shared,
                  group,
                  {parts.data(), parts_.size()},
                  dst_.bound(buffers[2], group),
                  columns_.part(grid.column_parts, part % grid.column_parts),
                  {dst_, tiles},
                  patches,
                  sums,
                  filters};
        if (tiles_.fewest_parts > 1) fetch_images(task, tiles);
        compute(task);
      }
    });
  }

 private:
  // The depth goes through all parts for each chunk of channels.
  Range rows_of(int64_t chunk) const { return part_of(depth_, kChunk, chunk / parts_.size()); }
  const Part& part_at(const Task& task, int64_t chunk) const {
    return task.parts[chunk % parts_.size()];
  }

  int64_t strips() const { return divide_up(columns_.length, kStrip); }

  SharedFilters share_filters(void* weights) const {
    const int64_t pieces = shares_filters_ ? groups_ * strips() * chunks_ : 0;
    SharedFilters shared{spectra_scratch(pieces * piece_rows_), Scratch<bool>(pieces)};
    parallel_for(pieces, piece_rows_ * kFilterNanoseconds, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t chunk = piece % chunks_, strip = piece / chunks_;
        const Filters& filters = parts_[chunk % parts_.size()].filters;
        shared.repeat[piece] =
            transform_filters(filters.bound(weights, strip / strips()), rows_of(chunk),
                              part_of(columns_.length, kStrip, strip % strips()),
                              shared.spectra.data() + piece * piece_rows_ * kSpectrum);
      }
    });
    return shared;
  }

  // Returns whether they repeat.
  static bool transform_filters(const Filters& filters, Range rows, Range strip, float* to) {
    alignas(64) float copy[kChunk * kFilterRow];
    const FilterRows piece = filters.read(rows, strip, copy);
    evaluate_filters(piece, rows.size(), to);
    return repeats(piece, rows.size(), strip.size());
  }

  void fetch_images(Task& task, Range tiles) const {
    const int64_t turns = divide_up(task.columns.size(), band_) * chunks_;
    const Place first = place_of(dst_, tiles.begin), end = place_of(dst_, tiles.end);
    const Place next = place_of(dst_, std::min(tiles.end + tiles.size(), tiles_.length));
    // Lines that another thread writes are left to it.
    if (task.columns.size() == columns_.length) {
      task.next_dst = {task.dst.memory_after(first, end, kTile, task.columns), turns};
    }
    task.next_src = {task.parts.back().src.memory_after(end, next, kPoints, {0, depth_}), turns};
  }

  void compute(Task& task) const {
    task.block.for_each_run([&](std::span<const Tile> run) { transform_patches(task, run); });
    for (Range columns = band_from(task.columns.begin, task.columns.end, band_); columns.size() > 0;
         columns = band_from(columns.end, task.columns.end, band_)) {
      // The last sums take the place of patches that have been used, whose lines are in cache.
      const bool is_last = columns.end == task.columns.end && !has_few_tiles_;
      Band band{columns, is_last ? task.patches.from(0, 0, -1) : task.sums};
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        has_few_tiles_ ? multiply_in_registers(task, chunk, band) : multiply(task, chunk, band);
      }
      task.block.for_each_run([&](std::span<const Tile> run) { finish(task, band, run); });
    }
  }

  void transform_patches(Task& task, std::span<const Tile> run) const {
    Peaks peaks[TileBlock::kLongestRun];
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const Part& part = part_at(task, chunk);
      const Range channels = rows_of(chunk);
      const Patches patches(part.src, run, kPoints, channels);
      for (size_t i = 0; i < run.size(); ++i) {
        const Spectra to = task.patches.from(run[i].slot, chunk * kChunk);
        if (part.filters.taps().is_whole()) {
          spread_patch(patches[i], channels.size(), to, peaks[i]);
        } else {
          Peaks own{peaks[i].whole};  // Its central pixels are not in every window.
          spread_patch(patches[i], channels.size(), to, own);
          peaks[i].whole = own.whole;
        }
      }
    }
    for (size_t i = 0; i < run.size(); ++i) {
      task.is_uneven[run[i].slot] = !is_even(task.parts, depth_, run[i], peaks[i]);
    }
  }

  // The filters that follow these in the task.
  Upcoming filters_after(const Task& task, int64_t chunk, Range columns) const {
    if (++chunk == chunks_) {
      if (columns.end == task.columns.end) return {};
      chunk = 0;
      columns = band_from(columns.end, task.columns.end, band_);
    }
    return part_at(task, chunk).filters.memory_of(rows_of(chunk), columns);
  }

  void multiply(Task& task, int64_t chunk, Band& band) const {
    const Range rows = rows_of(chunk);
    const Filters& weights = part_at(task, chunk).filters;
    Spectra filters = task.filters;
    const auto piece_of = [&](Range strip) {
      return (task.group * strips() + strip.begin / kStrip) * chunks_ + chunk;
    };
    if (shares_filters_) {
      const int64_t size = piece_rows_ * kSpectrum;
      filters = {task.shared.spectra.data() + piece_of(band.columns) * size, chunks_ * size};
    }
    for_each_part(band.columns, kStrip, [&](Range strip) {
      const int64_t place = band.place_of(strip);
      const bool repeat = shares_filters_
                              ? task.shared.repeat[piece_of(strip)]
                              : transform_filters(weights, rows, strip, filters.at(0, place));
      band.repeating |= repeat << place / kStrip;
    });
    const Streams streams{shares_filters_ ? Upcoming{} : filters_after(task, chunk, band.columns),
                          task.next_dst.next(), task.next_src.next()};
    multiply_patches(task.block,
                     {task.patches.from(0, chunk * kChunk), filters, band.sums, rows.size(),
                      band.columns.size(), weights.taps(), streams},
                     chunk > 0);
  }

  void multiply_in_registers(const Task& task, int64_t chunk, Band& band) const {
    alignas(64) float copy[kChunk * kFilterRow];
    const Range rows = rows_of(chunk);
    const Filters& weights = part_at(task, chunk).filters;
    Instalments next(filters_after(task, chunk, band.columns),
                     divide_up(band.columns.size(), kStrip));
    for_each_part(band.columns, kStrip, [&](Range strip) {
      const int64_t place = band.place_of(strip);
      const FilterRows piece = weights.read(rows, strip, copy);
      multiply_few_tiles(task.block, task.patches.from(0, chunk * kChunk), piece, rows.size(),
                         band.sums.at(0, place), chunk > 0, next.next());
      band.repeating |= repeats(piece, rows.size(), strip.size()) << place / kStrip;
    });
  }

  void finish(const Task& task, const Band& band, std::span<const Tile> run) const {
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
    unsigned redone[TileBlock::kLongestRun], any_redone = 0;
    for (size_t i = 0; i < run.size(); ++i) {
      const Tile& tile = run[i];
      const Patch to{results.from(tile.x - run[0].x), bits_of(tile.rows), bits_of(tile.columns)};
      redone[i] = interpolate_tile(band.sums.from(tile.slot, 0), columns.size(), finish, to);
      any_redone |= redone[i] |= task.is_uneven[tile.slot] ? ~0u : band.repeating;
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
  int64_t groups_, depth_, chunks_, piece_rows_, band_;
  std::optional<int64_t> bias_offset_;
  bool shares_filters_, has_few_tiles_, rectifies_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(Winograd);

}  // namespace
}  // namespace primlib::winograd
