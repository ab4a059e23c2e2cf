"""Weighted sums by tables on the CPU."""

from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step
from primlib.cpu.machine import Machine
from primlib.ops.mixes import Mix, Places, Weights


class MixPlan(NamedTuple):
    """See src_cpp/kernels/mix.cpp. The sizes are those of src."""

    src_dtype: DataType
    dst_dtype: DataType
    outer: int
    height: int
    width: int
    inner: int
    rows: Places
    row_weights: Weights
    columns: Places
    column_weights: Weights
    streams: bool
    streams_alone: bool
    """One thread writes to memory as fast as to the last cache, so it gains from half the size."""


def by_rows(problem: Problem[Mix], machine: Machine) -> Program:
    descs = {arg: MemoryDesc(desc.dims, desc.dtype) for arg, desc in problem.descs.items()}
    op, src, dst = problem.op, descs[Arg.SRC], descs[Arg.DST]
    outer, height, width, inner = src.dims
    nbytes = src.nbytes + dst.nbytes
    streams = machine.outgrows_caches(nbytes), machine.outgrows_caches(2 * nbytes)
    tables = op.rows, op.row_weights, op.columns, op.column_weights
    plan = MixPlan(src.dtype, dst.dtype, outer, height, width, inner, *tables, *streams)
    step = Step(machine.kernel("Mix", plan), (Arg.SRC, Arg.DST))
    return Program(f"{machine.isa}:mix", descs, [step])


IMPLEMENTATIONS: Implementations = {Mix: (by_rows,)}
