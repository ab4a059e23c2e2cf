"""PReLU, forward and backward."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES
from primlib.core.problem import Problem
from primlib.ops.prelu import PreluBackward, PreluForward
from primlib.reference.attributes import binary
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import loaded, rounded
from primlib.reference.reduction import total


def forward(problem: Problem[PreluForward], inputs: Inputs) -> Outputs:
    return {Arg.DST: binary("prelu", loaded(inputs[Arg.SRC]), loaded(inputs[Arg.WEIGHTS]))}


def backward(problem: Problem[PreluBackward], inputs: Inputs) -> Outputs:
    x, slopes, dy = (inputs[arg].astype(np.float64) for arg in (Arg.SRC, Arg.WEIGHTS, Arg.DIFF_DST))
    return {
        Arg.DIFF_SRC: rounded(np.where(x > 0, dy, dy * slopes)),
        Arg.DIFF_WEIGHTS: total(rounded(np.minimum(x, 0) * dy), slopes.shape),
    }


def sample(problem: Problem[PreluForward], sampler: Sampler) -> Inputs:
    src = problem[Arg.SRC]
    return {Arg.SRC: sampler.normal(src, 20 if src.dtype in INTEGER_TYPES else 1)}


DEFINITIONS = {PreluForward: Definition(forward, sample), PreluBackward: Definition(backward)}
