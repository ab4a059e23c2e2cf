"""Group normalisation, forward and backward."""

from primlib.core.problem import Problem
from primlib.ops.group_normalization import (
    GroupNormalization,
    GroupNormalizationBackward,
    GroupNormalizationForward,
    sets_of,
)
from primlib.reference.definition import Definition, Inputs, Outputs
from primlib.reference.normalization import sample
from primlib.reference.sample_normalization import outputs_of


def compute(problem: Problem[GroupNormalization], inputs: Inputs) -> Outputs:
    return outputs_of(problem, inputs, sets_of(problem), centres=True)


DEFINITIONS = dict.fromkeys(
    (GroupNormalizationForward, GroupNormalizationBackward), Definition(compute, sample)
)
