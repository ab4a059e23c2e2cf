"""Layer normalisation on the GPU."""

from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program
from primlib.gpu.device import Device
from primlib.gpu.sample_normalization import normalization_steps
from primlib.ops.layer_normalization import (
    LayerNormalization,
    LayerNormalizationBackward,
    LayerNormalizationForward,
    lowered,
)


def by_rows(problem: Problem[LayerNormalization], device: Device) -> Program:
    norm = lowered(problem)
    return Program(
        "cuda:layer_normalization", norm.problem.descs, normalization_steps(device, norm)
    )


IMPLEMENTATIONS: Implementations = {
    LayerNormalizationForward: (by_rows,),
    LayerNormalizationBackward: (by_rows,),
}
