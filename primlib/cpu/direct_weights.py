"""Plans the native kernel `ConvolutionWeights`: the gradients of the weights and the bias."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.memory_desc import Dims
from primlib.core.program import Step
from primlib.core.stages import View
from primlib.cpu.boxes import largest_box
from primlib.cpu.depthwise import MOST_CHANNELS, DepthwisePlan, gradient_boxes, plan_depthwise
from primlib.cpu.direct_blocks import FLOAT_CHAINS, MOST_COPIED
from primlib.cpu.filter import Filter, Image, image, nanoseconds, padded_channels, sampled
from primlib.cpu.machine import Machine
from primlib.cpu.product_plan import GridAxis
from primlib.cpu.tiles import LONGEST_CHAIN, divide_up, panel_columns
from primlib.ops.convolution_passes import Convolution
from primlib.ops.window import Slide

_BOX_PIXELS = 2 * LONGEST_CHAIN
# Pixels this many values apart crowd a few sets of the caches, so that a copy pays (on Zen 5); a
# copy of dst only if it serves many rows.
_PAGE, _MANY_ROWS = 1024, 192
# Parts of the depth make up this many tasks, where each has enough pixels to pay for its results.
_TASKS = 64
_PART_PIXELS = 1024
_MOST_PARTIAL_VALUES = 2**21


class ConvolutionWeightsPlan(NamedTuple):
    filter: Filter
    depthwise: DepthwisePlan | None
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
    nanoseconds: float


def gradient_steps(machine: Machine, conv: Convolution, filter: Filter) -> list[Step]:
    """The data is strided. The results are dense f32, the weights in the layout of `filter`."""
    sizes, bias = conv.geometry, conv.diff_bias
    if conv.weights.desc.size == 0:
        return bias_steps(machine, conv)
    slides = [Slide(source=sizes.batch, result=sizes.batch), *sizes.window]
    views, depthwise = [conv.src, conv.dst, conv.weights], plan_depthwise(sizes, filter)
    if bias and conv.diff_bias_terms is conv.dst:
        return [_step(machine, filter, slides, [*views, bias], depthwise)]
    return [_step(machine, filter, slides, views, depthwise), *bias_steps(machine, conv)]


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
    depthwise: DepthwisePlan | None = None,
) -> Step:
    src, slides = sampled(image(views[0].desc), slides)
    dst = image(views[1].desc)
    is_padded = any(slide.before > 0 or slide.overhang > 0 for slide in slides)
    if depthwise:
        copies_src = not src.is_f32_channels_last
    else:
        copies_src = filter.inputs > 0 and (
            is_padded or not _serves(src, filter, slides[-1].stride)
        )

    held = min(machine.l2_bytes // 12, 2**17)  # f32 values in a third of the second-level cache
    taps, inputs, groups, columns = _task_sizes(filter, slides, held, panel_columns(machine))
    is_crowded = (
        not filter.span and dst.strides[-1] % _PAGE == 0 and math.prod(taps) * inputs >= _MANY_ROWS
    )
    copies_dst = is_crowded or not dst.is_f32_channels_last
    if depthwise:
        taps = list(filter.kernel)
        columns = min(filter.outputs, filter.panel if copies_src or copies_dst else MOST_CHANNELS)
    channels = padded_channels(columns if filter.span else groups * inputs)

    def src_values(box: Sequence[int]) -> int:
        return channels * math.prod(map(_reach, slides, box, taps))

    lengths = [slide.result for slide in slides]
    if depthwise:
        boxes, float_boxes = gradient_boxes(machine, depthwise, lengths)
    else:
        box = largest_box(
            [max(length, 1) for length in lengths],
            lambda box: math.prod(box) <= _BOX_PIXELS and src_values(box) <= MOST_COPIED,
        )
        boxes = [GridAxis(length, 1, size, 0) for length, size in zip(lengths, box, strict=True)]
        float_boxes = FLOAT_CHAINS // divide_up(math.prod(box), LONGEST_CHAIN)
    box = [axis.longest_part for axis in boxes]
    partition = [
        GridAxis(max(filter.inputs, 1), 16, inputs, 0),
        *[GridAxis(*each, each[1], 24) for each in zip(filter.kernel[1:], taps[1:], strict=True)],
        GridAxis(filter.groups, 1, groups, 0),
        GridAxis(filter.outputs, panel_columns(machine), columns, 16),
    ]

    pixels, count = math.prod(lengths), math.prod(map(divide_up, lengths, box))
    values = views[2].desc.nbytes // 4 if filter.inputs else 0
    tasks = math.prod([divide_up(axis.length, axis.longest_part) for axis in partition])
    parts = min(_TASKS // tasks, pixels // _PART_PIXELS, _MOST_PARTIAL_VALUES // max(values, 1))
    _, strides, dilations, paddings, _, extents, _ = zip(*slides, strict=True)
    plan = ConvolutionWeightsPlan(
        filter,
        depthwise,
        src,
        dst,
        extents,
        strides,
        dilations,
        paddings,
        partition,
        boxes,
        1 << max(min(parts, count), 1).bit_length() - 1,
        float_boxes,
        values,
        views[3].desc.size if len(views) > 3 else 0,
        src_values(box) if copies_src else 0,
        copies_dst,
        nanoseconds(machine, filter, pixels * math.prod(filter.kernel), pixels),
    )
    return Step(machine.kernel("ConvolutionWeights", plan), tuple([view.buffer for view in views]))


def _task_sizes(
    filter: Filter, slides: list[Slide], held: int, panel: int
) -> tuple[list[int], int, int, int]:
    """The taps, inputs, groups and columns of the results that stay in cache together."""
    least = max(min(filter.inputs, 16), 1)

    def fits(taps: Sequence[int]) -> bool:
        # Dilation can spread the window of a single pixel over more than a copy may hold.
        spread = math.prod(map(_reach, slides, (1,) * len(slides), taps))
        return spread * 2048 <= MOST_COPIED * 2 and math.prod(taps) * least * panel <= 2 * held

    taps = largest_box(filter.kernel, fits)
    area = max(held // math.prod(taps), 1)
    if filter.span:
        return taps, filter.span, 1, min(filter.outputs, 256)
    # Each copy of src serves all columns, and each copy of dst all rows.
    columns = min(filter.outputs, max(min(math.isqrt(held), area // least) // panel, 1) * panel)
    inputs = min(max(filter.inputs, 1), max(min(area // columns, 448) // 16, 1) * 16)
    if inputs < filter.inputs or columns < filter.outputs:
        return taps, inputs, 1, columns
    return (
        taps,
        inputs,
        max(min(filter.groups, area // (inputs * columns), 256 // inputs), 1),
        columns,
    )


def _reach(slide: Slide, results: int, taps: int) -> int:
    return (results - 1) * slide.stride + (taps - 1) * slide.dilation + 1


def _serves(src: Image, filter: Filter, stride: int) -> bool:
    """Whether the tile reads src as fast where it lies as from a copy."""
    if filter.has_few_inputs:
        return src.dtype == "f32"
    return src.is_f32_channels_last and src.strides[-1] * stride % _PAGE != 0
