"""A convolution of integers as one of floats, for sums that those hold exactly."""

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.problem import Problem
from primlib.core.program import Temporary
from primlib.core.stages import Binary, Stage, View, temporary_like
from primlib.ops.composite import Map
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import Convolution, Geometry


def fits_f32(problem: Problem[ConvolutionFamily], sizes: Geometry) -> bool:
    """Whether every sum stays below 2^24, as long as each zero point is a value of 8 bits."""
    largest = sizes.taps * (sizes.inputs if sizes.direction == "forward" else sizes.outputs)
    for arg in (Arg.SRC, Arg.WEIGHTS):
        is_signed = problem[arg].dtype == "s8"
        largest *= 383 if arg in problem.attr.zero_points else 128 if is_signed else 255
    has_wide_bias = problem[Arg.DST].dtype == "s32" and Arg.BIAS in problem
    return largest <= 2**24 and not (has_wide_bias and not problem.attr.scales)


def centred(conv: Convolution, dtype: DataType) -> tuple[list[Map], Convolution]:
    """The pass on its factors less their zero points, with the weights in `dtype`."""
    assert conv.integers
    data_zeros, weight_zeros, *_ = conv.integers
    is_forward = conv.geometry.direction == "forward"
    weights, stages = conv.weights, list[Stage]()
    if weight_zeros:
        zeros = weight_zeros.desc.permute((1, 2, 0, 3, 4, 5) if is_forward else (1, 0, 2, 3, 4, 5))
        stages = [Binary("sub", View(weight_zeros.buffer, zeros.broadcast_to(weights.desc.dims)))]
    copies = [Map(weights, stages, retyped(weights, dtype))]
    conv = conv._replace(weights=copies[0].dst, integers=None)
    if data_zeros and conv.given.desc.size:
        given, target = conv.given, temporary_like(conv.given, "f32")
        operand = View(data_zeros.buffer, data_zeros.desc.broadcast_to(given.desc.dims))
        copies.append(Map(given, [Binary("sub", operand)], target))
        conv = conv._replace(src=target) if is_forward else conv._replace(dst=target)
    return copies, conv


def retyped(weights: View, dtype: DataType) -> View:
    """A temporary with the same blocks, or a dense one for strided weights."""
    if weights.desc.offset or not weights.desc.is_dense:
        return temporary_like(weights, dtype)
    desc = weights.desc.with_dtype(dtype)
    return View(Temporary(desc.nbytes), desc)
