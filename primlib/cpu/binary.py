"""Binary on the CPU: the operator is a stage of an element-wise epilogue."""

from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.epilogue import nanoseconds
from primlib.cpu.machine import Machine
from primlib.ops.binary import Binary, maps, settled


def binary(problem: Problem[Binary], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = settled(problem)
    steps = [
        elementwise_step(machine, source, stages, dst, nanoseconds(stages, machine))
        for source, stages, dst in maps(problem)
    ]
    return Program(f"{machine.isa}:binary", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {Binary: (binary,)}
