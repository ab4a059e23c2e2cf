"""Reorder on the GPU."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program
from primlib.core.stages import result_stages, source_stages, view
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import copy_of
from primlib.ops.reorder import Reorder


def tiled(problem: Problem[Reorder], device: Device) -> Program:
    problem = problem.settled()
    src, dst = view(problem, Arg.SRC), view(problem, Arg.DST)
    formula = copy_of(src).then(source_stages(problem) + result_stages(problem), dst)
    return Program("cuda:reorder", problem.descs, elementwise_steps(device, formula, dst))


IMPLEMENTATIONS: Implementations = {Reorder: (tiled,)}
