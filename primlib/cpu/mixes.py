"""Weighted sums by tables on the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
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
    tables = [getattr(problem.op, name) for name in Mix.parameters]
    kernel = mix_kernel(descs[Arg.SRC], descs[Arg.DST].dtype, tables, machine)
    return Program(f"{machine.isa}:mix", descs, [Step(kernel, (Arg.SRC, Arg.DST))])


def mix_kernel(src: MemoryDesc, dtype: DataType, tables: Sequence[Any], machine: Machine) -> object:
    """`tables` are the parameters of a mix, in order."""
    outer, height, width, inner = src.dims
    rows, row_weights, columns, column_weights = tables
    nbytes = src.nbytes + outer * len(rows) * len(columns) * inner * size_of(dtype)
    streams = machine.outgrows_caches(nbytes), machine.outgrows_caches(2 * nbytes)
    taps = rows, row_weights, columns, column_weights
    return machine.kernel(
        "Mix", MixPlan(src.dtype, dtype, outer, height, width, inner, *taps, *streams)
    )


IMPLEMENTATIONS: Implementations = {Mix: (by_rows,)}
