"""Convolution on the GPU. It has no Winograd form: direct sums keep that form's bound too.

Integers are multiplied as floats that hold their sums exactly: f32 in short sums, else f64.
"""

from collections.abc import Callable
from functools import partial

from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Step
from primlib.core.stages import View
from primlib.core.tags import Format
from primlib.gpu import convolution_direct, convolution_patches
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import ZERO
from primlib.gpu.product import allows_tf32
from primlib.gpu.rows import total_steps
from primlib.ops.convolution import (
    ConvolutionBackwardData,
    ConvolutionBackwardWeights,
    ConvolutionForward,
)
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_integers import centred, fits_f32
from primlib.ops.convolution_passes import (
    Convolution,
    channels_last,
    geometry,
    has_integers,
    lowered,
    weights_in,
)
from primlib.ops.convolution_phases import forward_passes

# A term costs the direct kernel about 3 instructions for each output, and a patch about 25.
_FEW_OUTPUTS = 8

_Planner = Callable[[Device, Convolution], list[Step]]


def direct(problem: Problem[ConvolutionFamily], device: Device) -> Program:
    sizes = geometry(problem)
    is_backward = sizes.direction == "backward_data"
    inputs, outputs = (
        (sizes.outputs, sizes.inputs) if is_backward else (sizes.inputs, sizes.outputs)
    )
    if outputs > _FEW_OUTPUTS or inputs * sizes.taps > convolution_direct.LONGEST_SUM:
        raise Declined(f"a group has {outputs} sums of {inputs * sizes.taps} terms at each pixel")
    planners = convolution_direct.forward_steps, convolution_direct.weights_steps
    return _program("cuda:direct", problem, device, *planners)


def cublas(problem: Problem[ConvolutionFamily], device: Device) -> Program:
    planners = convolution_patches.forward_steps, convolution_patches.weights_steps
    tf32 = allows_tf32(problem.attr) and not has_integers(problem)
    forward, weights = (partial(each, tf32=tf32) for each in planners)
    return _program("cuda:patches+cublas", problem, device, forward, weights)


def _program(
    name: str,
    problem: Problem[ConvolutionFamily],
    device: Device,
    forward: _Planner,
    weights: _Planner,
) -> Program:
    problem, conv = lowered(_strided(problem), geometry(problem))
    on_weights = conv.geometry.direction == "backward_weights"
    steps = []
    if conv.integers:
        copies, conv = centred(conv, "f32" if fits_f32(problem, conv.geometry) else "f64")
        for copy in copies:
            steps += map_steps(device, *copy)
    for one in [conv] if on_weights else forward_passes(conv):
        if one.src.desc.size and one.geometry.operations:
            steps += (weights if on_weights else forward)(device, one)
        else:
            steps += elementwise_steps(device, ZERO.then(one.stages, one.result), one.result)
    if conv.diff_bias and conv.diff_bias_terms:
        sums = conv.diff_bias.desc.reshape((1, *conv.diff_bias.desc.dims, 1, 1, 1))
        steps += total_steps(device, conv.diff_bias_terms, View(conv.diff_bias.buffer, sums))
    return Program(name, problem.descs, steps)


def _strided(problem: Problem[ConvolutionFamily]) -> Problem[ConvolutionFamily]:
    """Blocked and "any" tensors go channels last."""
    src, weights, dst = problem.op.parts
    layouts = {arg: channels_last(problem[arg]) for arg in (src, dst)}
    layouts[weights] = weights_in(problem, Format((0, 1, 3, 4, 5, 2)))
    # An axis of a single block has a stride, but cannot be cut or sampled.
    plain = [arg for arg in layouts if {len(axis) for axis in problem[arg].axes} == {1}]
    return problem.using({arg: desc for arg, desc in layouts.items() if arg not in plain})


IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (ConvolutionForward, ConvolutionBackwardData, ConvolutionBackwardWeights), (direct, cublas)
)
