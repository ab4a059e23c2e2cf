"""Reductions. Their errors are relative to the sum of the terms' magnitudes."""

import math

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, Array
from primlib.core.memory_desc import Dims
from primlib.core.problem import Problem
from primlib.ops.reduction import Reduction
from primlib.reference.attributes import finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import (
    SMALLEST_NORMAL,
    ULP,
    Expected,
    carried,
    exact_if_whole,
    finite,
    loaded,
    parameter,
    rounded,
    sum_error,
)


def reduction(problem: Problem[Reduction], inputs: Inputs) -> Outputs:
    op, kept, x = problem.op, problem[Arg.DST].dims, inputs[Arg.SRC].astype(np.float64)
    axes, count = _axes(kept), x.size // max(math.prod(kept), 1)
    if op.algorithm in ("min", "max"):
        initial = math.inf if op.algorithm == "min" else -math.inf
        value = rounded(getattr(x, op.algorithm)(axes, keepdims=True, initial=initial))
    elif op.algorithm == "mul":
        product = x.prod(axes, keepdims=True)
        value = Expected(product, finite(count * ULP / 2 * np.abs(product)) + SMALLEST_NORMAL)
    elif op.is_norm:
        value = _norm(
            problem,
            _power(Expected(np.abs(x), loaded(inputs[Arg.SRC]).bound), parameter(problem, op.p)),
        )
    else:
        value = total(Expected(x), kept)
        if op.algorithm == "mean":
            means = value.values / count
            value = Expected(means, finite(value.bound / np.float64(count) + ULP * np.abs(means)))
    if op.needs_f64(problem):
        value = exact_if_whole(problem, value)
    return {Arg.DST: finished(problem, inputs, value)}


def total(terms: Expected, kept: Dims) -> Expected:
    """The sums over the axes on which `kept` is 1."""
    count = terms.values.size // max(math.prod(kept), 1)
    errors = terms.bound + finite(sum_error(count) * np.abs(terms.values))
    return Expected(*(part.sum(_axes(kept), keepdims=True) for part in (terms.values, errors)))


def _axes(kept: Dims) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(kept) if size == 1)


def _norm(problem: Problem[Reduction], terms: Expected) -> Expected:
    op, (sums, bound) = problem.op, total(terms, problem[Arg.DST].dims)
    eps = parameter(problem, op.eps)
    sums = np.maximum(sums, eps) if op.algorithm.endswith("max") else sums + eps
    value = Expected(sums, bound + finite(ULP * np.abs(sums)))
    return value if "power" in op.algorithm else _power(value, 1 / op.p)


def _power(base: Expected, exponent: float) -> Expected:
    """The errors of the logarithm and of the exponent are magnified by the result's logarithm."""
    values = base.values**exponent
    error = finite(ULP * (4 + 2 * np.abs(np.log(values))) * values) + SMALLEST_NORMAL
    return Expected(values, error + carried(lambda end: np.abs(end) ** exponent, base, values))


def sample(problem: Problem[Reduction], sampler: Sampler) -> Inputs:
    """Values whose sum or product stays in the range of dst, and away from 0."""
    src, op = problem[Arg.SRC], problem.op
    count = max(src.size // max(problem[Arg.DST].size, 1), 1)
    if src.dtype not in INTEGER_TYPES:
        spread = count**-0.5 if op.algorithm == "mul" else 1
        return {
            Arg.SRC: sampler.normal(src, spread, np.exp if op.algorithm == "mul" else np.asarray)
        }
    if op.algorithm not in ("sum", "mul"):
        return {Arg.SRC: sampler.normal(src, 20, lambda x: np.sign(x) * 3 + x + 20)}

    def mostly_neutral(x: Array) -> Array:
        is_active = sampler.generator.random(x.shape) * count < (2 if op.algorithm == "mul" else 8)
        return np.where(is_active, np.sign(x) * 2, op.algorithm == "mul")

    return {Arg.SRC: sampler.normal(src, then=mostly_neutral)}


DEFINITIONS = {Reduction: Definition(reduction, sample)}
