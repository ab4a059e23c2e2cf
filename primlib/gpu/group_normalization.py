"""Group normalisation on the GPU."""

from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program
from primlib.gpu.device import Device
from primlib.gpu.sample_normalization import normalization_steps
from primlib.ops.group_normalization import (
    GroupNormalization,
    GroupNormalizationBackward,
    GroupNormalizationForward,
    lowered,
)


def by_rows(problem: Problem[GroupNormalization], device: Device) -> Program:
    norm = lowered(problem)
    return Program(
        "cuda:group_normalization", norm.problem.descs, normalization_steps(device, norm)
    )


IMPLEMENTATIONS: Implementations = {
    GroupNormalizationForward: (by_rows,),
    GroupNormalizationBackward: (by_rows,),
}
