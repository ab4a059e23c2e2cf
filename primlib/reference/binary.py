"""Binary operators and select."""

from functools import partial

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, UNSIGNED_TYPES, Array
from primlib.core.problem import Problem
from primlib.ops.binary import Binary
from primlib.reference.attributes import binary, dequantised, finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected


def compute(problem: Problem[Binary], inputs: Inputs) -> Outputs:
    left, right = (dequantised(arg, inputs) for arg in (Arg.SRC, Arg.SRC_1))
    is_exact = problem.op.is_exact(problem)
    if is_exact:
        left, right = Expected(left.values), Expected(right.values)
    if problem.op.algorithm == "select":
        keep = inputs[Arg.SRC_2] != 0
        value = Expected(*(np.where(keep, *parts) for parts in zip(left, right, strict=True)))
    else:
        value = binary(problem.op.algorithm, left, right)
    return {Arg.DST: Expected(value.values) if is_exact else finished(problem, inputs, value)}


def sample(problem: Problem[Binary], sampler: Sampler) -> Inputs:
    """Comparisons get a few values, so that many are equal. No divisor is near 0."""
    algorithm = problem.op.algorithm
    if algorithm in ("ge", "gt", "le", "lt", "eq", "ne"):
        # The second source may be one value, and some of the first must still lie beyond it.
        cuts = (0.67,) if algorithm in ("eq", "ne") else (0.43, 0.97)
        lowest = 2 if algorithm in ("lt", "ge") else 1
        return {
            Arg.SRC: sampler.normal(problem[Arg.SRC], then=lambda x: 1 + np.digitize(abs(x), cuts)),
            Arg.SRC_1: sampler.normal(problem[Arg.SRC_1], then=lambda x: lowest + (abs(x) > 0.67)),
        }
    is_whole, is_unsigned = (
        problem[Arg.DST].dtype in each for each in (INTEGER_TYPES, UNSIGNED_TYPES)
    )
    inputs = {}
    for arg, rise in ((Arg.SRC, 2.5), (Arg.SRC_1, 1.0)):
        spread = 4 if is_whole or problem[arg].dtype in INTEGER_TYPES else 1
        shift = rise * spread * is_unsigned
        inputs[arg] = sampler.normal(problem[arg], spread, partial(_clear_of_zero, shift))
    if Arg.SRC_2 in problem:
        inputs[Arg.SRC_2] = sampler.normal(problem[Arg.SRC_2], then=lambda x: np.abs(x) > 0.6)
    return inputs


def _clear_of_zero(shift: float, x: Array) -> Array:
    return np.asarray(x + shift + 0.6 * np.sign(x + shift))


DEFINITIONS = {Binary: Definition(compute, sample)}
