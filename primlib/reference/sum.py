"""The weighted sum of tensors."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.sum import Sum
from primlib.reference.attributes import binary
from primlib.reference.concat import sample
from primlib.reference.definition import Definition, Inputs, Outputs
from primlib.reference.expected import Expected, loaded, parameter


def weighted_sum(problem: Problem[Sum], inputs: Inputs) -> Outputs:
    op, total = problem.op, Expected(np.zeros(()))
    for arg, scale in zip(op.source_args, op.scales or [1.0] * len(op.sources), strict=True):
        term = binary("mul", loaded(inputs[arg]), Expected(np.array(parameter(problem, scale))))
        total = binary("add", total, term)
    return {Arg.DST: total}


DEFINITIONS = {Sum: Definition(weighted_sum, sample)}
