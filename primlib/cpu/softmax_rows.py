"""Plans src_cpp/kernels/softmax_rows.cpp, for tensors that are contiguous along the axis."""

from typing import NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.loops import Box, Loop
from primlib.cpu.machine import Machine
from primlib.cpu.softmax_panels import BUNDLE, GATHERED_ROW, even_cut

# As in src_cpp/tiles/softmax_row_passes.h.
_LONGEST_ROW = 4096
# Longer rows of a gradient would leave L1 before the pipeline reads them again.
_LONGEST_GRADIENT_ROW = 2048
# Longer rows would take over 4 MB of scratch, for statistics in f32 and for terms in 16 bits.
_MOST_F32, _MOST_16_BIT = 1 << 27, 1 << 20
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
    least, most = (GATHERED_ROW + 1, _MOST_F32) if dtype == "f32" else (machine.lanes, _MOST_16_BIT)
    if not is_run or machine.lanes % ways or not least <= length <= most:
        return None
    rows = loops.pop()
    is_f32_gradient = formula.endswith("_backward") and dtype == "f32"
    piece = _LONGEST_GRADIENT_ROW if is_f32_gradient and length <= _LONGEST_ROW else _LONGEST_ROW
    return RowsPlan(
        formula,
        dtype,
        Box(box.offsets, tuple(loops[1:])),
        rows,
        length,
        ways,
        step=even_cut(Loop(length, ()), piece, BUNDLE * machine.lanes).step,
        row_nanoseconds=length / machine.lanes * _NANOSECONDS_PER_VECTOR + _NANOSECONDS_PER_ROW,
    )
