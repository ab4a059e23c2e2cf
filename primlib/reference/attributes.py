"""Quantisation and post-ops, which carry the error bound along with the values."""

from collections.abc import Callable

import numpy as np

from primlib.core import post
from primlib.core.algorithms import Eltwise
from primlib.core.args import Arg
from primlib.core.dropout import kept_factor
from primlib.core.dtypes import Array, numpy_type
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.reference.definition import Inputs, Sampler
from primlib.reference.dropout import dropout_mask
from primlib.reference.expected import (
    ULP,
    Expected,
    carried,
    finite,
    loaded,
    parameter,
    rounded,
    within_f32,
)
from primlib.reference.functions import VALUES, evaluate

_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
}
_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}


def binary(algorithm: str, left: Expected, right: Expected) -> Expected:
    x, y = left.values, right.values
    slack = left.bound + right.bound
    if algorithm in _COMPARISONS:
        in_doubt = np.isinf(slack) | ((np.abs(x - y) <= slack) & (slack > 0))
        return Expected(1.0 * _COMPARISONS[algorithm](x, y), 1.0 * in_doubt)
    apply = _ARITHMETIC[algorithm]
    values = apply(x, y)
    if algorithm in ("add", "sub", "min", "max"):
        return rounded(values, slack)
    bound = carried(lambda end: apply(end, y), left, values)
    bound = bound + carried(lambda end: apply(x, end), right, values)
    if algorithm == "div":  # it may be a product with the rounded reciprocal
        is_power_of_two = np.abs(np.frexp(y)[0]) == 0.5
        bound = bound + finite(np.where(is_power_of_two, 0, ULP / 2) * np.abs(values))
    return rounded(values, bound)


def dequantised(arg: Arg, inputs: Inputs) -> Expected:
    """scale * (q - zero point)."""
    value = _with_operand("sub", loaded(inputs[arg]), inputs.get(Arg.zero_points(arg)))
    return _with_operand("mul", value, inputs.get(Arg.scales(arg)))


def dropped(problem: Problem[Op], inputs: Inputs, value: Expected) -> Expected:
    if not problem.attr.dropout:
        return value
    factor = parameter(problem, kept_factor(problem.attr.dropout))
    return binary("mul", within_f32(value), Expected(factor * dropout_mask(problem, inputs)))


def finished(problem: Problem[Op], inputs: Inputs, value: Expected) -> Expected:
    """A result after dropout, the post-ops and the quantisation of dst."""
    value = dropped(problem, inputs, value)
    for index, post_op in enumerate(problem.attr.post_ops):
        value = _post_op(problem, inputs, index, post_op, within_f32(value))
    value = _with_operand("div", value, inputs.get(Arg.scales(Arg.DST)))
    return _with_operand("add", value, inputs.get(Arg.zero_points(Arg.DST)))


def sample_attributes(problem: Problem[Op], sampler: Sampler) -> Inputs:
    """Operands small enough to leave the results in range, and no divisor near 0."""
    inputs = {}
    if problem.attr.dropout:
        inputs[Arg.DROPOUT_SEED] = sampler.generator.integers(-(2**31), 2**31, 1)
    for arg in map(Arg.scales, problem.attr.scales):
        inputs[arg] = sampler.normal(problem[arg], then=lambda x: 2 ** np.tanh(x))
    for arg in map(Arg.zero_points, problem.attr.zero_points):
        inputs[arg] = sampler.normal(problem[arg], then=lambda x: 4 * x + np.sign(x))
    for index, post_op in enumerate(problem.attr.post_ops):
        operand, condition = Arg.post_op(index), Arg.post_op_condition(index)
        if operand in problem:
            inputs[operand] = sampler.normal(problem[operand], then=lambda x: x + 0.6 * np.sign(x))
        if condition in problem:
            inputs[condition] = sampler.normal(problem[condition], then=lambda x: np.abs(x) > 0.6)
        if isinstance(post_op, post.Sum):
            dst = problem[Arg.DST]
            old = sampler.normal(dst, 3, dtype=post_op.dtype)
            inputs[Arg.DST] = old.view(numpy_type(dst.dtype))
    return inputs


def _post_op(
    problem: Problem[Op], inputs: Inputs, index: int, post_op: post.PostOp, value: Expected
) -> Expected:
    match post_op:
        case Eltwise(algorithm):
            return evaluate(problem, post_op, VALUES[algorithm], value)
        case post.Sum(scale, zero_point, dtype):
            old = loaded(inputs[Arg.DST].view(numpy_type(dtype or problem[Arg.DST].dtype)))
            if zero_point:
                old = binary("sub", old, loaded(np.array(zero_point, np.int32)))
            if scale != 1:
                old = binary("mul", old, Expected(np.array(parameter(problem, scale))))
            return binary("add", value, old)
        case post.BinaryPostOp(algorithm):
            return _with_operand(algorithm, value, inputs[Arg.post_op(index)])
        case post.PreluPostOp():
            return _with_operand("prelu", value, inputs[Arg.post_op(index)])
        case post.SelectPostOp():
            keep = inputs[Arg.post_op_condition(index)] != 0
            other = loaded(inputs[Arg.post_op(index)])
            return Expected(
                np.where(keep, value.values, other.values), np.where(keep, value.bound, other.bound)
            )


def _with_operand(algorithm: str, value: Expected, operand: Array | None) -> Expected:
    """An operand that is shorter than `value` on an axis, but not 1, has a value for each group."""
    if operand is None:
        return value
    for axis in range(-operand.ndim, 0):
        if operand.shape[axis] not in (1, value.values.shape[axis]):
            operand = operand.repeat(value.values.shape[axis] // operand.shape[axis], axis)
    return binary(algorithm, value, loaded(operand))
