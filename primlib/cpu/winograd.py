"""3 x 3 convolutions by Winograd's algorithm on tiles of 4 x 4, in all three directions.

The kernels transform the weights at each run, so those stay in an ordinary layout.
"""

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Program, decline_types
from primlib.core.tags import Block, Format
from primlib.cpu.direct_weights import bias_steps
from primlib.cpu.filter import choose_filter, filter_format
from primlib.cpu.machine import Machine
from primlib.cpu.winograd_blocks import CHUNK, TAPS, products
from primlib.cpu.winograd_costs import direct_cycles, winograd_cycles
from primlib.cpu.winograd_plan import convolution_step, gradient_step
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import Geometry, channels_last, geometry, lowered, weights_in

# The sums take one addition a chunk, and the transforms amplify their drift.
_MOST_SUMMED = 32 * CHUNK


def winograd(problem: Problem[ConvolutionFamily], machine: Machine) -> Program:
    sizes = geometry(problem)
    _check(problem, sizes)
    if problem.op.algorithm == "auto":
        if sizes.direction != "backward_weights" and products(sizes).rows > _MOST_SUMMED:
            raise Declined(f"it would sum over {_MOST_SUMMED} channels in f32")
        if not _is_faster(problem, machine, sizes):
            raise Declined("the direct algorithm is faster at these sizes")
    src, weights, dst = problem.op.parts
    layouts = {arg: channels_last(problem[arg]) for arg in (src, dst) if not problem[arg].strides}
    if not _suits(problem[weights], problem[src].rank - 2, sizes):
        layouts[weights] = weights_in(problem, _best_format(sizes))
    if Arg.DIFF_BIAS in problem:
        layouts[Arg.DIFF_BIAS] = MemoryDesc(problem[Arg.DIFF_BIAS].dims, "f32")
    problem, conv = lowered(problem.using(layouts), sizes)
    if sizes.direction == "backward_weights":
        steps = [gradient_step(machine, conv), *bias_steps(machine, conv)]
    else:
        steps = [convolution_step(machine, conv)]
    return Program(f"{machine.isa}:winograd", problem.descs, steps)


def _check(problem: Problem[ConvolutionFamily], sizes: Geometry) -> None:
    if problem.op.algorithm == "direct":
        raise Declined("the algorithm is 'direct'")
    decline_types(problem, "f64")
    depth, *plane = sizes.window
    if any(slide[:3] != (TAPS, 1, 1) for slide in plane):
        raise Declined("the kernel is not 3x3 with strides and dilation 1")
    if (depth.kernel, depth.source, depth.result, depth.before) != (1, 1, 1, 0):
        raise Declined("the data has three spatial axes")
    if not all(problem[arg].size for arg in problem.op.parts):
        raise Declined("a tensor is empty")


def _is_faster(problem: Problem[ConvolutionFamily], machine: Machine, sizes: Geometry) -> bool:
    weights = problem[problem.op.parts[1]]
    filter = choose_filter(machine, sizes)
    reorders_weights = not weights.is_any and weights != weights_in(
        problem, filter_format(filter, sizes)
    )
    return winograd_cycles(machine, sizes) < direct_cycles(machine, sizes, filter, reorders_weights)


def _suits(weights: MemoryDesc, spatial_rank: int, sizes: Geometry) -> bool:
    """Whether the channel axes alone have blocks, one each, and a gradient has no padding."""
    if weights.is_any:
        return False
    if sizes.direction == "backward_weights" and weights.padded_dims != weights.dims:
        return False
    first = weights.rank - spatial_rank - 2
    return all(
        len(axis) <= (2 if first <= place < first + 2 else 1)
        for place, axis in enumerate(weights.axes)
    )


def _best_format(sizes: Geometry) -> Format:
    """The channels that make the products' columns come last, in chunks that are each one run."""
    columns, rows = (2, 1) if sizes.direction == "backward_data" else (1, 2)
    if (sizes.inputs if sizes.direction == "backward_data" else sizes.outputs) % CHUNK:
        return Format((0, rows, 3, 4, 5, columns))
    return Format((0, columns, rows, 3, 4, 5), (Block(columns, CHUNK),))
