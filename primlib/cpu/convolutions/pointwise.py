"""A 1 x 1 convolution with plain weights or planar data, as a matrix product with no copies."""

import math

from primlib.core import layout
from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Program, decline_types
from primlib.core.stages import View, with_operands
from primlib.cpu.convolutions.direct_weights import bias_steps
from primlib.cpu.machine import Machine
from primlib.cpu.products.product import product_steps
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import geometry, has_integers, lowered
from primlib.ops.product import Product, transposed

# So many pixels fill the vectors of a product better than channels, and need no transposing.
_WIDE_PLANE = 256


def pointwise(problem: Problem[ConvolutionFamily], machine: Machine) -> Program:
    if problem.op.algorithm == "winograd":
        raise Declined("the algorithm is winograd")
    src, weights = [problem[arg] for arg in problem.op.parts[:2]]
    if weights.dims[2 - src.rank :] != (1,) * (src.rank - 2):
        raise Declined("the kernel is not 1x1")
    is_planar = all(_has_wide_planes(problem[arg]) for arg in problem.op.parts[::2])
    may_choose = weights.is_any and (is_planar or _is_one_vector(problem, machine))
    if weights.strides is None and not may_choose:
        raise Declined("the weights are not strided")
    decline_types(problem, "f64")
    if has_integers(problem):
        raise Declined("it multiplies floats")
    sizes = geometry(problem)
    if any(each.stride > 1 or each.before or each.overhang for each in sizes.window):
        raise Declined("there are strides or padding")
    if sizes.groups != 1 or not sizes.operations:
        raise Declined("there are groups, or nothing to sum")
    if Arg.DIFF_BIAS in problem:
        bias = problem[Arg.DIFF_BIAS]
        problem = problem.using({Arg.DIFF_BIAS: bias.with_tag("a").with_dtype("f32")})
    problem, conv = lowered(problem, sizes)

    matrix = View(conv.weights.buffer, conv.weights.desc.reshape((sizes.outputs, sizes.inputs)))
    if sizes.direction == "backward_weights":
        product = Product(
            transposed(_pixels(conv.dst, 1)), _pixels(conv.src, 1), _stacked(matrix, 1)
        )
    else:
        given = conv.src if sizes.direction == "forward" else conv.dst
        right = transposed(matrix) if sizes.direction == "forward" else matrix
        product = Product(
            _pixels(given, sizes.batch),
            _stacked(right, sizes.batch),
            _pixels(conv.result, sizes.batch),
            with_operands(conv.stages, _pixels, sizes.batch),
        )
    steps = [*product_steps(machine, product), *bias_steps(machine, conv)]
    return Program(f"{machine.isa}:pointwise", problem.descs, steps)


def _has_wide_planes(data: MemoryDesc) -> bool:
    return bool(data.strides and data.strides[1] != 1) and math.prod(data.dims[2:]) >= _WIDE_PLANE


def _is_one_vector(problem: Problem[ConvolutionFamily], machine: Machine) -> bool:
    """Of f32 at each pixel. Tables of rows then cost the direct pass up to a quarter (Zen 5)."""
    src, _, dst = [problem[arg] for arg in problem.op.parts]
    return problem.op.parts[1] in problem.inputs and all(
        data.dtype == "f32"
        and machine.lanes // 2 <= data.dims[1] <= machine.lanes
        and (data.is_any or (data.strides and data.strides[1] == 1))
        for data in (src, dst)
    )


def _pixels(view: View, items: int) -> View:
    """Data as so many matrices of pixels by channels."""
    desc = view.desc.permute((0, 3, 4, 5, 1, 2))
    dims = (items, math.prod(desc.dims[:4]) // items, desc.dims[-1])
    axes = layout.reshaped(desc.axes, desc.dims, dims)
    matrices = desc.with_axes(dims, axes) if axes else None
    if matrices is None or matrices.strides is None:
        raise Declined("the pixels are not evenly spaced")
    return View(view.buffer, matrices)


def _stacked(matrix: View, items: int) -> View:
    return View(matrix.buffer, matrix.desc.broadcast_to((items, *matrix.desc.dims)))
