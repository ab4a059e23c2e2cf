"""Cuts a softmax into panels of rows x axis x columns, and chooses how vectors lie in them.

src_cpp/tiles/strands.h describes the ways.
"""

import math
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.core.loops import Box, Loop
from primlib.cpu.machine import Machine

# As in src_cpp/tiles/strands.h and softmax_piece.h.
BUNDLE = 4
_PIECE_FLOATS = 4096
_PIECE_STATISTICS = 1024

# The most f32 terms that one lane adds up in a row: the sum is then within 2e-5 at the very worst.
_MOST_LINES = 256
# The gradient of columns adds up runs of 128 lines, and then their sums.
_MOST_GRADIENT_LINES = 128 * 128
# Its panels get narrower rather than leave the threads fewer than this; but under the width at
# which memory slows down (measured on Zen 5), only to make two.
_FEW_PANELS, _FAST_WIDTH = 8, 512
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
    side_by_side: bool
    """Whether the strands share one row, or else have one each."""

    @property
    def piece_floats(self) -> int:
        return self.rows.step * self.axis.step * self.columns.step

    @property
    def output_shares_cache_sets(self) -> bool:
        """Whether wide lines lie whole pages apart, in more ways than L1 has."""
        return self.axis.strides[0] % 1024 == 0 and self.axis.size > 8 and self.columns.step >= 64


def cut_panels(
    box: Box, axis: Loop, block: int, floats: int, machine: Machine
) -> tuple[Box, PanelShape]:
    """The loops over the panels, and their shape. The output's strides decide.

    A panel has about `floats` values, or fewer.
    """
    unit = Loop(1, (0,) * len(box.offsets))
    *outer, rows, columns = (unit, unit, *box.loops)
    axis_is_innermost = abs(axis.strides[0]) < abs(columns.strides[0])
    if columns.size == 1 or (block == 1 and axis_is_innermost and axis.size > GATHERED_ROW):
        outer.append(rows)
        shape = _along_axis(columns, axis, Cut(*unit, 1), machine.lanes)
    else:
        shape = _along_columns(rows, axis, columns, block, floats, machine.lanes)
    return _panels(box, outer, shape)


def whole_columns(box: Box, axis: Loop, machine: Machine) -> tuple[Box, PanelShape] | None:
    """For an f32 gradient, wide panels of the whole axis: long runs count for more than L1."""
    unit, bundle = Loop(1, (0,) * len(box.offsets)), BUNDLE * machine.lanes
    *outer, rows, columns = (unit, unit, *box.loops)
    if set(columns.strides) != {1} or columns.size < bundle or axis.size > _MOST_GRADIENT_LINES:
        return None
    in_all = math.prod(loop.size for loop in box.loops)
    share = max(in_all // _FEW_PANELS, min(in_all // 2, _FAST_WIDTH))
    pieces = even_cut(columns, min(share, _PIECE_STATISTICS), bundle)
    return _panels(
        box, outer, PanelShape(Cut(*rows, 1), Cut(*axis, axis.size), pieces, False, True)
    )


def _panels(box: Box, outer: list[Loop], shape: PanelShape) -> tuple[Box, PanelShape]:
    loops = (*(loop for loop in outer if loop.size > 1), shape.rows.parts, shape.columns.parts)
    return Box(box.offsets, loops), shape


def _along_axis(rows: Loop, axis: Loop, columns: Cut, lanes: int) -> PanelShape:
    pieces = even_cut(axis, _PIECE_FLOATS, BUNDLE * lanes)
    several_rows = even_cut(rows, _PIECE_FLOATS // axis.size, 1)
    return PanelShape(several_rows, pieces, columns, True, False)


def _along_columns(
    rows: Loop, axis: Loop, columns: Loop, block: int, floats: int, lanes: int
) -> PanelShape:
    has_rows = columns.size <= lanes and block <= lanes and rows.size >= BUNDLE
    width = BUNDLE * min(columns.size, lanes) if has_rows else min(columns.size, BUNDLE * lanes)
    pieces = even_cut(axis, min(_MOST_LINES, _PIECE_FLOATS // width), 1)
    # An axis in several pieces has room for the statistics of one bundle.
    most = min(floats // axis.size, _PIECE_STATISTICS) if pieces.step == axis.size else 0
    if has_rows:
        several_rows = even_cut(rows, min(most, _PIECE_FLOATS // axis.size) // lanes, BUNDLE)
        return PanelShape(several_rows, pieces, Cut(*columns, lanes), False, False)
    return PanelShape(Cut(*rows, 1), pieces, even_cut(columns, most, BUNDLE * lanes), False, True)


def even_cut(loop: Loop, most: int, unit: int) -> Cut:
    """The fewest similar parts that are whole units, and at most `most` or else one unit."""
    parts = divide_up(loop.size, max(most - most % unit, unit))
    return Cut(*loop, min(loop.size, divide_up(loop.size, parts * unit) * unit))
