"""Binary operators and select."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES
from primlib.core.problem import Problem
from primlib.ops.binary import Binary
from primlib.reference.attributes import binary, dequantised, finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected


def compute(problem: Problem[Binary], inputs: Inputs) -> Outputs:
    left, right = (dequantised(arg, inputs) for arg in (Arg.SRC, Arg.SRC_1))
    if problem.op.algorithm == "select":
        keep = inputs[Arg.SRC_2] != 0
        value = Expected(*(np.where(keep, *parts) for parts in zip(left, right, strict=True)))
    else:
        value = binary(problem.op.algorithm, left, right)
    return {Arg.DST: finished(problem, inputs, value)}


def sample(problem: Problem[Binary], sampler: Sampler) -> Inputs:
    """Comparisons get two values, so that many are equal. No divisor is near 0."""
    sources = [arg for arg in (Arg.SRC, Arg.SRC_1, Arg.SRC_2) if arg in problem]
    if problem.op.algorithm in ("ge", "gt", "le", "lt", "eq", "ne"):
        return {arg: sampler.normal(problem[arg], then=lambda x: 1 + (x > 0)) for arg in sources}
    inputs = {}
    for arg in sources:
        spread = 5 if problem[arg].dtype in INTEGER_TYPES else 1
        inputs[arg] = sampler.normal(problem[arg], spread, then=lambda x: x + 0.6 * np.sign(x))
    if Arg.SRC_2 in problem:
        inputs[Arg.SRC_2] = sampler.normal(problem[Arg.SRC_2], then=lambda x: np.abs(x) > 0.6)
    return inputs


DEFINITIONS = {Binary: Definition(compute, sample)}
