"""Plans src_cpp/kernels/softmax_rows.cpp, for f32 tensors that are contiguous along the axis."""

from typing import NamedTuple

from primlib.core.loops import Box, Loop
from primlib.cpu.machine import Machine
from primlib.cpu.softmax_panels import BUNDLE, GATHERED_ROW, even_cut

# As in src_cpp/tiles/softmax_row_passes.h.
_LONGEST_ROW = 4096
# Longer rows of a gradient would leave L1 before the pipeline reads them again.
_LONGEST_GRADIENT_ROW = 2048
# The statistics of the pieces of a longer row would take over 4 MB.
_MOST_LENGTH = 1 << 27
# Measured on Zen 5.
_NANOSECONDS_PER_VECTOR, _NANOSECONDS_PER_ROW = 1.3, 2


class RowsPlan(NamedTuple):
    formula: str
    sheets: Box
    rows: Loop
    length: int
    ways: int
    step: int
    """The length of a piece."""
    row_nanoseconds: float


def plan_rows(formula: str, box: Box, axis: Loop, machine: Machine) -> RowsPlan | None:
    """None unless the axis, alone or with a few columns inside it, is a run in every tensor."""
    unit = Loop(1, (1,) * len(box.offsets))
    loops = [unit, *box.loops]
    columns = unit if axis.strides == unit.strides or not box.loops else loops.pop()
    ways, length = columns.size, axis.size * columns.size
    is_run = columns.strides == unit.strides and set(axis.strides) == {ways}
    if not is_run or machine.lanes % ways or not GATHERED_ROW < length <= _MOST_LENGTH:
        return None
    rows = loops.pop()
    is_gradient = formula.endswith("_backward")
    most = _LONGEST_GRADIENT_ROW if is_gradient and length <= _LONGEST_ROW else _LONGEST_ROW
    return RowsPlan(
        formula,
        Box(box.offsets, tuple(loops[1:])),
        rows,
        length,
        ways,
        step=even_cut(Loop(length, ()), most, BUNDLE * machine.lanes).step,
        row_nanoseconds=length / machine.lanes * _NANOSECONDS_PER_VECTOR + _NANOSECONDS_PER_ROW,
    )
