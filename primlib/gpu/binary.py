"""Binary on the GPU."""

from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import copy_of
from primlib.ops.binary import Binary, maps, settled


def binary(problem: Problem[Binary], device: Device) -> Program:
    problem = settled(problem)
    steps = []
    for source, stages, dst in maps(problem):
        steps += elementwise_steps(device, copy_of(source).then(stages, dst), dst)
    return Program("cuda:binary", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {Binary: (binary,)}
