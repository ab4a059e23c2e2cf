// The gradient of 3 x 3 weights by Winograd's F(3x3, 4x4). Its buffers are src, diff_dst and
// diff_weights.
//
// At each of the 36 positions, the transformed patches of a block of tiles, transposed, multiply
// its transformed gradients. The products are transformed back while in cache, and added up over
// the blocks of a slice. The plan fixes blocks and slices, so the order of the sums is the same on
// any number of threads; those share out the slices, and within one the rows and the columns.
#include "base/float_mode.h"
#include "base/kernel.h"
#include "tiles/contraction/grid.h"
#include "tiles/winograd/winograd_few_tiles.h"
#include "tiles/winograd/winograd_guard.h"
#include "tiles/winograd/winograd_products.h"

namespace primlib::winograd {
namespace {

class WinogradGradient : public Kernel {
 public:
  explicit WinogradGradient(const Plan& plan)
      : part_(plan),
        diff_dst_(plan["diff_dst"]),
        rows_(plan["rows"]),
        columns_(plan["columns"]),
        groups_(plan["groups"].integer()),
        images_(plan["images"].integer()),
        tiles_(plan["tiles"].integer()),
        blocks_(plan["blocks"].integer()),
        slices_(plan["slices"].integer()),
        band_(plan["band"].integer()),
        has_few_tiles_(plan["has_few_tiles"].flag()),
        nanoseconds_(plan["nanoseconds"].real()) {}

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    const int64_t chunks = divide_up(rows_.length, kChunk);
    const Scratch<uint64_t> uneven(groups_ * chunks);
    const Scratch<float> partial(blocks_ > 1 ? slices_ * slice_size() : 0);
    const auto group_of = [&](int64_t group) {
      return Group{part_.src.bound(buffers[0], group),
                   diff_dst_.bound(buffers[1], group),
                   part_.filters.bound(buffers[2], group),
                   uneven.data() + group * chunks,
                   partial.data(),
                   group};
    };
    const double border = 5.0 * images_ * (part_.src.height + part_.src.width);
    parallel_for(groups_ * chunks, border, [&](int64_t begin, int64_t end) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const Group group = group_of(unit / chunks);
        const Range rows = part_of(rows_.length, kChunk, unit % chunks);
        uneven[unit] =
            uneven_channels(group.src, group.diff_dst, images_, part_.filters.taps(), rows);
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
            add_slices(group_of(task / units), part_of(rows_.length, kStrip, task % strips),
                       part_of(columns_.length, kStrip, task % units / strips));
          }
        });
  }

 private:
  struct Group {
    Frame src, diff_dst;
    Filters filters;
    const uint64_t* uneven;  // A bit for each row.
    float* partial;  // As [slice][group][strip of columns][row][tap][kStrip]; none for one block.
    int64_t index;
  };

  // A thread's scratch, with a row for each tile, or in `sums` for each channel of a strip.
  struct Room {
    Scratch<float> memory;
    Spectra sums, gradients, patches;

    Room(int64_t tiles, int64_t rows)
        : memory(spectra_scratch(kChunk + divide_up(kChunk + rows, kStrip) * tiles)),
          sums{memory.data(), kStrip * kSpectrum},
          gradients{sums.at(0, kChunk), tiles * kSpectrum},
          patches(gradients.from(0, kChunk)) {}
  };

  int64_t slice_size() const { return groups_ * columns_.units * rows_.length * kFilterRow; }

  float* partial_sums(const Group& group, int64_t slice, Range rows, Range columns) const {
    if (!group.partial) return nullptr;
    const int64_t unit = group.index * columns_.units + columns.begin / kStrip;
    return group.partial + slice * slice_size() + (unit * rows_.length + rows.begin) * kFilterRow;
  }

  // Where the products of one block go.
  struct Target {
    const Group& group;
    int64_t slice;
    bool has_earlier;  // In the slice's partial sums.
    bool is_final;
  };

  void sum_slice(const Group& group, int64_t slice, Range rows, Range columns,
                 const Room& room) const {
    const Range blocks = split_evenly(blocks_, slices_, slice);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const bool is_final = slices_ == 1 && index + 1 == blocks.end;
      sum_block({group, slice, index > blocks.begin, is_final},
                split_evenly(tiles_, blocks_, index), rows, columns, room);
    }
  }

  void sum_block(const Target& target, Range tiles, Range rows, Range columns,
                 const Room& room) const {
    const Group& group = target.group;
    const TileBlock block(diff_dst_, tiles);
    transform_patches(group.src, block, rows, room);
    const Range next{tiles.end, tiles.end + tiles.size()}, all{0, tiles_};
    const int64_t turns = divide_up(rows.size(), kStrip) * divide_up(columns.size(), band_);
    Instalments next_src(group.src.memory_for(diff_dst_, next, all, kTaps - 1, rows), turns);
    Instalments next_diff_dst(group.diff_dst.memory_for(diff_dst_, next, all, 0, columns), turns);
    for (Range band = band_from(columns.begin, columns.end, band_); band.size() > 0;
         band = band_from(band.end, columns.end, band_)) {
      transform_gradients(group.diff_dst, block, band, room);
      for_each_part(rows, kStrip, [&](Range strip) {
        const Spectra patches = room.patches.from(0, strip.begin - rows.begin);
        if (has_few_tiles_) return sum_in_registers(group, block, patches, strip, room, band);
        const Streams streams{memory_of(target, strip, band), next_src.next(),
                              next_diff_dst.next()};
        multiply_gradients(
            block,
            {patches, room.gradients, room.sums, {&part_, 1}, strip.size(), band.size(), streams});
        for_each_part(band, kStrip, [&](Range part) {
          interpolate(room.sums.at(0, part.begin - band.begin), target, strip, part);
        });
      });
    }
  }

  void sum_in_registers(const Group& group, const TileBlock& block, Spectra patches, Range rows,
                        const Room& room, Range band) const {
    for_each_part(band, kStrip, [&](Range columns) {
      const float* gradients = room.gradients.at(0, columns.begin - band.begin);
      finish(group, rows, columns, [&](const FilterRows& to) {
        return sum_few_gradients(block, patches.data, rows.size(), gradients, columns.size(), to);
      });
    });
  }

  Upcoming memory_of(const Target& target, Range rows, Range columns) const {
    if (target.is_final) return target.group.filters.memory_of(rows, columns);
    constexpr int64_t kRowBytes = kFilterRow * sizeof(float);
    return {partial_sums(target.group, target.slice, rows, columns),
            divide_up(columns.size(), kStrip), rows.size() * kRowBytes, rows_.length * kRowBytes};
  }

  void interpolate(const float* sums, const Target& target, Range rows, Range columns) const {
    float* partial = partial_sums(target.group, target.slice, rows, columns);
    const auto fill = [&](const FilterRows& to) {
      return interpolate_filters(sums, rows.size(), columns.size(),
                                 target.has_earlier ? partial : nullptr, to);
    };
    target.is_final ? finish(target.group, rows, columns, fill) : void(fill(filter_copy(partial)));
  }

  static void transform_patches(const Frame& src, const TileBlock& block, Range rows,
                                const Room& room) {
    block.for_each_run([&](std::span<const Tile> run) {
      Peaks unused;
      for_each_part(rows, kChunk, [&](Range channels) {
        const Patches patches(src, run, kPoints, channels);
        for (size_t i = 0; i < run.size(); ++i) {
          spread_patch(patches[i], channels.size(), 0,
                       room.patches.from(run[i].slot, channels.begin - rows.begin), unused);
        }
      });
    });
  }

  static void transform_gradients(const Frame& diff_dst, const TileBlock& block, Range columns,
                                  const Room& room) {
    block.for_each_run([&](std::span<const Tile> run) {
      const Patches tiles(diff_dst, run, kTile, columns);
      for (size_t i = 0; i < run.size(); ++i) {
        evaluate_tile(tiles[i], columns.size(), room.gradients.from(run[i].slot, 0));
      }
    });
  }

  void add_slices(const Group& group, Range rows, Range columns) const {
    // Slices whose sum is added to the total as one, so that it does not drift.
    constexpr int64_t kRun = 32;
    const float* first = partial_sums(group, 0, rows, columns);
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
    finish(group, rows, columns, [&](const FilterRows& to) {
      uint64_t not_finite = 0;
      for (int64_t row = 0; row < rows.size(); ++row) {
        Vec total = {};
        for (int tap = 0; tap < kTaps * kTaps; ++tap) {
          for (int64_t c = 0; c < kStrip; c += kLanes) {
            const Vec sum = sum_at(first + row * kFilterRow + tap * kStrip + c);
            store(to.first.at(tap / kTaps, tap % kTaps) + row * to.stride + c, sum);
            total += sum;
          }
        }
        not_finite |= uint64_t{!is_finite(total)} << row;
      }
      return not_finite;
    });
  }

  // `fill(to)` gives a square of strips its sums, and returns a bit for each row that is not
  // finite.
  template <class Fill>
  void finish(const Group& group, Range rows, Range columns, Fill fill) const {
    alignas(64) float copy[kStrip * kFilterRow];
    FilterRows to = filter_copy(copy);
    if (part_.filters.taps().is_whole()) to = group.filters.in_place(rows, columns).value_or(to);
    const uint64_t uneven = group.uneven[rows.begin / kChunk] >> rows.begin % kChunk;
    if (const uint64_t redone = (fill(to) | uneven) & ((uint64_t{1} << rows.size()) - 1)) {
      redo_filters(group.src, group.diff_dst, images_, rows.begin, redone, columns, to);
    }
    if (to.first.data == copy) group.filters.write(rows, columns, copy);
  }

  Part part_;
  Frame diff_dst_;
  GridAxis rows_, columns_;
  int64_t groups_, images_, tiles_, blocks_, slices_, band_;
  bool has_few_tiles_;
  double nanoseconds_;
};

PRIMLIB_KERNEL(WinogradGradient);

}  // namespace
}  // namespace primlib::winograd
