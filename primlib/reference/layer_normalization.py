"""Layer normalisation, forward and backward."""

from primlib.core.problem import Problem
from primlib.ops.layer_normalization import (
    LayerNormalization,
    LayerNormalizationBackward,
    LayerNormalizationForward,
    sets_of,
)
from primlib.reference.definition import Definition, Inputs, Outputs
from primlib.reference.normalization import sample
from primlib.reference.sample_normalization import outputs_of


def compute(problem: Problem[LayerNormalization], inputs: Inputs) -> Outputs:
    return outputs_of(problem, inputs, sets_of(problem), centres=not problem.op.rms)


DEFINITIONS = dict.fromkeys(
    (LayerNormalizationForward, LayerNormalizationBackward), Definition(compute, sample)
)
