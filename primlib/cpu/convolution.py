"""Convolution on the CPU. Deconvolution is made of the same passes."""

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, decline_types
from primlib.cpu.convolutions.depthwise_planes import depthwise_planes
from primlib.cpu.convolutions.direct import direct_steps
from primlib.cpu.convolutions.direct_integers import settle_integers
from primlib.cpu.convolutions.direct_weights import gradient_steps
from primlib.cpu.convolutions.filter import (
    choose_filter,
    filter_format,
    multiplies_pairs,
    paired,
    spread_pixels,
)
from primlib.cpu.convolutions.pointwise import pointwise
from primlib.cpu.convolutions.winograd import winograd
from primlib.cpu.machine import Machine
from primlib.cpu.products.integers import integer_machine
from primlib.ops.convolution import (
    ConvolutionBackwardData,
    ConvolutionBackwardWeights,
    ConvolutionForward,
)
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import (
    channels_last,
    geometry,
    has_integers,
    lowered,
    weights_in,
)


def direct(problem: Problem[ConvolutionFamily], machine: Machine) -> Program:
    decline_types(problem, "f64")
    if problem.op.algorithm == "winograd":
        raise Declined("the algorithm is winograd")
    sizes = geometry(problem)
    src, weights, dst = problem.op.parts
    is_gradient = sizes.direction == "backward_weights"
    if has_integers(problem):
        machine = integer_machine(machine)
        problem, filter = settle_integers(machine, problem, sizes)
        layouts = {weights: weights_in(problem, filter_format(filter, sizes))}
    else:
        filter = choose_filter(machine, sizes, "f32" if is_gradient else problem[weights].dtype)
        if multiplies_pairs(machine, problem):
            filter = paired(filter, sizes, problem[src])
        layouts = {weights: weights_in(problem, filter_format(filter, sizes))}
        if layouts[weights].dtype != filter.dtype:
            layouts[weights] = layouts[weights].with_dtype(filter.dtype)
        if filter.slides and Arg.BIAS in problem and problem[Arg.BIAS].dtype == "bf16":
            layouts[Arg.BIAS] = MemoryDesc(problem[Arg.BIAS].dims, "f32")
    if Arg.DIFF_BIAS in problem:
        layouts[Arg.DIFF_BIAS] = MemoryDesc(problem[Arg.DIFF_BIAS].dims, "f32")
    for arg in (src, dst):
        if problem[arg].strides is None:
            dense = channels_last(problem[arg])
            is_spread = filter.span == 1 or (filter.slides and sizes.groups > 1)
            layouts[arg] = spread_pixels(dense) if is_spread else dense
    problem, conv = lowered(problem.using(layouts), sizes)
    steps = (gradient_steps if is_gradient else direct_steps)(machine, conv, filter)
    return Program(f"{machine.isa}:direct", problem.descs, steps)


PASSES = (winograd, pointwise, depthwise_planes, direct)

IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (ConvolutionForward, ConvolutionBackwardData, ConvolutionBackwardWeights), PASSES
)
