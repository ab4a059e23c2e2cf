"""Plans src_cpp/kernels/softmax_rows.cpp, for tensors that are contiguous along the axis."""

import math
from typing import NamedTuple

from primlib.core.dtypes import DataType, size_of
from primlib.core.loops import Box, Loop
from primlib.cpu.machine import Machine
from primlib.cpu.softmax_panels import BUNDLE, GATHERED_ROW, LONGEST_ROW, even_cut

# Three pieces of a longer row, and their terms, stay in L1.
_PIECE = 2048
# With this many, threads seldom need to share a row.
_MANY_ROWS = 8
# Longer rows would take over 4 MB of scratch: for statistics, and for terms kept outside dst.
_MOST_F32, _MOST_TERMS = 1 << 27, 1 << 20
# Measured on Zen 5.
_NANOSECONDS_PER_VECTOR, _NANOSECONDS_PER_ROW = 1.3, 2


class RowsPlan(NamedTuple):
    formula: str
    dtype: DataType
    sheets: Box
    rows: Loop
    length: int
    ways: int
    step: int
    """The length of a piece."""
    row_nanoseconds: float
    row_by_row: bool
    streams: bool


def plan_rows(
    formula: str, dtype: DataType, box: Box, axis: Loop, machine: Machine
) -> RowsPlan | None:
    """None unless the axis, alone or with a few columns inside it, is a run in every tensor."""
    unit = Loop(1, (1,) * len(box.offsets))
    loops = [unit, *box.loops]
    columns = unit if axis.strides == unit.strides or not box.loops else loops.pop()
    ways, length = columns.size, axis.size * columns.size
    is_run = columns.strides == unit.strides and set(axis.strides) == {ways}
    # Parts of a 16-bit vector are slow to load.
    least, most = (GATHERED_ROW + 1, _MOST_F32) if dtype == "f32" else (machine.lanes, _MOST_TERMS)
    if not is_run or machine.lanes % ways or not least <= length <= most:
        return None
    rows = loops.pop()
    count = math.prod(loop.size for loop in box.loops) // ways
    nbytes = count * length * size_of(dtype)
    may_stream = length <= _MOST_TERMS and (rows.size == 1 or rows.strides[0] == length)
    streams = may_stream and machine.outgrows_caches(nbytes * len(box.offsets))
    is_light = formula.endswith("_backward") and not formula.startswith("log")
    is_whole = length <= LONGEST_ROW or count >= _MANY_ROWS
    # Shorter rows would wait for their sums, unless they wait for memory anyway.
    shortest = (2 if streams else BUNDLE if dtype == "f32" else 4 * BUNDLE) * machine.lanes
    row_by_row = is_light and ways == 1 and length >= shortest and is_whole
    piece = LONGEST_ROW if length <= LONGEST_ROW or is_light else _PIECE
    return RowsPlan(
        formula,
        dtype,
        Box(box.offsets, tuple(loops[1:])),
        rows,
        length,
        ways,
        step=length
        if row_by_row
        else even_cut(Loop(length, ()), piece, BUNDLE * machine.lanes).step,
        row_nanoseconds=length / machine.lanes * _NANOSECONDS_PER_VECTOR + _NANOSECONDS_PER_ROW,
        row_by_row=row_by_row,
        streams=streams,
    )
