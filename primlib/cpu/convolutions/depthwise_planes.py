"""Plans the native kernel `DepthwisePlanes`, whose vectors hold the columns of a plane."""

from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.layout import divide_up
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Program, Step
from primlib.core.stages import Sum, operands
from primlib.cpu.convolutions.direct_weights import bias_steps
from primlib.cpu.convolutions.filter import Image, image
from primlib.cpu.convolutions.fusion import with_bias
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import Convolution, Geometry, geometry, lowered

_KERNELS = 3, 5
# Each band reads some lines of its neighbours. The kernel's sums in f32 allow no taller one.
_LOWEST_BAND, _TALLEST_BAND = 16, 64
# Cycles to transpose a vector of data for the other kernels, to finish a vector of results here,
# and to start a strip with one tap (Zen 5).
_TRANSPOSING, _FINISHING, _STARTING = 5, 2, 4.5


class DepthwisePlanesPlan(NamedTuple):
    taps: int
    stride: int
    spread: int
    is_gradient: bool
    top: int
    left: int
    images: list[Image]
    weights: Image
    input_sizes: Dims
    result_sizes: Dims
    channels: int
    bands: int
    lines_ahead: int
    bias_offset: int | None
    rectifies: bool
    epilogue: EpiloguePlan
    band_nanoseconds: float


def depthwise_planes(problem: Problem[ConvolutionFamily], machine: Machine) -> Program:
    src, weights, dst = problem.op.parts
    for data in (problem[src], problem[dst]):
        if data.rank != 4 or data.dtype != "f32" or not data.strides or data.strides[-1] != 1:
            raise Declined("the data is not in planes of f32")
    if problem.op.algorithm == "winograd" or problem[weights].dtype != "f32":
        raise Declined("the algorithm is winograd, or the weights are not f32")
    sizes = geometry(problem)
    _check_window(machine, sizes)
    plain = [arg for arg in (weights, Arg.DIFF_BIAS) if arg in problem]
    layouts = {arg: MemoryDesc(problem[arg].dims, "f32") for arg in plain}
    problem, conv = lowered(problem.using(layouts), sizes)
    if any(isinstance(stage, Sum) for stage in conv.stages):
        raise Declined("it would overwrite what a sum post-op adds")
    steps = [_step(machine, conv), *bias_steps(machine, conv)]
    return Program(f"{machine.isa}:planes", problem.descs, steps)


def _check_window(machine: Machine, sizes: Geometry) -> None:
    _, height, width = sizes.window
    kernel, stride, dilation = width[:3]
    if (sizes.inputs, sizes.outputs) != (1, 1) or not (
        sizes.operations and height.source * width.source
    ):
        raise Declined("it is not depthwise, or has nothing to sum")
    if height[:3] != width[:3] or kernel not in _KERNELS or stride > 2 or dilation > 1:
        raise Declined("the window is not a dense 3x3 or 5x5 with a stride of 1 or 2")
    is_backward = sizes.direction == "backward_data"
    lines, columns = (each.source if is_backward else each.result for each in (height, width))
    products, loads = kernel**2 / 2, kernel * stride**2
    each_vector = max(products, loads) + _FINISHING + kernel**2 * _STARTING / lines
    transposed = (products + (1 + stride**2) * _TRANSPOSING) * columns / machine.lanes
    if each_vector * divide_up(columns, machine.lanes) >= transposed:
        raise Declined("the lines would leave too many lanes empty")


def _step(machine: Machine, conv: Convolution) -> Step:
    sizes, fusion = conv.geometry, with_bias(conv.stages)
    _, height, width = sizes.window
    taps, stride = width.kernel, width.stride
    weights = image(conv.weights.desc.permute((1, 0, 2, 3, 4, 5)))
    is_backward = sizes.direction == "backward_data"
    given, result = (conv.dst, conv.src) if is_backward else (conv.src, conv.dst)
    top, left = (taps - 1 - each.before if is_backward else each.before for each in (height, width))
    if is_backward:
        last = weights.offset + (taps - 1) * sum(weights.strides[2:])
        weights = weights._replace(offset=last, strides=tuple([-each for each in weights.strides]))

    *_, lines, columns = result.desc.dims
    line_bytes = 4 * (given.desc.size + result.desc.size) // (sizes.batch * sizes.groups * lines)
    band = min(max(machine.l1_bytes // 3 // line_bytes, _LOWEST_BAND), _TALLEST_BAND)
    bands = divide_up(lines, band)
    bias, others = [fusion.bias] if fusion.bias else [], operands(fusion.stages)
    plan = DepthwisePlanesPlan(
        taps,
        stride=1 if is_backward else stride,
        spread=stride if is_backward else 1,
        is_gradient=sizes.direction == "backward_weights",
        top=top,
        left=left,
        images=[image(view.desc) for view in (given, result, *others)],
        weights=weights,
        input_sizes=(sizes.batch, *given.desc.dims[3:]),
        result_sizes=(sizes.batch, *result.desc.dims[3:]),
        channels=sizes.groups,
        bands=bands,
        lines_ahead=divide_up(lines, bands),
        bias_offset=fusion.bias and fusion.bias.desc.offset,
        rectifies=fusion.rectifies,
        epilogue=plan_epilogue(fusion.stages, "f32", "f32"),
        band_nanoseconds=lines / bands * divide_up(columns, machine.lanes) * taps**2 / 4,
    )
    views = [given, conv.weights, result, *bias, *others]
    return Step(machine.kernel("DepthwisePlanes", plan), tuple([view.buffer for view in views]))
