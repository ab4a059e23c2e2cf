"""Softmax and log-softmax, forward and backward."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, UNSIGNED_TYPES, Array, convert
from primlib.core.post import BinaryPostOp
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
    """Inputs that spread the results over the range of dst, whichever scales are given."""
    src, dst_scale = problem[Arg.SRC], Arg.scales(Arg.DST)
    length, is_log = max(src.dims[problem.op.axis], 1), problem.op.algorithm == "logsoftmax"
    is_integer = problem[Arg.DST].dtype in INTEGER_TYPES
    spread = (1 if is_integer else 3) / sampler.scale(Arg.SRC)
    inputs = {Arg.SRC: sampler.normal(src, spread)}
    if src.dtype in INTEGER_TYPES and spread < 1:  # Only a row's largest values count.
        inputs[Arg.SRC] = sampler.normal(src, then=lambda x: 1 + (np.abs(x) > 0.3))
    if not is_integer:
        return inputs
    if problem.attr.post_ops:
        return inputs | _sample_operands(problem, sampler, length)
    if dst_scale in problem and not sampler.is_given(dst_scale):
        inputs[dst_scale] = np.full(problem[dst_scale].dims, 0.1 if is_log else 0.03 / length)
    elif not is_log and sampler.scale(Arg.DST) * length > 2:
        # Even shares would round to 0, so a few values of each row take nearly all.
        ranks = sampler.generator.random(src.dims).argsort(problem.op.axis)
        is_peak = ranks < 1 / sampler.scale(Arg.DST)
        inputs[Arg.SRC] = inputs[Arg.SRC].astype(np.float32) + is_peak * max(8 * spread, 2)
    return inputs


def _sample_operands(
    problem: Problem[SoftmaxForward], sampler: Sampler, length: int
) -> dict[Arg, Array]:
    """Terms and factors that lift small shares and negative logarithms to positive integers."""
    sizes = {"add": 12, "mul": -2 if problem.op.algorithm == "logsoftmax" else 2 * length}
    return {
        Arg.post_op(index): sizes[post_op.algorithm]
        * sampler.normal(problem[Arg.post_op(index)], then=lambda x: 1 + np.abs(x), dtype="f32")
        for index, post_op in enumerate(problem.attr.post_ops)
        if isinstance(post_op, BinaryPostOp) and post_op.algorithm in sizes
    }


def reached_share(problem: Problem[SoftmaxForward], inputs: Inputs) -> float:
    """A row's shares add up to 1, and their logarithms are not positive."""
    dst, post_ops = problem[Arg.DST], problem.attr.post_ops
    length, scale = dst.dims[problem.op.axis], float(np.mean(inputs.get(Arg.scales(Arg.DST), 1)))
    if problem.op.algorithm != "logsoftmax":
        is_coarse = dst.dtype in INTEGER_TYPES and not post_ops and scale * length > 2
        return 2 / (scale * length) if is_coarse else 1.0
    if length == 1:
        return float(any(getattr(each, "algorithm", "") != "mul" for each in post_ops))
    return float(bool(post_ops) or dst.dtype not in UNSIGNED_TYPES or scale < 0)


def sample_backward(problem: Problem[SoftmaxBackward], sampler: Sampler) -> Inputs:
    """A lone share of 1 would have no gradient, so it is left as drawn."""
    dst = problem[Arg.DST]
    shares: Array = sampler.normal(dst, then=np.exp, dtype="f32")
    if dst.dims[problem.op.axis] > 1:
        shares /= shares.sum(problem.op.axis, keepdims=True)
    is_log = problem.op.algorithm == "logsoftmax"
    return {Arg.DST: convert(np.log(shares) if is_log else shares, dst.dtype)}


DEFINITIONS = {
    SoftmaxForward: Definition(forward, sample_forward, reached_share=reached_share),
    SoftmaxBackward: Definition(backward, sample_backward),
}
