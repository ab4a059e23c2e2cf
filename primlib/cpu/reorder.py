"""Reorder on the CPU."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.core.stages import View, result_stages, source_stages
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.ops.reorder import Reorder


def blocked(problem: Problem[Reorder], machine: Machine) -> Program:
    problem = problem.settled()
    src, dst = (View(arg, problem[arg]) for arg in (Arg.SRC, Arg.DST))
    stages = source_stages(problem) + result_stages(problem)
    if stages or src.desc.dtype != dst.desc.dtype:
        decline_types(problem, "f64")
    step = elementwise_step(machine, src, stages, dst)
    return Program(f"{machine.isa}:blocked", problem.descs, [step])


IMPLEMENTATIONS: Implementations = {Reorder: (blocked,)}
