"""Reduction on the CPU."""

from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.cpu.composite import composed
from primlib.cpu.exact import exact_reduction
from primlib.cpu.machine import Machine
from primlib.ops.reduction import Reduction


def reduction(problem: Problem[Reduction], machine: Machine) -> Program:
    decline_types(problem, "f64")
    return (exact_reduction if problem.op.needs_f64(problem) else composed)(problem, machine)


IMPLEMENTATIONS: Implementations = {Reduction: (reduction,)}
