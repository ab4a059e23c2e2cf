"""Convolutions by Winograd's algorithm on tiles of 4 x 4, in all three directions.

The kernels transform the weights at each run, so those stay in an ordinary layout.
"""

import math

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Program, decline_types
from primlib.core.tags import Block, Format
from primlib.cpu.convolutions.direct_weights import bias_steps
from primlib.cpu.convolutions.filter import choose_filter, filter_format, multiplies_pairs, paired
from primlib.cpu.convolutions.winograd_blocks import STRIP, products
from primlib.cpu.convolutions.winograd_costs import direct_cycles, planar_cycles, winograd_cycles
from primlib.cpu.convolutions.winograd_parts import TAPS
from primlib.cpu.convolutions.winograd_plan import forward_step, gradient_steps
from primlib.cpu.machine import Machine
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import (
    Geometry,
    channels_last,
    geometry,
    has_integers,
    lowered,
    weights_in,
)
from primlib.ops.convolution_phases import forward_geometries, forward_passes

# The sums take one addition a chunk, and the transforms amplify their drift.
_MOST_CHUNKS = 32
_MOST_PHASES = 8
# With fewer, a window in parts takes 1.1 to 1.4 times as long as it does directly (Zen 5).
_FEWEST_TILES, _FEWEST_GRADIENT_TILES = 5, 10
# The direct algorithm is so much faster on pairs of bf16 (Zen 5).
_PAIRS_GAIN = 1.8


def winograd(problem: Problem[ConvolutionFamily], machine: Machine) -> Program:
    sizes = geometry(problem)
    passes = _checked_passes(problem, sizes)
    if problem.op.algorithm == "auto":
        if sizes.direction != "backward_weights" and any(
            products(each).chunks > _MOST_CHUNKS for each in passes
        ):
            raise Declined(f"it would add up over {_MOST_CHUNKS} chunks of channels in f32")
        if not _is_faster(problem, machine, sizes, passes):
            raise Declined("the direct algorithm is faster at these sizes")
    src, weights, dst = problem.op.parts
    layouts = {arg: channels_last(problem[arg]) for arg in (src, dst) if not problem[arg].strides}
    if not _suits(problem, sizes):
        layouts[weights] = weights_in(problem, _best_format(sizes))
    if Arg.DIFF_BIAS in problem:
        layouts[Arg.DIFF_BIAS] = MemoryDesc(problem[Arg.DIFF_BIAS].dims, "f32")
    problem, conv = lowered(problem.using(layouts), sizes)
    if sizes.direction == "backward_weights":
        steps = [*gradient_steps(machine, conv), *bias_steps(machine, conv)]
    else:
        steps = [forward_step(machine, each) for each in forward_passes(conv)]
    return Program(f"{machine.isa}:winograd", problem.descs, steps)


def _checked_passes(problem: Problem[ConvolutionFamily], sizes: Geometry) -> list[Geometry]:
    if problem.op.algorithm == "direct":
        raise Declined("the algorithm is 'direct'")
    if has_integers(problem):
        raise Declined("it would not be exact on integers")
    spatial_rank = problem[problem.op.parts[0]].rank - 2
    has_threes = all(slide[:3] == (TAPS, 1, 1) for slide in sizes.window[-spatial_rank:])
    if problem.op.algorithm == "winograd" and not (has_threes or _is_three_by_three(sizes)):
        raise Declined("the kernel is not 3, 3x3 or 3x3x3 with strides and dilation 1")
    _, height, width = sizes.window
    if height.kernel * width.kernel < TAPS or height.dilation > 1 or width.dilation > 1:
        raise Declined(f"the window is dilated, or has under {TAPS} taps in a plane")
    decline_types(problem, "f64")
    if not all(problem[arg].size for arg in problem.op.parts):
        raise Declined("a tensor is empty")
    if math.prod([slide.stride for slide in sizes.window]) > _MOST_PHASES:
        raise Declined("the strides are too long")
    if sizes.taps > _MOST_CHUNKS * TAPS**2:
        raise Declined("the window is too large")
    passes = list(forward_geometries(sizes))
    for depth, height, width in [each.window for each in passes]:
        # The guard would take ordinary data for uneven under so small a window.
        if height.kernel * width.kernel < TAPS or not depth.kernel:
            raise Declined(f"a phase of the strides has under {TAPS} taps in a plane")
        if not all(map(depth.results_inside, range(depth.kernel))):
            raise Declined("a plane of the window meets only padding")
    # The gradient of such a tap is exactly 0, which the transforms would blur.
    if sizes.direction == "backward_weights" and not all(
        slide.results_inside(tap) for slide in sizes.window for tap in range(slide.kernel)
    ):
        raise Declined("a tap meets only padding")
    return passes


def _is_faster(
    problem: Problem[ConvolutionFamily], machine: Machine, sizes: Geometry, passes: list[Geometry]
) -> bool:
    # With so few taps a part, as in 3 x 3 with a stride, the transforms take all that is saved.
    if sizes.taps < TAPS * sum([products(each).parts for each in passes]):
        return False
    if sizes.window[0].kernel == 1 and not _is_three_by_three(sizes):
        fewest = _FEWEST_GRADIENT_TILES if sizes.direction == "backward_weights" else _FEWEST_TILES
        if products(passes[0]).tiles < fewest:
            return False
    weights = problem[problem.op.parts[1]]
    filter = choose_filter(machine, sizes)
    reorders_weights = (
        _is_three_by_three(sizes)
        and not weights.is_any
        and weights != weights_in(problem, filter_format(filter, sizes))
    )
    cycles = sum([winograd_cycles(machine, each) for each in passes])
    src, _, dst = problem.op.parts
    for arg, stride in ((src, sizes.window[2].stride), (dst, 1)):
        if (strides := problem[arg].strides) and strides[1] != 1:
            is_source = (arg is src) != (sizes.direction == "backward_data")
            cycles += sum([planar_cycles(machine, each, stride, is_source) for each in passes])
    if multiplies_pairs(machine, problem) and paired(filter, sizes, problem[src]).in_pairs:
        cycles *= _PAIRS_GAIN
    return cycles < direct_cycles(machine, sizes, filter, reorders_weights)


def _is_three_by_three(sizes: Geometry) -> bool:
    return sizes.taps == TAPS**2 and all(slide[:2] == (TAPS, 1) for slide in sizes.window[1:])


def _suits(problem: Problem[ConvolutionFamily], sizes: Geometry) -> bool:
    """Whether the weights have one block at most on each channel axis, and none elsewhere.

    A gradient may pad only its last strip of columns. The taps of any other window than 3 x 3
    would have to be gathered one value at a time.
    """
    src, weights, _ = (problem[arg] for arg in problem.op.parts)
    if weights.is_any or not _is_three_by_three(sizes):
        return False
    first = weights.rank - src.rank
    if sizes.direction == "backward_weights":
        padded, columns = list(weights.dims), first + problem.op.is_transposed
        if weights.axes[columns][-1][:2] == (STRIP, 1):
            padded[columns] += -padded[columns] % STRIP
        if weights.padded_dims != tuple(padded):
            return False
    return all(
        len(axis) <= (2 if first <= place < first + 2 else 1)
        for place, axis in enumerate(weights.axes)
    )


def _best_format(sizes: Geometry) -> Format:
    """The channels that make the products' columns come last, in strips that are each one run."""
    columns, rows = (2, 1) if sizes.direction == "backward_data" else (1, 2)
    return Format((0, columns, rows, 3, 4, 5), (Block(columns, STRIP),))
