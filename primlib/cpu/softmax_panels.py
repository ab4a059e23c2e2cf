"""Cuts a softmax into panels of rows x axis x columns, and chooses how vectors lie in them."""

import math
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.core.loops import Box, Loop
from primlib.cpu.machine import Machine

# As in src_cpp/tiles/bundles.h, softmax_row_passes.h and softmax_piece.h.
BUNDLE = 4
LONGEST_ROW = 4096
_PIECE_STATISTICS = 1024

# A column adds up its lines four at a time, and the sum of so many is within 1e-5 at worst.
_MOST_LINES = 512
# Runs of the first length are read at full speed. Under the second, panels would share too many
# cache lines (measured on Zen 5).
_LONG_RUN_BYTES, _SHORT_RUN_BYTES = 4096, 512
# It keeps the dense buffers of a thread under 1 MB.
_MOST_PIECE_FLOATS = 1 << 16
# With fewer panels than this, threads share the axis.
_FEW_PANELS = 4
# Rows up to this long are faster gathered into columns, where they fill whole vectors.
GATHERED_ROW = 3


class Cut(NamedTuple):
    """A loop in parts of `step`."""

    size: int
    strides: tuple[int, ...]
    step: int

    @property
    def parts(self) -> Loop:
        strides = tuple([stride * self.step for stride in self.strides])
        return Loop(divide_up(self.size, self.step), strides)


class PanelShape(NamedTuple):
    rows: Cut
    axis: Cut
    columns: Cut
    along_axis: bool
    """Whether the lanes of a vector run along the axis, or else along the columns."""

    @property
    def piece_floats(self) -> int:
        return self.rows.step * self.axis.step * self.columns.step

    @property
    def output_shares_cache_sets(self) -> bool:
        """Whether wide lines lie whole pages apart, in more ways than L1 has."""
        return self.axis.strides[0] % 1024 == 0 and self.axis.size > 8 and self.columns.step >= 64


def cut_panels(
    box: Box, axis: Loop, block: int, item_bytes: int, machine: Machine
) -> tuple[Box, PanelShape]:
    """The loops over the panels, and their shape. The output's strides decide."""
    unit = Loop(1, (0,) * len(box.offsets))
    *outer, rows, columns = (unit, unit, *box.loops)
    axis_is_innermost = abs(axis.strides[0]) < abs(columns.strides[0])
    if columns.size == 1 or (block == 1 and axis_is_innermost and axis.size > GATHERED_ROW):
        outer.append(rows)
        shape = _along_axis(columns, axis, Cut(*unit, 1), machine.lanes)
    else:
        sheets = math.prod(loop.size for loop in (*outer, rows))
        shape = _along_columns(rows, axis, columns, block, sheets, item_bytes, machine)
    loops = (*(loop for loop in outer if loop.size > 1), shape.rows.parts, shape.columns.parts)
    return Box(box.offsets, loops), shape


def _along_axis(rows: Loop, axis: Loop, columns: Cut, lanes: int) -> PanelShape:
    pieces = even_cut(axis, LONGEST_ROW, BUNDLE * lanes)
    return PanelShape(even_cut(rows, LONGEST_ROW // axis.size, 1), pieces, columns, True)


def _along_columns(
    rows: Loop,
    axis: Loop,
    columns: Loop,
    block: int,
    sheets: int,
    item_bytes: int,
    machine: Machine,
) -> PanelShape:
    """A piece stays in L1 between its passes if its runs are then long, and otherwise in L2."""
    in_l1, in_l2 = machine.l1_bytes // 12, min(machine.l2_bytes // 16, _MOST_PIECE_FLOATS)
    one_of_many = sheets * columns.size // (2 * _FEW_PANELS)
    wanted = min(_LONG_RUN_BYTES // item_bytes, in_l2 // axis.size, one_of_many)
    width = max(wanted, in_l1 // axis.size, _SHORT_RUN_BYTES // item_bytes)
    unit = max(2 * machine.lanes, block)
    strips = even_cut(columns, min(width, _PIECE_STATISTICS), unit)
    if strips.parts.size > 1 and sheets * strips.parts.size % 2:  # Two threads share evenly.
        step = divide_up(columns.size, (strips.parts.size + 1) * unit) * unit
        strips = Cut(*columns, step)

    is_whole = sheets * strips.parts.size >= _FEW_PANELS and axis.size * strips.step <= in_l2
    floats = in_l2 if is_whole else in_l2 // _FEW_PANELS
    pieces = even_cut(axis, min(floats // strips.step, _MOST_LINES), BUNDLE)

    # Small sheets go several at a time. An axis in pieces has the statistics of one.
    statistics = min(in_l1 // axis.size, _PIECE_STATISTICS) if pieces.step == axis.size else 0
    pitch = divide_up(strips.step, machine.lanes) * machine.lanes
    return PanelShape(even_cut(rows, statistics // pitch, 1), pieces, strips, False)


def even_cut(loop: Loop, most: int, unit: int) -> Cut:
    """The fewest similar parts that are whole units, and at most `most` or else one unit."""
    parts = divide_up(loop.size, max(most - most % unit, unit))
    return Cut(*loop, min(loop.size, divide_up(loop.size, parts * unit) * unit))
