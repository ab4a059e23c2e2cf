"""Plans the native kernel `Convolution`: a direct pass, forward or backward to the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step, Temporary
from primlib.core.stages import Binary, Eltwise, Stage, Sum, View, operands, with_operands
from primlib.cpu.depthwise import DepthwisePlan, plan_depthwise
from primlib.cpu.direct_blocks import Prefetch, Slices, choose_blocks
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.filter import Filter, Image, image, nanoseconds, sampled
from primlib.cpu.machine import Machine
from primlib.cpu.product_plan import GridAxis
from primlib.cpu.tiles import LONGEST_CHAIN
from primlib.cpu.window_classes import WindowAxis, backward_axis, forward_axis
from primlib.ops.convolution_passes import Convolution
from primlib.ops.window import Slide

_RELU, _SUM = Eltwise("relu", 0.0, 0.0), Sum(1.0, 0, "f32")


class ConvolutionPlan(NamedTuple):
    filter: Filter
    depthwise: DepthwisePlan | None
    axes: list[WindowAxis]
    images: list[Image]
    partition: list[GridAxis]
    slices: Slices
    block_columns: int
    copied_values: int
    bias_offset: int | None
    accumulates: bool
    """Whether the tile adds what the result held, for a sum post-op."""
    rectifies: bool
    sums_in_result: bool
    prefetches: Prefetch
    epilogue: EpiloguePlan
    nanoseconds: float


def direct_steps(machine: Machine, conv: Convolution, filter: Filter) -> list[Step]:
    """The data is strided, and the weights have the layout of `filter`."""
    steps: list[Step] = []
    if conv.geometry.groups > 1:
        conv = conv._replace(stages=with_operands(conv.stages, _by_channel, (machine, steps)))
    return [*steps, _step(machine, conv, filter)]


def _by_channel(operand: View, plan: tuple[Machine, list[Step]]) -> View:
    """The operand with evenly spaced channels. Scales by group alone, or within one, are copied."""
    desc, (machine, steps) = operand.desc, plan
    assert desc.strides is not None
    channels = desc.dims[2]
    if channels == 1 or desc.strides[1] == channels * desc.strides[2]:
        return operand
    dims = (1, *desc.dims[1:3], 1, 1, 1)
    dense = MemoryDesc(dims, desc.dtype)
    copy = View(Temporary(dense.nbytes), dense)
    steps.append(
        elementwise_step(machine, View(operand.buffer, desc.submemory(dims, (0,) * 6)), [], copy)
    )
    return View(copy.buffer, dense.broadcast_to(desc.dims))


def _step(machine: Machine, conv: Convolution, filter: Filter) -> Step:
    sizes = conv.geometry
    slides = [Slide(source=sizes.batch, result=sizes.batch), *sizes.window]
    if sizes.direction == "forward":
        given, written = conv.src, conv.dst
        source, slides = sampled(image(given.desc), slides)
        axes = list(map(forward_axis, slides))
    else:
        given, written = conv.dst, conv.src
        source, axes = image(given.desc), list(map(backward_axis, slides))
    result = image(written.desc)
    depthwise = plan_depthwise(machine, sizes, filter)
    blocks = choose_blocks(machine, filter, axes, source, depthwise)

    is_short = blocks.slices.total <= blocks.slices.in_float
    bias, rectifies, stages = split_stages(conv.stages) if is_short else (None, False, conv.stages)
    # The old result would be rounded again with each chain, so only a single one may start on it.
    is_one_chain = (
        math.prod(filter.kernel) * filter.inputs <= LONGEST_CHAIN and blocks.slices.total == 1
    )
    accumulates = is_one_chain and result.is_f32_channels_last and not (depthwise or rectifies)
    accumulates = accumulates and list(stages) in ([_SUM], [_SUM, _RELU])
    if accumulates:
        rectifies, stages = len(stages) > 1, []
    sums_in_result = is_short and result.is_f32_channels_last and not _reads_result(stages)

    others = operands(stages)
    pixels = math.prod([axis.results for axis in axes])
    products = math.prod([axis.products for axis in axes])
    plan = ConvolutionPlan(
        filter,
        depthwise if blocks.slices.total == 1 else None,
        axes,
        [source, result, *[image(view.desc) for view in others]],
        blocks.partition,
        blocks.slices,
        blocks.columns,
        blocks.copied_values,
        bias and bias.desc.offset,
        accumulates,
        rectifies,
        sums_in_result,
        blocks.prefetches,
        plan_epilogue(stages, "f32", result.dtype),
        nanoseconds(machine, filter, products, pixels),
    )
    views = [given, conv.weights, written, *([bias] if bias else []), *others]
    return Step(machine.kernel("Convolution", plan), tuple([view.buffer for view in views]))


def split_stages(stages: Sequence[Stage]) -> tuple[View | None, bool, Sequence[Stage]]:
    """The bias and the ReLU that can be applied in registers, and the stages after them."""
    bias = _bias(stages[0]) if stages else None
    rest = list(stages[bool(bias) :])
    rectifies = rest[:1] == [_RELU]
    return bias, rectifies, rest[rectifies:]


def _bias(stage: Stage) -> View | None:
    """The operand of a stage that adds a row which the tile can read."""
    if isinstance(stage, Binary) and stage.algorithm == "add":
        row, (batch, _, _, *space) = image(stage.operand.desc), stage.operand.desc.dims
        moves = [
            stride for stride, size in zip(row.strides, (batch, *space), strict=True) if size > 1
        ]
        if row.is_f32_channels_last and not any(moves):
            return stage.operand
    return None


def _reads_result(stages: Sequence[Stage]) -> bool:
    return any(isinstance(stage, Sum) for stage in stages)
