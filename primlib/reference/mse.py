"""The squared error, forward and backward."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.problem import Problem
from primlib.ops.mse import MseBackward, MseForward, sample_count
from primlib.reference.definition import Definition, Inputs, Outputs
from primlib.reference.expected import SMALLEST_NORMAL, ULP, Expected, finite, sum_error


def forward(problem: Problem[MseForward], inputs: Inputs) -> Outputs:
    errors, samples = _errors(inputs), sample_count(problem)
    length = errors.size // max(samples, 1)
    squares = np.moveaxis(errors, problem.op.batch_axis, 0).reshape(samples, length) ** 2
    values = squares.sum(1) / 2
    bound = (sum_error(length) + 2 * ULP) * values + length * SMALLEST_NORMAL
    return {Arg.DST: Expected(values, finite(bound))}


def backward(problem: Problem[MseBackward], inputs: Inputs) -> Outputs:
    values = _errors(inputs) / sample_count(problem)
    return {Arg.DIFF_SRC: Expected(values, finite(2 * ULP * np.abs(values) + SMALLEST_NORMAL))}


def _errors(inputs: Inputs) -> Array:
    return inputs[Arg.SRC].astype(np.float64) - inputs[Arg.TARGET].astype(np.float64)


DEFINITIONS = {MseForward: Definition(forward), MseBackward: Definition(backward)}
