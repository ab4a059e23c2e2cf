"""Plans the native kernel `Convolution`: a direct pass, forward or backward to the data."""

import math
from typing import NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step, Temporary
from primlib.core.stages import Sum, View, operands, with_operands
from primlib.cpu.convolutions.direct_blocks import Prefetch, Slices, choose_blocks
from primlib.cpu.convolutions.direct_integers import (
    QuantisationPlan,
    in_steps,
    plan_quantisation,
    prepared,
)
from primlib.cpu.convolutions.filter import Filter, Image, image, in_words, nanoseconds, sampled
from primlib.cpu.convolutions.fusion import Fusion, with_bias, with_requantisation, with_residual
from primlib.cpu.convolutions.slider import SliderPlan, plan_slider
from primlib.cpu.convolutions.window_classes import WindowAxis, backward_axis, forward_axis
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.products.product_plan import GridAxis
from primlib.ops.convolution_passes import Convolution
from primlib.ops.window import Slide


class ConvolutionPlan(NamedTuple):
    filter: Filter
    slider: SliderPlan | None
    axes: list[WindowAxis]
    images: list[Image]
    partition: list[GridAxis]
    slices: Slices
    block_columns: int
    copied_values: int
    bias_offset: int | None
    accumulates: bool
    rectifies: bool
    integers: QuantisationPlan | None
    sum_type: DataType
    sums_in_result: bool
    prefetches: Prefetch
    epilogue: EpiloguePlan
    nanoseconds: float


def direct_steps(machine: Machine, conv: Convolution, filter: Filter) -> list[Step]:
    """The data is strided, and the weights have the layout of `filter`."""
    steps, weight_shift = list[Step](), 0
    if conv.integers:
        copies, conv, weight_shift = prepared(conv, filter)
        steps += [elementwise_step(machine, *copy) for copy in copies]
    if conv.geometry.groups > 1:
        conv = conv._replace(stages=with_operands(conv.stages, _by_channel, (machine, steps)))
        if conv.integers and conv.integers.weight_zeros:
            zeros = _by_channel(conv.integers.weight_zeros, (machine, steps))
            conv = conv._replace(integers=conv.integers._replace(weight_zeros=zeros))
    return [*steps, _step(machine, conv, filter, weight_shift)]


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


def _step(machine: Machine, conv: Convolution, filter: Filter, weight_shift: int) -> Step:
    sizes, source, result = conv.geometry, image(conv.given.desc), image(conv.result.desc)
    slides = [Slide(source=sizes.batch, result=sizes.batch), *sizes.window]
    if sizes.direction == "forward" and not filter.slides:
        source, slides = sampled(source, slides)
    axes = list(map(forward_axis if sizes.direction == "forward" else backward_axis, slides))
    if filter.step:
        source = in_steps(machine, conv, source, filter, weight_shift)
    elif filter.in_pairs and filter.channels % 2 == 0:
        source = in_words(source, 2)
    slider = plan_slider(machine, sizes, filter, source, result, not with_bias(conv.stages).stages)
    blocks = choose_blocks(machine, filter, axes, source, slider)
    slices = blocks.slices
    if filter.step and conv.integers and conv.integers.are_kept:
        slices = slices._replace(in_float=slices.total)

    fusion = _fusion(conv, filter, slices, result)
    if slider and slider.reads_halves:
        fusion = fusion._replace(sum_type="bf16")
    is_short = slices.total <= slices.in_float
    holds_sums = (result.dtype, result.channel_stride) == (fusion.sum_type, 1)
    reads_result = any(isinstance(stage, Sum) for stage in fusion.stages)
    sums_in_result = is_short and holds_sums and not reads_result
    if slider and not sums_in_result:
        slider = slider._replace(streams=False)
    bias, others = [fusion.bias] if fusion.bias else [], operands(fusion.stages)
    views = [conv.given, conv.weights, conv.result, *bias, *others]
    pixels = math.prod([axis.results for axis in axes])
    products = math.prod([axis.products for axis in axes])
    plan = ConvolutionPlan(
        filter,
        slider if slices.total == 1 else None,
        axes,
        [source, result, *[image(view.desc) for view in others]],
        blocks.partition,
        slices,
        blocks.columns,
        blocks.copied_values,
        fusion.bias and fusion.bias.desc.offset,
        fusion.accumulates,
        fusion.rectifies,
        conv.integers
        and plan_quantisation(machine, conv, filter, source, fusion, weight_shift, views),
        fusion.sum_type,
        sums_in_result,
        blocks.prefetches,
        plan_epilogue(fusion.stages, fusion.sum_type if is_short else "f32", result.dtype),
        nanoseconds(machine, filter, products, pixels),
    )
    return Step(machine.kernel("Convolution", plan), tuple([view.buffer for view in views]))


def _fusion(conv: Convolution, filter: Filter, slices: Slices, result: Image) -> Fusion:
    if conv.integers:
        if filter.keeps_sums and conv.integers.are_kept:
            return with_bias(conv.stages, "s32")
        if slices.total > slices.in_float:
            return Fusion(conv.stages, "s32")
        return with_requantisation(conv.stages, conv.integers.scales, result)
    if slices.total > slices.in_float:
        return Fusion(conv.stages)
    # The old result would be rounded again with each chain, so only a single one may start on it.
    is_one_chain = math.prod(filter.kernel) * filter.inputs <= filter.chain and slices.total == 1
    if is_one_chain and result.is_f32_channels_last and not filter.slides:
        return with_residual(with_bias(conv.stages))
    return with_bias(conv.stages)
