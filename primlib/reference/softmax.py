"""Softmax and log-softmax, forward and backward."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, Array, convert
from primlib.core.problem import Problem
from primlib.ops.softmax import SoftmaxBackward, SoftmaxForward
from primlib.reference.attributes import dequantised, finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, ULP, Expected, finite, sum_error


def softmax(src: Expected, axis: int, algorithm: str) -> Expected:
    peak = src.values.max(axis, keepdims=True, initial=-np.inf)
    shifted = src.values - peak
    powers = np.exp(shifted)
    total = powers.sum(axis, keepdims=True)
    # Relative errors: of each power, from its argument and from exp, and then of their sum.
    power_error = finite(src.bound + ULP * (4 - shifted))
    total_error = (powers * power_error).sum(axis, keepdims=True) / total
    error = power_error + total_error + sum_error(shifted.shape[axis]) + 2 * ULP
    if algorithm == "logsoftmax":
        logarithm = np.log(total)
        return Expected(shifted - logarithm, finite(error + 5 * ULP * logarithm))
    values = powers / total
    if algorithm == "softmax_inf_as_zero":
        values = np.where(peak == -np.inf, 0.0, values)
    return Expected(values, finite(values * error + SMALLEST_NORMAL))


def forward(problem: Problem[SoftmaxForward], inputs: Inputs) -> Outputs:
    value = softmax(dequantised(Arg.SRC, inputs), problem.op.axis, problem.op.algorithm)
    return {Arg.DST: finished(problem, inputs, value)}


def softmax_gradient(dst: Array, diff_dst: Array, axis: int, algorithm: str) -> Expected:
    y, dy, is_log = dst.astype(np.float64), diff_dst.astype(np.float64), algorithm == "logsoftmax"
    share, terms = (np.exp(y), dy) if is_log else (y, dy * y)
    total = terms.sum(axis, keepdims=True)
    values = dy - share * total if is_log else y * (dy - total)
    magnitude = np.abs(terms).sum(axis, keepdims=True)
    total_error = (sum_error(y.shape[axis]) + 6 * ULP) * magnitude
    bound = np.abs(share) * total_error + ULP * np.abs(terms) + SMALLEST_NORMAL * (1 + magnitude)
    return Expected(values, finite(bound))


def backward(problem: Problem[SoftmaxBackward], inputs: Inputs) -> Outputs:
    axis, algorithm = problem.op.axis, problem.op.algorithm
    return {Arg.DIFF_SRC: softmax_gradient(inputs[Arg.DST], inputs[Arg.DIFF_DST], axis, algorithm)}


def sample_forward(problem: Problem[SoftmaxForward], sampler: Sampler) -> Inputs:
    """Under an integer dst, a scale that spreads the results over its range."""
    src, dst_scale = problem[Arg.SRC], Arg.scales(Arg.DST)
    is_integer = problem[Arg.DST].dtype in INTEGER_TYPES
    inputs = {Arg.SRC: sampler.normal(src, 1 if is_integer else 3)}
    if is_integer and dst_scale in problem and not problem.attr.post_ops:
        is_log = problem.op.algorithm == "logsoftmax"
        scale = 0.1 if is_log else 0.03 / max(src.dims[problem.op.axis], 1)
        inputs[dst_scale] = np.full(problem[dst_scale].dims, scale)
    return inputs


def sample_backward(problem: Problem[SoftmaxBackward], sampler: Sampler) -> Inputs:
    dst = problem[Arg.DST]
    shares: Array = sampler.normal(dst, then=np.exp, dtype="f32")
    shares /= shares.sum(problem.op.axis, keepdims=True)
    is_log = problem.op.algorithm == "logsoftmax"
    return {Arg.DST: convert(np.log(shares) if is_log else shares, dst.dtype)}


DEFINITIONS = {
    SoftmaxForward: Definition(forward, sample_forward),
    SoftmaxBackward: Definition(backward, sample_backward),
}
