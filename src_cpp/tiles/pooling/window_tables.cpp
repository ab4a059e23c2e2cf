#include "tiles/pooling/window_tables.h"

#include "base/arithmetic.h"
#include "tiles/long_sum.h"

namespace primlib::window {
namespace {

// Of the results of one shuffled step, whose taps should stay in L1.
constexpr int64_t kLongestShuffled = 8 * kLanes;
constexpr float kOne = 1;
constexpr Taps kOneTap{1, 0, 0, 0, &kOne, 0};

Axis axis_of(const Plan& plan, int axis, int64_t pitch) {
  return Axis(plan["axes"].items()[axis], plan["is_forward"].flag(), pitch);
}

}  // namespace

Window::Window(const Taps& depth, const Taps& height, const Taps& width) : listed{{0, 1, 0}} {
  for (const Taps& taps : {depth, height, width}) {
    const bool is_long = taps.count > kLongestRun;
    if (is_long) unlisted = taps;
    for (const ListedTap& outer : std::exchange(listed, {})) {
      for (int64_t i = 0; i < (is_long ? 1 : taps.count); ++i) {
        listed.push_back({outer.offset + i * taps.step,
                          outer.weight * taps.weights[i * taps.weight_step],
                          int32_t(outer.number + taps.number + i * taps.number_step)});
      }
    }
    reach += (taps.count - 1) * taps.step;
  }
}

Tables::Tables(const Plan& plan)
    : method{int(plan["method"]["shuffled"].integer()), plan["method"]["slides"].flag(),
             int(plan["method"]["rows"].integer())},
      inner(plan["inner"].integer()),
      width(axis_of(plan, 2, inner)),
      height(axis_of(plan, 1, width.read_size * width.pitch)),
      depth(axis_of(plan, 0, height.read_size * height.pitch)) {
  cut_rows(plan["cuts"].integer());
}

// A row is a head, a stretch that repeats, and a tail. The repeats make about `cuts` segments.
void Tables::cut_rows(int64_t cuts) {
  const int64_t size = width.written_size;
  int64_t start = 0, unit = width.period;
  while (start < width.regular.begin) start = end_of_step({start, size});
  const Range rest{start, std::max(start, width.regular.end)};
  if (rest.size() > 0) {
    const int64_t share = std::max<int64_t>(rest.size() / cuts, 1);
    unit *= std::max<int64_t>((end_of_step({start, start + share}) - start) / unit, 1);
  }
  const int64_t repeats = rest.size() / unit;
  if (repeats < 2) {
    segments_ = {{0, 0, &columns_.emplace_back(1, cover({0, size}))}};
    return;
  }
  Stretch middle = cover({start, start + unit});
  middle.read_advance = unit / width.period * width.advance * inner;
  middle.written_advance = unit * inner;
  middle.repeats = std::max<int64_t>(repeats / cuts, 1);
  const int64_t count = repeats / middle.repeats;
  const Stretch head = cover({0, start});
  const Stretch tail = cover({start + count * middle.repeats * unit, size});
  if (count == 1) {
    segments_ = {{0, 0, &columns_.emplace_back(Columns{head, middle, tail})}};
    std::erase_if(columns_.back(), [](const Stretch& each) { return each.steps.empty(); });
    return;
  }
  if (start > 0) segments_.push_back({0, 0, &columns_.emplace_back(1, head)});
  columns_.emplace_back(1, middle);
  for (int64_t passed = 0; passed < count * middle.repeats; passed += middle.repeats) {
    segments_.push_back(
        {passed * middle.read_advance, passed * middle.written_advance, &columns_.back()});
  }
  if (!tail.steps.empty()) segments_.push_back({0, 0, &columns_.emplace_back(1, tail)});
}

Stretch Tables::cover(Range places) const {
  Stretch stretch;
  while (places.size() > 0) {
    const Range own{places.begin, end_of_step(places)};
    const Reach reach = width.at(own.begin);
    stretch.steps.push_back(
        method.shuffled
            ? shuffled_step(own)
            : Step{reach.first * inner, own.begin * inner, own.size() * inner, reach.taps, {}});
    places.begin = own.end;
  }
  return stretch;
}

// A step takes the first of `places`, and as many more as it can.
int64_t Tables::end_of_step(Range places) const {
  if (!method.shuffled) {
    const bool joins = width.period == 1 && width.advance == 1 &&
                       width.regular.begin <= places.begin && places.begin < width.regular.end;
    return joins ? std::min(places.end, width.regular.end) : places.begin + 1;
  }
  const int64_t room = method.shuffled * kLanes / inner;
  const int64_t end = std::min(places.end, places.begin + kLongestShuffled / inner);
  int64_t first = width.read_size, last = 0;
  for (int64_t place = places.begin; place < end; ++place) {
    const Reach reach = width.at(place);
    if (reach.taps.count == 0) continue;
    first = std::min(first, reach.first), last = std::max(last, width.last(reach));
    if (last - first >= room) return std::max(place, places.begin + 1);
  }
  return end;
}

Step Tables::shuffled_step(Range places) const {
  Step step{(width.read_size - 1) * inner, places.begin * inner, places.size() * inner, {}, {}};
  step.taps.count = 1;
  for (int64_t place = places.begin; place < places.end; ++place) {
    const Reach reach = width.at(place);
    if (reach.taps.count) step.read = std::min(step.read, reach.first * inner);
    step.taps.count = std::max(step.taps.count, reach.taps.count);
  }
  step.lane_taps.resize(divide_up(step.length, kLanes) * step.taps.count);
  for (int64_t at = 0; at < step.length; ++at) {
    const auto [first, taps] = width.at(places.begin + at / inner);
    LaneTap* const own = &step.lane_taps[at / kLanes * step.taps.count];
    for (int64_t i = 0; taps.count && i < step.taps.count; ++i) {
      const int64_t tap = std::min(i, taps.count - 1), lane = at % kLanes;
      own[i].places[lane] = first * inner + at % inner + tap * taps.step - step.read;
      own[i].weight[lane] = i == tap ? taps.weights[tap * taps.weight_step] : 0;
      own[i].number[lane] = taps.number + tap * taps.number_step;
    }
  }
  return step;
}

std::vector<Band> Tables::bands(int64_t planes) {
  std::vector<Band> bands;
  method.slides ? add_sliding_bands(planes, bands) : add_bands(planes, bands);
  for (Band& band : bands) band.furthest = std::ranges::max(band.read);
  std::ranges::sort(bands, {}, [](const Band& band) { return band.written[0]; });
  return bands;
}

Band Tables::band_of(const Kind& kind) {
  const auto& [columns, deep, high] = kind;
  std::vector<Window>& windows = windows_[kind];
  if (windows.empty() && method.shuffled) windows.emplace_back(deep, high, kOneTap);
  if (windows.empty()) {
    for (const Stretch& stretch : *columns) {
      for (const Step& step : stretch.steps) windows.emplace_back(deep, high, step.taps);
    }
  }
  Band band{};
  band.columns = columns, band.windows = windows.data();
  return band;
}

// Rows that have the same taps wait for each other, until they fill a band.
void Tables::add_bands(int64_t planes, std::vector<Band>& bands) {
  struct Open {
    size_t band;
    int rows;
  };
  std::map<Kind, Open> open;
  const int64_t row_length = width.written_size * inner;
  for (const Segment& segment : segments_) {
    int64_t written = segment.written;
    for (int64_t slice = 0; slice < planes * depth.written_size; ++slice) {
      const Reach deep = depth.at(slice % depth.written_size);
      const int64_t first = slice / depth.written_size * depth.read_size + deep.first;
      for (int64_t y = 0; y < height.written_size; ++y, written += row_length) {
        const Reach high = height.at(y);
        const Kind kind{segment.columns, deep.taps, high.taps};
        Open& own = open[kind];
        if (own.rows == 0) {
          own.band = bands.size();
          bands.push_back(band_of(kind));
        }
        Band& band = bands[own.band];
        const int64_t read = first * depth.pitch + high.first * height.pitch + segment.read;
        std::fill(band.read.begin() + own.rows, band.read.end(), read);
        std::fill(band.written.begin() + own.rows, band.written.end(), written);
        own.rows = (own.rows + 1) % method.rows;
      }
    }
  }
}

// Backward, which slides only by 1, is the same window turned round.
void Tables::add_sliding_bands(int64_t planes, std::vector<Band>& bands) {
  const int64_t before = height.is_forward ? height.before : height.kernel - 1 - height.before;
  const int64_t row_length = width.written_size * inner, rows = height.written_size;
  for (int64_t slice = 0; slice < planes * depth.written_size; ++slice) {
    const Reach deep = depth.at(slice % depth.written_size);
    const int64_t first = slice / depth.written_size * depth.read_size + deep.first;
    for (int64_t y = 0; y < rows; y += kSlidingRows) {
      for (const Segment& segment : segments_) {
        Band& band = bands.emplace_back(band_of({segment.columns, deep.taps, kOneTap}));
        for (int i = 0; i < kSlidingRows; ++i) {
          const int64_t row = std::min(y + i, rows - 1);
          band.written[i] = (slice * rows + row) * row_length + segment.written;
          band.shares[i] = height.is_forward ? height.share(row) : 1.0 / height.kernel;
        }
        const int64_t top = y * height.stride - before;
        for (int i = 0; i < (kSlidingRows - 1) * height.stride + height.kernel; ++i) {
          const int64_t row = std::clamp<int64_t>(top + i, 0, height.read_size - 1);
          const float weight = height.is_forward ? 1 : height.share(row) / band.shares[0];
          band.read[i] = first * depth.pitch + row * height.pitch + segment.read;
          band.row_numbers[i] = (row - top) * height.number_unit;
          band.row_weights[i] = row == top + i ? weight : 0;
          band.has_row_weights |= band.row_weights[i] != 1;
        }
      }
    }
  }
}

}  // namespace primlib::window
