"""Concat. A source with no scale is copied exactly, up to the last rounding."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.concat import Concat
from primlib.reference.attributes import dequantised
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected


def concat(problem: Problem[Concat], inputs: Inputs) -> Outputs:
    parts = [
        dequantised(arg, inputs)
        if Arg.scales(arg) in inputs
        else Expected(inputs[arg].astype(np.float64))
        for arg in problem.op.source_args
    ]
    values = np.concatenate([part.values for part in parts], problem.op.axis)
    bounds = [np.broadcast_to(part.bound, part.values.shape) for part in parts]
    return {Arg.DST: Expected(values, np.concatenate(bounds, problem.op.axis))}


def sample(problem: Problem[Concat], sampler: Sampler) -> Inputs:
    """Mostly positive and well above 1, so that little is lost in any type of dst."""
    args = problem.op.source_args
    return {arg: sampler.normal(problem[arg], 12, then=lambda x: x + 16) for arg in args}


DEFINITIONS = {Concat: Definition(concat, sample)}
