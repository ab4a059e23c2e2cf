"""Resampling, one axis at a time, with positions as exact fractions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, Array
from primlib.core.problem import Problem
from primlib.ops.resampling import ResamplingBackward, ResamplingForward
from primlib.reference.attributes import finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, SUM_ERROR, ULP, Expected, finite


def forward(problem: Problem[ResamplingForward], inputs: Inputs) -> Outputs:
    def interpolate(values: Array, axis: int, size: int) -> Array:
        first, last, share = _taps(problem.op, axis, values.shape[-1], size)
        blend = values[..., first] * (1 - share) + values[..., last] * share
        return np.where(share > 0, blend, values[..., first])

    error = 10 * ULP if problem.op.algorithm == "linear" or problem.attr.post_ops else 0
    if problem[Arg.SRC].dtype == "s32" != problem[Arg.DST].dtype:
        error += ULP / 2
    value = _on_each_axis(interpolate, inputs[Arg.SRC], problem[Arg.DST].dims, error)
    return {Arg.DST: finished(problem, inputs, value)}


def backward(problem: Problem[ResamplingBackward], inputs: Inputs) -> Outputs:
    def spread(values: Array, axis: int, size: int) -> Array:
        first, last, share = _taps(problem.op, axis, size, values.shape[-1])
        sums, between = np.zeros((*values.shape[:-1], size)), share > 0
        np.add.at(sums.T, first, (values * (1 - share)).T)
        np.add.at(sums.T, last[between], (values * share).T[between])
        return sums

    dims = problem[Arg.DIFF_SRC].dims
    return {Arg.DIFF_SRC: _on_each_axis(spread, inputs[Arg.DIFF_DST], dims, SUM_ERROR)}


def _on_each_axis(
    resize: Callable[[Array, int, int], Array], given: Array, dims: tuple[int, ...], error: float
) -> Expected:
    both = np.stack([given.astype(np.float64), np.abs(given.astype(np.float64))])
    for axis, size in enumerate(dims[2:], 2 - len(dims)):
        both = resize(both.swapaxes(axis, -1), axis, size).swapaxes(axis, -1)
    return Expected(both[0], finite(error * both[1]) + SMALLEST_NORMAL * bool(error))


def _taps(op: Any, axis: int, source: int, result: int) -> tuple[Array, Array, Array]:
    """For each place of dst, the two places of src around it, and the later one's weight."""
    places, (reads, writes) = np.arange(result), op.proportion(axis, source, result)
    if op.algorithm == "nearest_floor":
        above, below = places * reads, max(writes, 1)
    elif op.align_corners:
        above, below = places * (source - 1), max(result - 1, 1)
    else:
        above, below = (2 * places + 1) * reads - writes, 2 * max(writes, 1)
    first, rest = np.divmod(np.clip(above, 0, (source - 1) * below), below)
    if op.algorithm == "linear":
        return first, first + (rest > 0), rest / below
    nearest = first + (op.algorithm == "nearest") * (2 * rest >= below)
    return nearest, nearest, np.zeros(result)


def sample(problem: Problem[ResamplingForward], sampler: Sampler) -> Inputs:
    is_integer = any(problem[arg].dtype in INTEGER_TYPES for arg in (Arg.SRC, Arg.DST))
    return {Arg.SRC: sampler.normal(problem[Arg.SRC], 20, lambda x: x + 20)} if is_integer else {}


DEFINITIONS = {
    ResamplingForward: Definition(forward, sample),
    ResamplingBackward: Definition(backward),
}
