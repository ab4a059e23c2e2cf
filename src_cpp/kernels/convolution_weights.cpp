// The gradient of a convolution's weights, and of its bias. Its buffers are src, the gradient of
// dst, and those two results in f32. primlib/cpu/convolutions/direct_weights.py makes the plan.
//
// It is a product whose rows are the taps and inputs, and whose depth is the pixels of dst, one box
// at a time. The plan alone cuts the boxes into parts, whose results are then added in order.
#include <algorithm>

#include "base/float_mode.h"
#include "base/scratch.h"
#include "tiles/contraction/contraction_in_groups.h"
#include "tiles/convolution/correlation.h"
#include "tiles/convolution/direct_pass.h"
#include "tiles/convolution/partial_sums.h"
#include "tiles/convolution/sliding_taps.h"

namespace primlib {
namespace {

constexpr float kOne = 1;

struct Task {
  PixelBox taps;
  Range inputs, groups, columns, boxes;
  float *weights, *bias;  // The results of its part. No bias unless it is this task's to sum.
};

// One box of a task.
struct Step {
  const Task& task;
  PixelBox box, next_box;  // The last box is its own next.
  bool accumulate;
  int paired_axis = -1;  // Along which the first half of the box is paired with the second.
};

// The columns of a step that one call of the tile covers, and its factors.
struct Panel {
  Image src, dst;
  int64_t group;
  Range columns;
};

// What the calls of the tile fetch for it, each its share.
struct NextBox {
  Upcoming src, dst;

  NextBox part(int64_t parts, int64_t index) const {
    return {share(src, parts, index), share(dst, parts, index)};
  }
};

struct Workspace {
  Scratch<int64_t> src_rows, result_rows;
  Scratch<Term> runs, terms;
  Scratch<float> src, dst;
  Scratch<double> totals;
};

class ConvolutionWeights : public DirectPass {
 public:
  explicit ConvolutionWeights(const Plan& plan)
      : DirectPass(plan),
        boxes_(plan["boxes"]),
        src_(Image::from(plan["src"])),
        dst_(Image::from(plan["dst"])),
        window_(plan),
        parts_(plan["parts"].integer()),
        float_boxes_(plan["float_boxes"].integer()),
        weight_values_(plan["weight_values"].integer()),
        bias_values_(plan["bias_values"].integer()),
        copies_dst_(plan["copies_dst"].flag()),
        skips_padding_(plan["skips_padding"].flag()),
        box_parts_(boxes_.choose(parts_)) {
    parts_ = std::min(parts_, boxes_.count(box_parts_));
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    float* weights = static_cast<float*>(buffers[2]);
    float* bias = bias_values_ ? static_cast<float*>(buffers[3]) : nullptr;
    if (boxes_.count(box_parts_) == 0) {
      std::fill_n(weights, weight_values_, 0.0f);
      std::fill_n(bias, bias_values_, 0.0f);
    } else if (parts_ == 1) {
      sum_parts(buffers, weights, bias);
    } else {
      const Scratch<float> partial(parts_ * part_stride());
      sum_parts(buffers, partial.data(), bias ? partial.data() + weight_values_ : nullptr);
      add_parts(partial.data(), parts_, part_stride(), weights, weight_values_);
      add_parts(partial.data() + weight_values_, parts_, part_stride(), bias, bias_values_);
    }
  }

 private:
  int64_t part_stride() const { return padded_channels(weight_values_ + bias_values_); }

  void sum_parts(void* const* buffers, float* weights, float* bias) const {
    const auto cuts = partition_.choose(threads_for(nanoseconds_), parts_);
    const int64_t per_part = partition_.count(cuts), tasks = parts_ * per_part;
    const int64_t boxes = boxes_.count(box_parts_);
    const auto task_at = [&](int64_t index) {
      const int64_t part = index / per_part, offset = part * part_stride();
      auto [inputs, d, h, w, groups, columns] = partition_.task(cuts, index % per_part);
      inputs.end = std::min(inputs.end, filter_.inputs);
      const bool sums_bias = bias && inputs.begin + d.begin + h.begin + w.begin == 0;
      return Task{{Range{0, 1}, d, h, w},
                  inputs,
                  groups,
                  columns,
                  {boxes * part / parts_, boxes * (part + 1) / parts_},
                  weights + offset,
                  sums_bias ? bias + offset : nullptr};
    };
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      const Workspace workspace = workspace_for(task_at(0));
      for (int64_t index = begin; index < end; ++index) compute(buffers, task_at(index), workspace);
    });
  }

  Workspace workspace_for(const Task& largest) const {
    const int64_t rows = volume(largest.taps) * largest.inputs.size();
    const int64_t pixels = volume(boxes_.task(box_parts_, 0));
    const int64_t columns = largest.groups.size() * (largest.columns.size() + filter_.panel);
    return {Scratch<int64_t>(rows),
            Scratch<int64_t>(rows),
            Scratch<Term>(volume(largest.taps)),
            Scratch<Term>(pixels),
            Scratch<float>(copied_values_),
            Scratch<float>(copies_dst_ ? pixels * padded_channels(slider_ ? columns : kPanel) : 0),
            Scratch<double>(largest.boxes.size() >= float_boxes_ ? (rows + 1) * columns : 0)};
  }

  // Calls `function(group, columns)` on each panel of a task.
  template <class Function>
  void for_each_panel(const Task& task, Function function) const {
    for (int64_t group = task.groups.begin; group < task.groups.end; ++group) {
      for (int64_t first = task.columns.begin; first < task.columns.end; first += kPanel) {
        function(group, Range{first, std::min(task.columns.end, first + kPanel)});
      }
    }
  }

  // Calls `function(first, rows)` on each run of a task's rows in one panel of the weights.
  template <class Function>
  void for_each_tap(const Task& task, int64_t group, Range columns, Function function) const {
    const int64_t first = filter_.index(group, columns.begin, corner(task.taps), task.inputs.begin);
    for_each_point(
        sizes(task.taps), first, filter_.tap_strides, 0, {},
        [&](int64_t index, int64_t) { function(task.weights + index, task.inputs.size()); });
  }

  void compute(void* const* buffers, const Task& task, const Workspace& workspace) const {
    for (int64_t done = 0; done < task.boxes.size();) {
      const int64_t index = task.boxes.begin + done,
                    next = std::min(index + 1, boxes_.count(box_parts_) - 1);
      const Step step{task, boxes_.task(box_parts_, index), boxes_.task(box_parts_, next),
                      done % float_boxes_ > 0};
      if (!step.accumulate) clear(task);
      slider_            ? slide(buffers, step, workspace)
      : filter_.in_pairs ? multiply_pairs(buffers, step, workspace)
                         : multiply(buffers, step, workspace);
      ++done;
      if (task.boxes.size() > float_boxes_ &&
          (done == task.boxes.size() || done % float_boxes_ == 0)) {
        carry_sums(task, workspace.totals.data(), done == float_boxes_);
      }
    }
  }

  // The sliding tiles only add, and no tile writes a panel's padding.
  void clear(const Task& task) const {
    for_each_panel(task, [&](int64_t group, Range columns) {
      if (columns.size() == filter_.panel && !slider_) return;
      for_each_tap(task, group, columns, [&](float* first, int64_t rows) {
        std::fill_n(first, rows * filter_.panel, 0.0f);
      });
    });
  }

  void carry_sums(const Task& task, double* totals, bool is_first) const {
    const auto carry_run = [&](float* sums, int64_t count) {
      carry(sums, totals, count, is_first);
      totals += count;
    };
    for_each_panel(task, [&](int64_t group, Range columns) {
      for_each_tap(task, group, columns,
                   [&](float* first, int64_t rows) { carry_run(first, rows * filter_.panel); });
      if (task.bias) carry_run(task.bias + group * filter_.outputs + columns.begin, columns.size());
    });
  }

  Range src_channels(const Task& task) const {
    return input_channels(task.groups, task.columns, task.inputs);
  }

  NextBox next_box(void* const* buffers, const Step& step) const {
    const Task& task = step.task;
    return {memory_of(src_.in(buffers[0]), window_.reach_inside(step.next_box, task.taps),
                      window_.reach_inside(step.box, task.taps), src_channels(task)),
            memory_of(dst_.in(buffers[1]), step.next_box, step.box,
                      channels(task.groups, filter_.outputs, task.columns))};
  }

  Image src_for(void* const* buffers, const Step& step, const Workspace& workspace) const {
    const Image src = src_.in(buffers[0]);
    if (copied_values_ == 0) return src;
    const Range wanted = src_channels(step.task);
    const PixelBox box = window_.reach(step.box, step.task.taps);
    const Image copy = copy_layout(src, workspace.src.data(), box, wanted);
    copy_padded_box(src, window_.extents, copy, box, wanted);
    return copy;
  }

  Image dst_for(void* const* buffers, const Step& step, Range outputs,
                const Workspace& workspace) const {
    if (!copies_dst_) return dst_.in(buffers[1]);
    const Image copy = Image::scratch(workspace.dst.data(), step.box, outputs);
    copy_box(dst_.in(buffers[1]), copy, step.box, outputs);
    return copy;
  }

  void slide(void* const* buffers, const Step& step, const Workspace& workspace) const {
    const Task& task = step.task;
    const Range outputs = channels(task.groups, filter_.outputs, task.columns);
    const Image src = src_for(buffers, step, workspace),
                dst = dst_for(buffers, step, outputs, workspace);
    const PixelBox met = window_.reach_inside(step.box, task.taps);
    for (int64_t group = task.groups.begin; group < task.groups.end; ++group) {
      const int64_t output = group * filter_.outputs + task.columns.begin;
      const int64_t input = filter_.span ? output : group * filter_.inputs + task.inputs.begin;
      float* weights =
          task.weights + filter_.index(group, task.columns.begin, {}, task.inputs.begin);
      for (int64_t n = step.box[0].begin; n < step.box[0].end; ++n) {
        slider_({Plane::of(src, met, n, input),
                 Plane::of(dst, step.box, n, output),
                 task.inputs.size(),
                 task.columns.size(),
                 {weights}});
      }
    }
    add_to_bias(step, dst, outputs, workspace);
  }

  // Along the first axis that has several pixels. An odd one is left to f32.
  void multiply_pairs(void* const* buffers, const Step& step, const Workspace& workspace) const {
    Step pairs = step, rest = step;
    const auto found = std::ranges::find_if(pairs.box, [](Range each) { return each.size() > 1; });
    if (found != pairs.box.end()) {
      pairs.paired_axis = found - pairs.box.begin();
      rest.box[pairs.paired_axis].begin = found->end -= found->size() % 2;
      rest.accumulate = true;
      multiply(buffers, pairs, workspace);
    }
    if (volume(rest.box) > 0) multiply(buffers, rest, workspace);
  }

  // All taps are one product, with zeros for padding; or each is one, on the pixels that it meets.
  void multiply(void* const* buffers, const Step& step, const Workspace& workspace) const {
    const Task& task = step.task;
    const Image src = src_for(buffers, step, workspace);
    const int64_t calls = task.groups.size() * divide_up(task.columns.size(), kPanel);
    const NextBox whole = next_box(buffers, step);
    PixelBox first_half = step.box;
    const int axis = step.paired_axis;
    const auto pair_halves = [&](const Image& copy, const PixelBox& box, int64_t stride) {
      const int64_t distance = first_half[axis].size() * stride * copy.strides[axis];
      pair_up(static_cast<float*>(copy.data), volume(box) * copy.strides[3] - distance, distance);
    };
    if (axis >= 0) {
      first_half[axis].end -= first_half[axis].size() / 2;
      pair_halves(src, window_.reach(step.box, task.taps), window_.strides[axis]);
    }
    int64_t call = 0;
    for_each_panel(task, [&](int64_t group, Range columns) {
      const Range outputs = channels({group, group + 1}, filter_.outputs, columns);
      const Panel panel{src, dst_for(buffers, step, outputs, workspace), group, columns};
      add_to_bias(step, panel.dst, outputs, workspace);
      if (axis >= 0) pair_halves(panel.dst, step.box, 1);
      const NextBox next = whole.part(calls, call++);
      const int64_t products = skips_padding_ ? volume(task.taps) : filter_.inputs > 0;
      for (int64_t index = 0; index < products; ++index) {
        const PixelBox taps = skips_padding_ ? point_of(task.taps, index) : task.taps;
        const PixelBox box =
            skips_padding_ ? window_.results_inside(step.box, corner(taps)) : first_half;
        multiply(step, panel, taps, box, next.part(products, index), workspace);
      }
    });
  }

  void multiply(const Step& step, const Panel& panel, const PixelBox& taps, const PixelBox& box,
                const NextBox& next, const Workspace& workspace) const {
    const Image &src = panel.src, &dst = panel.dst;
    const int64_t group = panel.group;
    const Range columns = panel.columns;
    const Range inputs = step.task.inputs;
    const int64_t output = group * filter_.outputs + columns.begin;
    const int64_t input = filter_.span ? output : group * filter_.inputs + inputs.begin;
    const int64_t origin = src.index(corner(window_.reach(box, taps)), input);

    float* weights =
        step.task.weights + filter_.index(group, columns.begin, corner(taps), inputs.begin);

    // A term is a run of evenly spaced pixels, or a single one where the tile takes no more.
    const Pixel src_steps = times(src.strides, window_.strides);
    Pixel lines = sizes(box);
    int64_t depth = 1;
    for (int axis = kPixelAxes - 1; axis >= 0 && !filter_.span; --axis) {
      const bool continues =
          src_steps[axis] == depth * src_steps[3] && dst.strides[axis] == depth * dst.strides[3];
      if (lines[axis] == 0 || (lines[axis] > 1 && !continues)) break;
      depth *= std::exchange(lines[axis], 1);
    }
    Term* end = workspace.terms.data();
    for_each_point(lines, 0, src_steps, dst.index(corner(box), output), dst.strides,
                   [&](int64_t a, int64_t b) { *end++ = {a, b}; });
    const std::span<const Term> terms(workspace.terms.data(), end);

    // The taps of a line are one run of inputs where they follow one another in both tensors.
    const Pixel tap_steps = times(src.strides, window_.dilations);
    const bool correlates = !filter_.span && !filter_.has_few_inputs;
    Pixel counts = sizes(taps);
    int64_t run = filter_.span ? 1 : inputs.size();
    if (correlates && run == filter_.inputs && tap_steps[3] == run)
      run *= std::exchange(counts[3], 1);
    if (correlates) {
      Term* last = workspace.runs.data();
      for_each_point(counts, origin, tap_steps, 0, filter_.tap_strides,
                     [&](int64_t a, int64_t c) { *last++ = {a, c}; });
      const float *a = static_cast<float*>(src.data), *b = static_cast<float*>(dst.data);
      const std::span<const Term> runs(workspace.runs.data(), last);
      return correlate({a, b, weights, src_steps[3], dst.strides[3], filter_.panel, runs, terms,
                        run, depth, columns.size(), step.accumulate, step.paired_axis >= 0,
                        next.src, next.dst});
    }

    int64_t *a_rows = workspace.src_rows.data(), *c_rows = workspace.result_rows.data();
    int64_t rows = 0;
    for_each_point(counts, origin, tap_steps, 0, filter_.tap_strides, [&](int64_t a, int64_t c) {
      for (int64_t i = 0; i < run; ++i, ++rows) {
        a_rows[rows] = a + i * src.channel_stride;
        c_rows[rows] = c + i * filter_.panel;
      }
    });
    const Contraction job{
        .rows = rows,
        .columns = columns.size(),
        .depth = depth,
        .a = {src.data, 0, src_steps[3]},
        .b = {{dst.data, dst.strides[3], 1}},
        .c = weights,
        .c_row_stride = 0,
        .accumulate = step.accumulate,
        .upcoming = next.src,
        .a_rows = a_rows,
        .c_rows = c_rows,
    };
    filter_.span ? correlate_in_groups(job, terms, filter_.span) : contract_batch(job, terms);
  }

  // A row of ones times dst.
  void add_to_bias(const Step& step, const Image& dst, Range outputs,
                   const Workspace& workspace) const {
    if (!step.task.bias) return;
    Pixel lines = sizes(step.box);
    const int64_t depth = std::exchange(lines[3], 1);
    Term* end = workspace.terms.data();
    for_each_point(lines, 0, {}, dst.index(corner(step.box), outputs.begin), dst.strides,
                   [&](int64_t a, int64_t b) { *end++ = {a, b}; });
    const View ones{const_cast<float*>(&kOne), 0, 0};
    contract_batch({1,
                    outputs.size(),
                    depth,
                    ones,
                    {{dst.data, dst.strides[3], 1}},
                    step.task.bias + outputs.begin,
                    0,
                    step.accumulate},
                   {workspace.terms.data(), end});
  }

  Partition<kPixelAxes - 1, 1> boxes_;
  Image src_, dst_;
  SlidingTaps window_;
  int64_t parts_, float_boxes_, weight_values_, bias_values_;
  bool copies_dst_, skips_padding_;
  Pixel box_parts_;
};

PRIMLIB_KERNEL(ConvolutionWeights);

}  // namespace
}  // namespace primlib
