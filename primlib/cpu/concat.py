"""Concat in one pass over dst, where all tensors share a dense layout. The rest is composed."""

import math
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Step, decline_types
from primlib.cpu.composite import composed
from primlib.cpu.machine import Machine
from primlib.ops.concat import Concat

# Fewer values than this are moved faster a source at a time, in a loop made for their length.
_SHORT_ROW = 32


class ConcatPlan(NamedTuple):
    """See src_cpp/kernels/concat.cpp."""

    widths: list[int]
    rows: int
    streams: bool
    fetches: bool


def by_rows(problem: Problem[Concat], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = problem.op.settle(problem)
    dst, sources = problem[Arg.DST], problem.op.source_args
    format = dst.format
    if problem.attr != NO_ATTR or not format or dst.dtype not in ("f32", "s32"):
        raise Declined("there are scales, or dst has no tag or not 32 bits")
    for desc in problem.descs.values():
        if desc != desc.with_format(format, dst.dtype) or desc.padded_dims != desc.dims:
            raise Declined("the tensors are not dense, in one layout and type, without padding")
    outer = format.order[: format.order.index(problem.op.axis % dst.rank)]
    rows = math.prod(dst.dims[axis] // format.block_size(axis) for axis in outer)
    widths = [problem[arg].size // rows for arg in sources]
    if sum(widths) < _SHORT_ROW * len(widths):
        raise Declined("the rows are short")
    streams = machine.outgrows_caches(2 * dst.nbytes)
    fetches = not streams and 2 * dst.nbytes > machine.l3_bytes // 2
    plan = ConcatPlan(widths, rows, streams, fetches)
    step = Step(machine.kernel("ConcatRows", plan), (Arg.DST, *sources))
    return Program(f"{machine.isa}:rows", problem.descs, [step])


IMPLEMENTATIONS: Implementations = {Concat: (by_rows, composed)}
