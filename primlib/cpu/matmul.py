"""Matmul on the CPU."""

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types, takes_narrow
from primlib.core.tags import Block, Format
from primlib.cpu.dropout import with_dropout
from primlib.cpu.machine import Machine
from primlib.cpu.products.compressed import code_strides, compressed_program, packed_codes, readable
from primlib.cpu.products.integer_product import integers
from primlib.cpu.products.product import is_packed, is_packed_in_pairs, packed_format, product_steps
from primlib.ops.compressed import is_compressed
from primlib.ops.matmul import Matmul, matmul_product
from primlib.ops.product import decline_integers, strided


@takes_narrow(Arg.WEIGHTS)
def blocked(problem: Problem[Matmul], machine: Machine) -> Program:
    decline_types(problem, "f64")
    decline_integers(problem)
    settled = strided(problem, keep=Arg.WEIGHTS)
    if is_compressed(problem.descs, problem.attr):
        return _on_codes(settled, machine)
    src, weights = settled[Arg.SRC], settled[Arg.WEIGHTS]
    if weights.is_any:
        settled = settled.using({Arg.WEIGHTS: _packed(machine, src, weights)})
    elif not (
        weights.strides or is_packed(machine, weights) or is_packed_in_pairs(machine, src, weights)
    ):
        settled = strided(settled)
    steps = product_steps(machine, matmul_product(settled))
    return Program(f"{machine.isa}:blocked", settled.descs, steps)


def _on_codes(problem: Problem[Matmul], machine: Machine) -> Program:
    weights = problem[Arg.WEIGHTS]
    if weights.is_any:
        problem = problem.using({Arg.WEIGHTS: packed_codes(machine, weights)})
    elif code_strides(machine, weights) is None:
        problem = problem.using({Arg.WEIGHTS: readable(weights)})
    return compressed_program(machine, problem, matmul_product(problem))


def _packed(machine: Machine, src: MemoryDesc, weights: MemoryDesc) -> MemoryDesc:
    order, blocks = packed_format(machine, weights.rank, *weights.dims[-2:])
    if blocks and weights.dtype == "bf16":
        paired = weights.with_format(Format(order, (*blocks, Block(weights.rank - 2, 2))))
        if is_packed_in_pairs(machine, src, paired):
            return paired
    return weights.with_format(Format(order, blocks))


IMPLEMENTATIONS: Implementations = {Matmul: (with_dropout(integers), with_dropout(blocked))}
