"""Plans the native kernel `ConvolutionWeights`: the gradients of the weights and the bias."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.core.memory_desc import Dims
from primlib.core.program import Step
from primlib.core.stages import View
from primlib.cpu.convolutions.boxes import largest_box, whole
from primlib.cpu.convolutions.direct_blocks import FLOAT_CHAINS, MOST_COPIED
from primlib.cpu.convolutions.filter import (
    Filter,
    Image,
    image,
    nanoseconds,
    padded_channels,
    sampled,
)
from primlib.cpu.convolutions.slider import SliderPlan, gradient_boxes, is_crowded, plan_slider
from primlib.cpu.convolutions.window_classes import forward_axis
from primlib.cpu.machine import Machine
from primlib.cpu.products.product_plan import GridAxis
from primlib.cpu.products.tiles import LONGEST_CHAIN, panel_columns
from primlib.ops.convolution_passes import Convolution
from primlib.ops.window import Slide

_BOX_PIXELS = 4 * LONGEST_CHAIN
# Pixels this many values apart crowd a few sets of the caches, so that a copy pays (on Zen 5).
_PAGE = 1024
# Parts of the depth make up this many tasks, where each has enough pixels to pay for its results.
_TASKS = 64
_PART_PIXELS = 1024
# To start a line of a box takes as long as so many pixels.
_LINE_OVERHEAD = 4
_MOST_PARTIAL_VALUES = 2**21
# The channels of src in a task: a box of them is about half of the second-level cache, or less.
_MOST_INPUTS, _GROUPED_CHANNELS = 448, 256
# The depthwise gradients of so many are at most 320 KB.
_DEPTHWISE_CHANNELS = 1024


class _Task(NamedTuple):
    """The results that stay in cache together."""

    taps: list[int]
    inputs: int
    groups: int
    columns: int


class ConvolutionWeightsPlan(NamedTuple):
    filter: Filter
    slider: SliderPlan | None
    src: Image
    dst: Image
    extents: Dims
    strides: Dims
    dilations: Dims
    paddings: Dims
    partition: list[GridAxis]
    boxes: list[GridAxis]
    parts: int
    float_boxes: int
    weight_values: int
    bias_values: int
    copied_values: int
    copies_dst: bool
    skips_padding: bool
    nanoseconds: float


def gradient_steps(machine: Machine, conv: Convolution, filter: Filter) -> list[Step]:
    """The data is strided. The results are dense f32, the weights in the layout of `filter`."""
    sizes, bias = conv.geometry, conv.diff_bias
    if conv.weights.desc.size == 0:
        return bias_steps(machine, conv)
    slides = [Slide(source=sizes.batch, result=sizes.batch), *sizes.window]
    views = [conv.src, conv.dst, conv.weights]
    slider = plan_slider(machine, sizes, filter, image(conv.src.desc), image(conv.dst.desc))
    if bias and conv.diff_bias_terms is conv.dst and not (slider and slider.reads_halves):
        return [_step(machine, filter, slides, [*views, bias], slider)]
    return [_step(machine, filter, slides, views, slider), *bias_steps(machine, conv)]


def bias_steps(machine: Machine, conv: Convolution) -> list[Step]:
    """The gradient of a bias alone, in dense f32: that of a convolution with no inputs."""
    bias, terms = conv.diff_bias, conv.diff_bias_terms
    if not (bias and terms and bias.desc.size):
        return []
    batch, _, _, *space = terms.desc.dims
    slides = [Slide(source=size, result=size) for size in (batch, *space)]
    empty = Filter("f32", 0, 1, 0, bias.desc.size, panel_columns(machine), (1,) * 4)
    return [_step(machine, empty, slides, [terms, terms, bias, bias])]


def _step(
    machine: Machine,
    filter: Filter,
    slides: list[Slide],
    views: list[View],
    slider: SliderPlan | None = None,
) -> Step:
    src, dst = image(views[0].desc), image(views[1].desc)
    if not slider:
        src, slides = sampled(src, slides)
    is_padded = any(slide.before > 0 or slide.overhang > 0 for slide in slides)
    converts = bool(slider and slider.reads_halves)
    serves = converts or _serves(src, filter, slides[-1].stride)
    # A product for each tap needs enough rows.
    is_large = filter.inputs >= 24 and _has_long_sums(slides)
    skips_padding = is_padded and serves and is_large
    needs_zeros = is_padded and not (slider or skips_padding)
    copies_src = filter.inputs > 0 and (needs_zeros or not serves)

    task = _task_sizes(machine, filter, slides)
    copies_dst = not (converts or dst.is_f32_channels_last)
    if slider and filter.span:
        widest = filter.panel if copies_src or copies_dst else _DEPTHWISE_CHANNELS
        task = _Task(list(filter.kernel), 1, 1, min(filter.outputs, widest))
    channels = padded_channels(task.columns if filter.span else task.groups * task.inputs)

    def src_values(box: Sequence[int]) -> int:
        return channels * math.prod(map(_reach, slides, box, task.taps))

    def is_held(box: Sequence[int]) -> bool:
        if filter.span and not (copies_src or copies_dst):  # Each value is read once.
            return True
        values = src_values(box) + math.prod(box) * task.groups * task.columns
        return values <= machine.l2_bytes // 8

    lengths = [slide.result for slide in slides]
    if slider:
        boxes, float_boxes = gradient_boxes(slider, lengths, is_held)
    else:
        boxes, float_boxes = _boxes(lengths, src_values, filter.in_pairs)
    partition = _partition(machine, filter, task)
    pixels, values = math.prod(lengths), views[2].desc.nbytes // 4 if filter.inputs else 0
    boxes[-1] = boxes[-1]._replace(overhead=_LINE_OVERHEAD)
    _, strides, dilations, paddings, _, extents, _ = zip(*slides, strict=True)
    plan = ConvolutionWeightsPlan(
        filter,
        slider,
        src,
        dst,
        extents,
        strides,
        dilations,
        paddings,
        partition,
        boxes,
        parts=_parts(_count(partition), pixels, values),
        float_boxes=float_boxes,
        weight_values=values,
        bias_values=views[3].desc.size if len(views) > 3 else 0,
        copied_values=src_values([axis.longest_part for axis in boxes]) if copies_src else 0,
        copies_dst=copies_dst,
        skips_padding=skips_padding,
        nanoseconds=nanoseconds(machine, filter, pixels * math.prod(filter.kernel), pixels),
    )
    return Step(machine.kernel("ConvolutionWeights", plan), tuple([view.buffer for view in views]))


def _parts(tasks: int, pixels: int, values: int) -> int:
    """Of the pixels: a power of two, which most counts of threads share evenly."""
    parts = min(_TASKS // tasks, pixels // _PART_PIXELS)
    if tasks == 1 and 2 * pixels >= _PART_PIXELS:  # Two threads would have little else to share.
        parts = max(parts, 2)
    parts = max(min(parts, _MOST_PARTIAL_VALUES // max(values, 1)), 1)
    return 1 << parts.bit_length() - 1


def _has_long_sums(slides: list[Slide]) -> bool:
    """Whether a product for each tap pays: on long lines, or on short ones with much padding."""
    if slides[-1].result >= 12:
        return True
    inside = math.prod([forward_axis(slide).products / slide.kernel for slide in slides])
    return 24 <= inside < 0.8 * math.prod([slide.result for slide in slides])


def _task_sizes(machine: Machine, filter: Filter, slides: list[Slide]) -> _Task:
    held = min(machine.l2_bytes // 12, 2**17)  # f32 values in a third of the second-level cache
    panel, least = panel_columns(machine), max(min(filter.inputs, 16), 1)

    def fits(taps: Sequence[int]) -> bool:
        # Dilation can spread the window of a single pixel over more than a copy may hold.
        spread = math.prod(map(_reach, slides, (1,) * len(slides), taps))
        is_held = math.prod(taps) * least * panel <= 2 * held
        return is_held and spread * padded_channels(_MOST_INPUTS) <= MOST_COPIED

    taps = list(filter.kernel) if filter.slides else largest_box(filter.kernel, fits)
    if filter.span:
        return _Task(taps, filter.span, 1, min(filter.outputs, _GROUPED_CHANNELS))
    # Each copy of src serves all columns, and each copy of dst all rows.
    area = max(held // math.prod(taps), 1)
    side = math.isqrt(held)
    widest = side if 2 * filter.outputs > 3 * side else 2 * side  # Two parts would be uneven.
    columns = min(filter.outputs, whole(min(widest, area // least), panel))
    inputs = min(max(filter.inputs, 1), whole(min(area // columns, _MOST_INPUTS), 16))
    groups = min(filter.groups, area // (inputs * columns), _GROUPED_CHANNELS // inputs)
    is_whole = inputs >= filter.inputs and columns == filter.outputs
    return _Task(taps, inputs, max(groups, 1) if is_whole else 1, columns)


def _partition(machine: Machine, filter: Filter, task: _Task) -> list[GridAxis]:
    """The overheads are those of fetching dst for the rows, and src for the columns."""
    _, *taps = zip(filter.kernel, task.taps, strict=True)
    return [
        GridAxis(max(filter.inputs, 1), 16 if task.inputs > 96 else 8, task.inputs, 0),
        *[GridAxis(length, block, block, 8) for length, block in taps],
        GridAxis(filter.groups, 1, task.groups, 0),
        GridAxis(filter.outputs, panel_columns(machine), task.columns, 16),
    ]


def _boxes(
    lengths: Sequence[int], src_values: Callable[[Sequence[int]], int], in_pairs: bool
) -> tuple[list[GridAxis], int]:
    """The boxes of dst, and how many of them can be summed in f32."""
    box = largest_box(
        [max(length, 1) for length in lengths],
        lambda box: math.prod(box) <= _BOX_PIXELS and src_values(box) <= MOST_COPIED,
    )
    axes = [GridAxis(length, 1, size, 0) for length, size in zip(lengths, box, strict=True)]
    # Pixels that find no partner take a chain more.
    return axes, FLOAT_CHAINS // (divide_up(math.prod(box), LONGEST_CHAIN) + in_pairs)


def _count(axes: Sequence[GridAxis]) -> int:
    return math.prod([divide_up(axis.length, axis.longest_part) for axis in axes])


def _reach(slide: Slide, results: int, taps: int) -> int:
    return (results - 1) * slide.stride + (taps - 1) * slide.dilation + 1


def _serves(src: Image, filter: Filter, stride: int) -> bool:
    """Whether the tile reads src as fast where it lies as from a copy."""
    if filter.has_few_inputs:
        return src.dtype == "f32" and not is_crowded(src)
    return src.is_f32_channels_last and (filter.slides or src.strides[-1] * stride % _PAGE != 0)
