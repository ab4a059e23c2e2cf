// The order in which a pooling visits dense tensors of planes x depth x height x width x inner.
//
// A band is a few rows that are written side by side, each in registers of its own. They all go
// through one list of steps along the width. Offsets count values.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <vector>

#include "simd/vec.h"
#include "tiles/pooling/window_axis.h"

namespace primlib::window {

struct Method {
  // With 0, each tap along the width is a load. Otherwise the height is reduced for that many
  // vectors of a row, and the width by shuffling those.
  int shuffled;
  // Whether neighbouring rows share the rows that they both read.
  bool slides;
  // Those that a band writes. Four hide the latency of a tap; light steps need more to pay.
  int rows;
};

constexpr int kMostWritten = 8, kMostRead = 9, kSlidingRows = 4;

// One tap of a vector of results. A lane that has too few repeats its last, with the weight 0.
struct LaneTap {
  Ints places;
  Vec weight;
  Ints number;
};

struct ListedTap {
  int64_t offset;
  float weight;
  int32_t number;
};

// The taps that are loaded, along all axes. The first has the offset 0.
struct Window {
  Window(const Taps& depth, const Taps& height, const Taps& width);

  std::vector<ListedTap> listed;
  int64_t reach = 0;  // The offset of the last.
  // A list for each edge of a long axis would take much memory, so only the first tap is listed.
  Taps unlisted{};
};

struct Step {
  int64_t read, written, length;
  // Without shuffles, each of the `length` results has these taps, from its own place on.
  Taps taps;
  // With them, each vector of results has `taps.count` of these.
  std::vector<LaneTap> lane_taps;
};

// Its steps are taken `repeats` times, each further on by the two advances.
struct Stretch {
  std::vector<Step> steps;
  int64_t repeats = 1, read_advance = 0, written_advance = 0;

  int64_t end() const {
    return steps.back().written + steps.back().length + (repeats - 1) * written_advance;
  }
};

using Columns = std::vector<Stretch>;

struct Band {
  const Columns* columns;
  const Window* windows;  // One for each step; with shuffles, one for all.
  int64_t furthest;       // The largest of `read`.
  // A band that is short of rows repeats its last.
  std::array<int64_t, kMostWritten> written;
  std::array<int64_t, kMostRead> read;

  // The rest serves sliding bands, which read the nearest row in place of one in the padding.
  bool has_row_weights;
  std::array<float, kMostRead> row_weights;
  std::array<int32_t, kMostRead> row_numbers;
  std::array<float, kSlidingRows> shares;
};

class Tables {
 public:
  // primlib/cpu/pooling.py makes the plan.
  explicit Tables(const Plan& plan);
  Tables(const Tables&) = delete;

  // For that many neighbouring planes, in the order of their addresses.
  std::vector<Band> bands(int64_t planes);

  const Method method;
  const int64_t inner;
  const Axis width, height, depth;

 private:
  // A part of a row, which bands treat as a row of its own.
  struct Segment {
    int64_t read, written;
    const Columns* columns;
  };
  using Kind = std::tuple<const Columns*, Taps, Taps>;

  void cut_rows(int64_t cuts);
  Stretch cover(Range places) const;
  int64_t end_of_step(Range places) const;
  Step shuffled_step(Range places) const;
  Band band_of(const Kind& kind);
  void add_bands(int64_t planes, std::vector<Band>& bands);
  void add_sliding_bands(int64_t planes, std::vector<Band>& bands);

  std::deque<Columns> columns_;
  std::map<Kind, std::vector<Window>> windows_;
  std::vector<Segment> segments_;
};

}  // namespace primlib::window
