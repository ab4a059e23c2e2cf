"""Matmul on the CPU."""

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.core.tags import Block, Format
from primlib.cpu.dropout import with_dropout
from primlib.cpu.integer_product import integers
from primlib.cpu.machine import Machine
from primlib.cpu.product import is_packed, is_packed_in_pairs, packed_format, product_steps
from primlib.ops.matmul import Matmul, matmul_product
from primlib.ops.product import decline_integers, strided


def blocked(problem: Problem[Matmul], machine: Machine) -> Program:
    decline_types(problem, "f64")
    decline_integers(problem)
    settled = strided(problem, keep=Arg.WEIGHTS)
    src, weights = settled[Arg.SRC], settled[Arg.WEIGHTS]
    if weights.is_any:
        settled = settled.using({Arg.WEIGHTS: _packed(machine, src, weights)})
    elif not (
        weights.strides or is_packed(machine, weights) or is_packed_in_pairs(machine, src, weights)
    ):
        settled = strided(settled)
    steps = product_steps(machine, matmul_product(settled))
    return Program(f"{machine.isa}:blocked", settled.descs, steps)


def _packed(machine: Machine, src: MemoryDesc, weights: MemoryDesc) -> MemoryDesc:
    order, blocks = packed_format(machine, weights.rank, *weights.dims[-2:])
    if blocks and weights.dtype == "bf16":
        paired = weights.with_format(Format(order, (*blocks, Block(weights.rank - 2, 2))))
        if is_packed_in_pairs(machine, src, paired):
            return paired
    return weights.with_format(Format(order, blocks))


IMPLEMENTATIONS: Implementations = {Matmul: (with_dropout(integers), with_dropout(blocked))}
