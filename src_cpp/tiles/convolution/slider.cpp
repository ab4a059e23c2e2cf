#include "tiles/convolution/slider.h"

#include <algorithm>

namespace primlib {
namespace {

using namespace sliding;

// primlib/cpu/convolutions/filter.py and slider.py keep to these.
constexpr int kMostTerms = 256, kMostLines = 16;

Reading reading_of(const Plan& plan, const Filter& filter) {
  if (!filter.span) return filter.in_pairs ? Reading::pairs : Reading::scalars;
  if (filter.type == DataType::s8) return Reading::bytes;
  return plan["reads_halves"].flag() ? Reading::halves : Reading::vectors;
}

}  // namespace

Slider::Course Slider::Course::from(const Plan& plan) {
  const std::vector<int64_t> fields = plan.integers();
  return {fields[0], fields[1], fields[2], fields[3], fields[4]};
}

int64_t Slider::Course::input(int64_t result, int64_t tap) const {
  return (result * stride + tap * dilation - padding) >> (spread - 1);
}

// From one input to another, or past it, a dilation at a time.
int64_t Slider::Course::steps_to(int64_t input, int64_t from) const {
  const int64_t distance = std::max<int64_t>(input - from, 0);
  return dilation == 1 ? distance : divide_up(distance, dilation);
}

Slider::Slider(const Plan& plan, const Filter& filter) {
  if (plan.is_none()) return;
  down_ = Course::from(plan["down"]);
  across_ = Course::from(plan["across"]);
  layout_.form = {int(across_.taps), int(across_.stride), int(across_.spread),
                  reading_of(plan, filter), plan["is_gradient"].flag()};
  tiles_ = tiles_for(layout_.form);
  const int direction = plan["is_reversed"].flag() ? -1 : 1;
  layout_.tap_stride = direction * filter.tap_strides[3];
  layout_.panel_stride = filter.panel_stride;
  layout_.streams = plan["streams"].flag();
  tap_line_stride_ = direction * filter.tap_strides[2];
  input_stride_ = filter.panel;
  first_tap_ = direction < 0 ? filter.panel_stride - filter.tap_strides[3] : 0;
  band_ = plan["band"].integer();
  prefetches_line_ = plan["prefetches"].text() == "line";
  prefetches_channels_ = plan["prefetches"].text() == "channels";
}

void Slider::operator()(const SliderJob& job) const {
  Term terms[kMostTerms];
  list_terms(job, terms);
  const Layout layout = layout_of(job);
  const Range lines = job.result.lines;
  const int64_t bands = divide_up(lines.size(), band_);
  for (int64_t band = 0; band < bands; ++band) {
    const auto [begin, end] = split_evenly(lines.size(), bands, band);
    Lines room[kMostLines];
    const auto sorted = sort_lines(job, {lines.begin + begin, lines.begin + end}, terms, room);
    cover(job, {layout, job.operands, sorted, {}, {}}, end - begin);
  }
  if (layout.streams) stream_fence();
}

Layout Slider::layout_of(const SliderJob& job) const {
  const Plane &input = job.input, &result = job.result;
  Layout layout = layout_;
  layout.input = input.data;
  layout.result = result.data;
  layout.input_type = input.type;
  layout.result_type = result.type;
  layout.column_step = Offsets{input.column_stride, result.column_stride} * across_.dilation;
  layout.line_step = {input.line_stride * down_.stride, result.line_stride * down_.spread};
  const uintptr_t places =
      reinterpret_cast<uintptr_t>(result.data) | result.line_stride | result.column_stride;
  layout.streams &= places % kLineBytes == 0;
  return layout;
}

// Those that one line of results meets follow one another: with a spread, the even taps come first.
void Slider::list_terms(const SliderJob& job, Term* terms) const {
  for (int64_t phase = 0; phase < down_.spread; ++phase) {
    for (int64_t tap = phase, line = 0; tap < down_.taps; tap += down_.spread) {
      for (int64_t input = 0; input < job.inputs; ++input) {
        *terms++ = {line * job.input.line_stride + input * job.input.channel_stride,
                    first_tap_ + tap * tap_line_stride_ + input * input_stride_};
      }
      line += down_.dilation;
    }
  }
}

std::span<const Lines> Slider::sort_lines(const SliderJob& job, Range lines, const Term* terms,
                                          Lines* room) const {
  const int64_t evens = down_.spread == 1 ? down_.taps : (down_.taps + 1) / 2;
  Lines* next = room;
  for (int64_t start = lines.begin; start < lines.begin + down_.spread; ++start) {
    const int64_t phase = (down_.padding - start) & (down_.spread - 1);
    const int64_t taps = phase ? down_.taps - evens : evens;
    Range before{-1, -1};
    for (int64_t line = start; line < lines.end; line += down_.spread) {
      const int64_t top = down_.input(line, phase);
      const Range met{std::min(down_.steps_to(job.input.lines.begin, top), taps),
                      std::min(down_.steps_to(job.input.lines.end, top), taps)};
      if (met.begin != before.begin || met.end != before.end) {
        const Term* first = terms + (phase * evens + met.begin) * job.inputs;
        *next++ = {{top * job.input.line_stride, line * job.result.line_stride},
                   0,
                   {first, first + met.size() * job.inputs}};
      }
      ++next[-1].count;
      before = met;
    }
  }
  return {room, next};
}

// Its results lie a dilation apart, and so do its inputs. `column` starts a spread.
Piece Slider::piece_at(const SliderJob& job, int64_t column, int64_t longest) const {
  const int64_t left = across_.input(column, 0);
  Range results{column < job.result.columns.begin,
                std::min(across_.steps_to(job.result.columns.end, column), longest)};
  Range inputs{
      across_.steps_to(job.input.columns.begin, left),
      std::min(across_.steps_to(job.input.columns.end, left), layout_.form.reach(results.end))};
  if (inputs.begin >= across_.taps) {  // Its first window holds only padding.
    results.end = std::min(results.end, across_.spread);
    inputs = {0, 0};
  }
  return {{left * job.input.column_stride, column * job.result.column_stride}, inputs, results};
}

void Slider::cover(const SliderJob& job, Band band, int64_t lines) const {
  const Range columns = job.result.columns;
  const int64_t first = columns.begin - ((columns.begin - across_.padding) & (across_.spread - 1));
  const int64_t results = across_.steps_to(columns.end, first);
  if (results == 0) return;
  const int64_t pieces = divide_up(results, layout_.form.longest_piece());
  const int64_t longest = divide_up(results, pieces * across_.spread) * across_.spread;

  const int64_t width = layout_.form.vectors() * kLanes;
  const int64_t whole = tiles_.whole == tiles_.ragged ? 0 : job.outputs / width * width;
  const auto compute = [&](Range outputs, Offsets ahead) {
    band.ahead = {ahead.input, band.layout.streams ? 0 : ahead.result};
    const int64_t middle = std::clamp(whole, outputs.begin, outputs.end);
    if (outputs.begin < middle) tiles_.whole(band, {outputs.begin, middle});
    if (middle < outputs.end) tiles_.ragged(band, {middle, outputs.end});
  };

  const int64_t line_bytes = std::max<int64_t>(kLineBytes, width * size_of(job.input.type));
  const Offsets line_step = band.layout.line_step, cache_line{line_bytes, line_bytes};
  const int64_t line_values = line_bytes / size_of(job.input.type);
  const int64_t last = (job.outputs - 1) / line_values;
  for (int64_t start = first; start < std::min(first + across_.dilation, columns.end); ++start) {
    for (int64_t column = start; column < columns.end;) {
      band.piece = piece_at(job, column, longest);
      column += band.piece.results.end * across_.dilation;
      if (!prefetches_channels_) {
        compute({0, job.outputs}, line_step * prefetches_line_);
        continue;
      }
      // The last channels fetch the first of the next piece, or of the next band.
      Offsets next = piece_at(job, column < columns.end ? column : start, longest).start;
      if (column >= columns.end) next = next + line_step * divide_up(lines, down_.spread);
      compute({0, last * line_values}, cache_line);
      compute({last * line_values, job.outputs}, next - band.piece.start - cache_line * last);
    }
  }
}

}  // namespace primlib
