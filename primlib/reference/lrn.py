"""Local response normalisation, forward and backward."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.problem import Problem
from primlib.ops.lrn import LrnBackward, LrnForward
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, ULP, Expected, finite, sum_error


def lrn(problem: Problem[Any], inputs: Inputs) -> Outputs:
    op, x = problem.op, inputs[Arg.SRC].astype(np.float64)
    axes, scale = op.window_axes(x.ndim), op.scale(x.ndim)

    def window_sums(terms: Array, before: int) -> Array:
        for axis in axes if x.size else ():
            reaches = (before, op.local_size - 1 - before)
            sides = [min(reach, x.shape[axis] - 1) for reach in reaches]
            padded = np.pad(terms, [sides if each == axis else (0, 0) for each in range(x.ndim)])
            terms = sliding_window_view(padded, sum(sides) + 1, axis).sum(-1)
        return terms

    base = op.k + scale * window_sums(x * x, op.local_size // 2)
    factor = base**-op.beta
    summing = sum_error(op.local_size ** len(axes)) + 2 * ULP
    relative = (abs(op.beta) + 2) * summing + ULP * (4 + 2 * np.abs(np.log(factor)))
    if Arg.DST in problem:
        return {
            Arg.DST: Expected(x * factor, finite(relative * np.abs(x * factor)) + SMALLEST_NORMAL)
        }
    own = inputs[Arg.DIFF_DST].astype(np.float64) * factor
    terms, slope, mirrored = own * x / base, -2 * scale * op.beta * x, (op.local_size - 1) // 2
    errors = np.abs(own) * relative + np.abs(slope) * window_sums(
        np.abs(terms) * relative, mirrored
    )
    values = own + slope * window_sums(terms, mirrored)
    return {Arg.DIFF_SRC: Expected(values, finite(errors) + SMALLEST_NORMAL)}


def sample(problem: Problem[Any], sampler: Sampler) -> Inputs:
    """Large enough that the squares matter beside k."""
    spread = min(abs(problem.op.alpha or 1) ** -0.5, 100)
    return {Arg.SRC: sampler.normal(problem[Arg.SRC], spread)}


DEFINITIONS = dict.fromkeys((LrnForward, LrnBackward), Definition(lrn, sample))
