"""Matmul on the CPU."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.cpu.machine import Machine
from primlib.cpu.product import is_packed, packed_format, product_steps
from primlib.ops.matmul import Matmul, matmul_product
from primlib.ops.product import strided


def blocked(problem: Problem[Matmul], machine: Machine) -> Program:
    decline_types(problem, "f64")
    weights = problem[Arg.WEIGHTS]
    if weights.is_any:
        weights = weights.with_format(packed_format(machine, weights.rank, *weights.dims[-2:]))
        problem = problem.using({Arg.WEIGHTS: weights})
    settled = strided(problem, keep=Arg.WEIGHTS if is_packed(machine, weights) else None)
    steps = product_steps(machine, matmul_product(settled))
    return Program(f"{machine.isa}:blocked", settled.descs, steps)


IMPLEMENTATIONS: Implementations = {Matmul: (blocked,)}
