// A direct convolution, forward or backward to the data. Its buffers are the input, the weights,
// the result, the bias if the tile adds it, the epilogue's operands, and then any scales and zero
// points. primlib/cpu/convolutions/direct.py makes the plan.
//
// A task is a box of results and a range of their channels, over the whole depth:
//
//   for each slice of the taps and input channels:   copy the input, unless it serves as it is
//     for each block of the columns:
//       for each class of the box:                   one product, whose rows are pixels
//       after the last slice, apply the epilogue
#include <algorithm>
#include <optional>
#include <vector>

#include "base/float_mode.h"
#include "base/scratch.h"
#include "simd/small_weights.h"
#include "tiles/contraction/contraction_in_groups.h"
#include "tiles/convolution/depth_slices.h"
#include "tiles/convolution/direct_pass.h"
#include "tiles/convolution/image_levels.h"
#include "tiles/convolution/quantised_filter.h"
#include "tiles/convolution/window_classes.h"
#include "tiles/stages/epilogue.h"

namespace primlib {
namespace {

struct Task {
  PixelBox box;
  Range groups, columns;
};

// A slice of a task, with all that its products need.
struct Step {
  Task task;
  Slice slice;
  Segments segments;
  PixelBox reach;  // Of the input.
  Image input, sums;
  Image earlier;  // The sums of the other slices, where the last one writes bytes.
  void* weights;
  const float* bias;
  bool accumulate, is_last;
};

struct Workspace {
  Scratch<Segment> segments;
  Scratch<int64_t> input_rows, result_rows, earlier_rows;
  Scratch<Term> terms;
  Scratch<float> input, sums;
  Scratch<double> totals;
  std::optional<Corrections> corrections;  // For the integer tile.
  const QuantisedFilter* quantised;
};

class Convolution : public DirectPass {
 public:
  explicit Convolution(const Plan& plan)
      : DirectPass(plan),
        axes_(plan["axes"].items().begin(), plan["axes"].items().end()),
        epilogue_(plan["epilogue"]),
        slices_(plan["slices"], filter_),
        block_columns_(plan["block_columns"].integer()),
        bias_offset_(plan["bias_offset"].is_none() ? -1 : plan["bias_offset"].integer()),
        accumulates_(plan["accumulates"].flag()),
        rectifies_(plan["rectifies"].flag()),
        sums_in_result_(plan["sums_in_result"].flag()),
        prefetches_weights_(plan["prefetches"].text() == "weights"),
        prefetches_input_(plan["prefetches"].text() == "input"),
        sum_type_(data_type(plan["sum_type"])) {
    if (!plan["integers"].is_none()) integers_.emplace(plan["integers"]);
    for (const Plan& image : plan["images"].items()) images_.push_back(Image::from(image));
    for (int axis = 0; axis < kPixelAxes; ++axis) {
      segments_ += axes_[axis].segments.size();
      result_steps_[axis] = axes_[axis].result_step;
      input_steps_[axis] = axes_[axis].input_step;
      taps_apart_[axis] = axes_[axis].tap_step;
      tap_steps_[axis] = axes_[axis].tap_step * filter_.tap_strides[axis];
      inputs_per_tap_[axis] = axes_[axis].input_per_tap;
    }
  }

  void run(void* const* buffers) const override {
    const FlushDenormals guard;
    std::optional<QuantisedFilter> quantised;
    if (integers_) quantised.emplace(*integers_, filter_, buffers);
    const auto parts = partition_.choose(threads_for(nanoseconds_));
    const int64_t tasks = partition_.count(parts);
    const auto task_at = [&](int64_t index) {
      const auto [n, d, h, w, groups, columns] = partition_.task(parts, index);
      return Task{{n, d, h, w}, groups, columns};
    };
    parallel_for(tasks, nanoseconds_ / tasks, [&](int64_t begin, int64_t end) {
      Workspace workspace = workspace_for(task_at(0), quantised ? &*quantised : nullptr);
      for (int64_t index = begin; index < end; ++index) {
        compute(buffers, task_at(index), task_at((index + 1) % tasks), workspace);
      }
    });
  }

 private:
  Range result_channels(const Task& task) const {
    return channels(task.groups, filter_.outputs, task.columns);
  }

  // Whether the result is too narrow to hold the sums from one slice to the next.
  bool sums_apart() const { return slices_.count > 1 && size_of(sum_type_) == 1; }

  Workspace workspace_for(const Task& largest, const QuantisedFilter* quantised) const {
    const int64_t pixels = volume(largest.box), taps = volume(slices_[0].taps);
    const int64_t sums = pixels * padded_channels(result_channels(largest).size());
    const int64_t terms = taps * filter_.terms_per_tap(slices_.inputs);
    Workspace workspace{Scratch<Segment>(2 * segments_),
                        Scratch<int64_t>(pixels),
                        Scratch<int64_t>(pixels),
                        Scratch<int64_t>(sums_apart() ? pixels : 0),
                        Scratch<Term>(terms),
                        Scratch<float>(copied_values_),
                        Scratch<float>(sums_in_result_ && !sums_apart() ? 0 : sums),
                        Scratch<double>(slices_.count > slices_.in_float ? sums : 0),
                        {},
                        quantised};
    if (filter_.step) {
      workspace.corrections.emplace(*quantised, largest.groups.size(), block_columns_, taps, terms,
                                    pixels);
    }
    return workspace;
  }

  void compute(void* const* buffers, const Task& task, const Task& next_task,
               Workspace& workspace) const {
    Step step;
    step.task = task;
    step.weights = buffers[1];
    step.bias = bias_offset_ < 0 ? nullptr : static_cast<const float*>(buffers[3]) + bias_offset_;
    step.earlier = Image::scratch(workspace.sums.data(), task.box, result_channels(task));
    const int64_t blocks = divide_up(task.columns.size(), block_columns_);
    Upcoming next_input;
    for (int64_t index = 0, block = 0; index < slices_.count; ++index) {
      step.slice = slices_[index];
      step.accumulate = accumulates_ || index % slices_.in_float > 0;
      step.is_last = index + 1 == slices_.count;
      const bool in_result = sums_in_result_ && (step.is_last || !sums_apart());
      step.sums = in_result ? images_[1].in(buffers[2]) : step.earlier;
      find_input(images_[0].in(buffers[0]), workspace, step);
      if (prefetches_input_ && index == 0) {
        next_input =
            input_of(buffers[0], next_task, step.reach, workspace.segments.data() + segments_);
      }
      for (int64_t first = task.columns.begin; first < task.columns.end; first += block_columns_) {
        const Range columns{first, std::min(task.columns.end, first + block_columns_)};
        Upcoming upcoming;
        if (prefetches_input_) {
          upcoming = share(next_input, slices_.count * blocks, block++);
        } else if (prefetches_weights_ && columns.end < task.columns.end) {
          upcoming = filter_.runs(step.weights, task.groups.begin, columns.end, step.slice.taps,
                                  step.slice.inputs);
        } else if (prefetches_weights_) {
          const Task& owner = step.is_last ? next_task : task;
          const Slice slice = slices_[step.is_last ? 0 : index + 1];
          upcoming = filter_.runs(step.weights, owner.groups.begin, owner.columns.begin, slice.taps,
                                  slice.inputs);
        }
        slider_ ? slide(step, columns, workspace.quantised)
                : multiply_classes(step, columns, upcoming, workspace);
        if (step.is_last && slices_.count <= slices_.in_float) finish(buffers, step, columns);
      }
      if (slices_.count > slices_.in_float &&
          (step.is_last || (index + 1) % slices_.in_float == 0)) {
        const int64_t values = volume(task.box) * padded_channels(result_channels(task).size());
        (filter_.step ? carry<int32_t> : carry<float>)(workspace.sums.data(),
                                                       workspace.totals.data(), values,
                                                       index < slices_.in_float);
        if (step.is_last) finish(buffers, step, task.columns);
      }
    }
  }

  // Sets the segments and the input of a step.
  void find_input(const Image& input, Workspace& workspace, Step& step) const {
    Segment* room = workspace.segments.data();
    for (int axis = 0; axis < kPixelAxes; ++axis) {
      step.segments[axis] = axes_[axis].clip(step.task.box[axis], step.slice.taps[axis], room);
      room += step.segments[axis].size();
      step.reach[axis] = axes_[axis].reach(step.segments[axis]);
    }
    step.input = input;
    if (copied_values_ == 0) return;
    const Task& task = step.task;
    Range wanted = input_channels(task.groups, task.columns, step.slice.inputs);
    step.input = copy_layout(input, workspace.input.data(), step.reach, wanted);
    if (filter_.in_pairs) {
      return copy_pairs(input, step.input, step.reach, wanted, task.groups.end * filter_.channels);
    }
    if (filter_.width && filter_.channels && wanted.end > filter_.channels) {
      for_each_point(sizes(step.reach), step.input.index(corner(step.reach), wanted.end - kLanes),
                     step.input.strides, 0, {},
                     [&](int64_t last, int64_t) { store(workspace.input.data() + last, Vec{}); });
      wanted.end = filter_.channels;
    }
    if (!filter_.step) return copy_box(input, step.input, step.reach, wanted);
    copy_levels(input, step.input, step.reach, filter_.channels, task.groups,
                filter_.span ? wanted : step.slice.inputs, workspace.quantised->shift());
    if (!workspace.quantised->has_small_weights()) return;
    keep_low_bytes(step.input.data, volume(step.reach) * step.input.strides[3] * kStepDepth,
                   step.input.data);
    step.input.type = DataType::f16;  // For the size of a step.
  }

  Upcoming input_of(void* data, const Task& task, const PixelBox& held, Segment* room) const {
    PixelBox box;
    for (int axis = 0; axis < kPixelAxes; ++axis) {
      box[axis] =
          axes_[axis].reach(axes_[axis].clip(task.box[axis], {0, filter_.kernel[axis]}, room));
    }
    Range wanted = input_channels(task.groups, task.columns, {0, filter_.inputs});
    if (filter_.channels && copied_values_) {
      wanted = filter_.span ? task.columns
                            : channels(task.groups, filter_.channels, {0, filter_.channels});
    }
    return memory_of(images_[0].in(data), box, held, wanted);
  }

  void slide(const Step& step, Range columns, const QuantisedFilter* quantised) const {
    const PixelBox& box = step.task.box;
    for (int64_t group = step.task.groups.begin; group < step.task.groups.end; ++group) {
      const int64_t output = group * filter_.outputs + columns.begin;
      const int64_t input = filter_.span ? output : group * filter_.inputs;
      sliding::Operands operands{
          filter_.at(step.weights, filter_.index(group, columns.begin, {}, 0)),
          step.bias ? step.bias + output : nullptr, rectifies_};
      if (quantised) {
        operands.zero_points = quantised->zeros(output).of_a;
        operands.ending = quantised->ending(sum_type_, output);
      }
      for (int64_t n = box[0].begin; n < box[0].end; ++n) {
        slider_({Plane::of(step.input, step.reach, n, input), Plane::of(step.sums, box, n, output),
                 filter_.inputs, columns.size(), operands});
      }
    }
  }

  // Each class fetches a share of the upcoming memory that follows its share of the work.
  void multiply_classes(const Step& step, Range columns, const Upcoming& upcoming,
                        Workspace& workspace) const {
    if (workspace.corrections) {
      workspace.corrections->prepare(step.weights, step.task.groups, columns, step.slice.taps,
                                     step.slice.inputs);
    }
    double work = 1, done = 0;
    for (const auto& segments : step.segments) {
      int64_t products = 0;
      for (const Segment& segment : segments) products += segment.results * segment.taps;
      work *= std::max<int64_t>(products, 1);
    }
    int64_t fetched = 0;
    for_each_class(step.segments, [&](const WindowClass& each) {
      const Pixel products = times(each.results, each.taps);
      done += products[0] * products[1] * products[2] * products[3];
      const int64_t first = std::exchange(fetched, upcoming.count * done / work + 0.5);
      multiply(step, each, columns, share(upcoming, {first, fetched}), workspace);
    });
  }

  __attribute__((noinline)) void multiply(const Step& step, WindowClass each, Range columns,
                                          const Upcoming& upcoming, Workspace& workspace) const {
    const Image &input = step.input, &sums = step.sums;
    const Pixel taps = each.taps;
    // The taps of a line are one long term where they follow one another in both factors.
    int64_t depth = filter_.has_few_inputs ? 1 : step.slice.inputs.size();
    if (!filter_.has_few_inputs && !filter_.span && !filter_.width && each.taps[3] > 0 &&
        tap_steps_[3] == depth * filter_.panel &&
        input.strides[3] * inputs_per_tap_[3] == depth * input.channel_stride) {
      depth *= std::exchange(each.taps[3], 1);
    }
    const std::span<const Term> terms = terms_of(step, each, workspace.terms.data());
    if (terms.empty() && step.accumulate && !step.is_last) return;

    const auto rows_in = [&](const Image& image, const Pixel& first, const Pixel& steps,
                             const Scratch<int64_t>& room) {
      return ClassRows(each.results, image.index(first, 0), times(image.strides, steps),
                       room.data(), filter_.step);
    };
    const ClassRows a = rows_in(input, each.input, input_steps_, workspace.input_rows);
    const ClassRows c = rows_in(sums, each.result, result_steps_, workspace.result_rows);
    std::optional<ClassRows> old;
    if (step.is_last && sums_apart()) {
      old = rows_in(step.earlier, each.result, result_steps_, workspace.earlier_rows);
    }

    for (int64_t group = step.task.groups.begin; group < step.task.groups.end; ++group) {
      const int64_t output = group * filter_.outputs + columns.begin;
      const int64_t first_input = filter_.span ? filter_.input_at(output)
                                               : group * filter_.inputs + step.slice.inputs.begin;
      const int64_t weight = filter_.index(group, columns.begin, each.tap, step.slice.inputs.begin);
      const Contraction job{
          .rows = a.count,
          .columns = columns.size(),
          .depth = depth,
          .a = {advance(input.data, input.type, a.origin + first_input * input.channel_stride),
                a.stride, input.channel_stride},
          .b = {{filter_.at(step.weights, weight), filter_.panel, 1},
                filter_.type,
                filter_.panel_stride,
                filter_.in_pairs},
          .c = static_cast<float*>(advance(sums.data, sums.type, c.origin + output)),
          .c_row_stride = c.stride,
          .accumulate = step.accumulate,
          .upcoming = share(upcoming, step.task.groups.size(), group - step.task.groups.begin),
          .a_rows = a.table,
          .c_rows = c.table,
          .bias = step.bias && step.is_last ? step.bias + output : nullptr,
          .rectifies = rectifies_ && step.is_last,
      };
      if (workspace.corrections) {
        Requantisation ending =
            workspace.quantised->ending(step.is_last ? sum_type_ : DataType::s32, output);
        if (old) {
          ending.old_c = {workspace.sums.data() + old->origin + output, old->stride, 1};
          ending.old_rows = old->table;
        }
        ending.corrections =
            workspace.corrections->of(job, terms, group, each.tap, taps, taps_apart_);
        workspace.quantised->multiply(job, terms, ending);
      } else if (const QuantisedFilter* quantised = workspace.quantised) {
        contract_integer_channels(job, terms, input.type, quantised->zeros(output),
                                  quantised->ending(sum_type_, output));
      } else if (filter_.span) {
        contract_in_groups(job, terms, filter_.span);
      } else if (filter_.width) {
        contract_narrow(job, terms, filter_.width);
      } else {
        terms.size() == 1 ? contract(job) : contract_batch(job, terms);
      }
    }
  }

  std::span<const Term> terms_of(const Step& step, const WindowClass& each, Term* terms) const {
    const int64_t inputs = filter_.terms_per_tap(step.slice.inputs.size());
    const int64_t width = std::max(filter_.width, 1);
    const Term next_input{width * step.input.channel_stride, width * filter_.panel};
    size_t count = 0;
    for_each_point(each.taps, 0, times(step.input.strides, inputs_per_tap_), 0, tap_steps_,
                   [&](int64_t a, int64_t b) {
                     for (int64_t i = 0; i < inputs; ++i) {
                       terms[count++] = {a + i * next_input.a, b + i * next_input.b};
                     }
                   });
    return {terms, count};
  }

  void finish(void* const* buffers, const Step& step, Range columns) const {
    if (sums_in_result_ && !epilogue_.has_stages()) return;
    void* const* operands = buffers + (bias_offset_ < 0 ? 3 : 4);
    Image images[2 + Epilogue::kMaxOperands];
    images[0] = step.sums;
    images[1] = images_[1].in(buffers[2]);
    for (size_t i = 2; i < images_.size(); ++i) images[i] = images_[i].in(operands[i - 2]);
    const Range range = channels(step.task.groups, filter_.outputs, columns);
    for_each_run(step.task.box, range.begin, {images, images_.size()},
                 [&](const View* views, int64_t pixels) {
                   epilogue_.apply(views[0], views[1], views + 2, pixels, range.size());
                 });
  }

  std::vector<WindowAxis> axes_;
  Epilogue epilogue_;
  std::optional<QuantisationPlan> integers_;
  std::vector<Image> images_;  // The input, the result, and the epilogue's operands.
  DepthSlices slices_;
  Pixel result_steps_, input_steps_, taps_apart_, tap_steps_, inputs_per_tap_;
  int64_t block_columns_, bias_offset_;
  int64_t segments_ = 0;
  bool accumulates_, rectifies_, sums_in_result_, prefetches_weights_, prefetches_input_;
  DataType sum_type_;
};

PRIMLIB_KERNEL(Convolution);

}  // namespace
}  // namespace primlib
