"""Reduction on the CPU."""

from primlib.core.args import Arg
from primlib.core.layout import divide_up
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Temporary, decline_types
from primlib.core.stages import View, result_stages, view
from primlib.cpu.channel_blocks import channel_blocks
from primlib.cpu.composite import composed, finished_fold_steps, fold_steps
from primlib.cpu.exact import exact_reduction
from primlib.cpu.machine import Machine
from primlib.ops.composite import Fold, Map
from primlib.ops.folds import folds
from primlib.ops.reduction import Reduction


def across_blocks(problem: Problem[Reduction], machine: Machine) -> Program:
    """The other axes go first, and keep any padding in lanes of its own."""
    decline_types(problem, "f64")
    op, src, kept = problem.op, problem[Arg.SRC], problem[Arg.DST].dims
    blocks = channel_blocks(src)
    if not blocks or not src.size or kept[1] == blocks.channels or op.needs_f64(problem):
        raise Declined("no blocked channels are reduced, or the arithmetic is not in f32")
    source, terms, steps = view(problem, Arg.SRC), op.terms(problem), []
    if (partly := (kept[0], blocks.channels, *kept[2:])) != src.dims:
        parts, source = folds(source, terms, partly, op.operator, "f32")
        terms, steps = [], [step for part in parts for step in fold_steps(machine, part)]
    desc = MemoryDesc(kept, "f32")
    totals, pixels = View(Temporary(desc.nbytes), desc), desc.size // kept[0]
    dims = kept[0], divide_up(blocks.channels, blocks.block), pixels * blocks.block
    lines = View(source.buffer, MemoryDesc(dims, source.desc.dtype))
    problem = problem.settled_as(desc)
    stages = op.finish(src.size // desc.size) + result_stages(problem)
    last = Map(totals, stages, view(problem, Arg.DST))
    steps += finished_fold_steps(machine, Fold(lines, terms, totals, op.operator), last, blocks)
    return Program(f"{machine.isa}:blocks", problem.descs, steps)


def reduction(problem: Problem[Reduction], machine: Machine) -> Program:
    decline_types(problem, "f64")
    return (exact_reduction if problem.op.needs_f64(problem) else composed)(problem, machine)


IMPLEMENTATIONS: Implementations = {Reduction: (across_blocks, reduction)}
