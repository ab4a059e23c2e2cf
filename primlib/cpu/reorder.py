"""Reorder on the CPU."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Implementations, Program, Step, decline_types, takes_narrow
from primlib.core.stages import View, result_stages, source_stages
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.ops.nibbles import Nibbles, on_spread_copies
from primlib.ops.reorder import Reorder


@takes_narrow()
def blocked(problem: Problem[Reorder], machine: Machine) -> Program:
    problem = problem.settled()
    src, dst = (View(arg, problem[arg]) for arg in (Arg.SRC, Arg.DST))
    stages = source_stages(problem) + result_stages(problem)
    if stages or src.desc.dtype != dst.desc.dtype:
        decline_types(problem, "f64")

    def convert(nibbles: Nibbles, packed: Buffer, spread: Buffer) -> list[Step]:
        return [Step(machine.kernel("Nibbles", nibbles), (packed, spread))]

    steps = on_spread_copies(problem, [elementwise_step(machine, src, stages, dst)], convert)
    return Program(f"{machine.isa}:blocked", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {Reorder: (blocked,)}
