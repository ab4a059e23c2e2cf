"""Cuts a product of 8-bit integers into tasks and into blocks for the caches."""

from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.core.stages import Stage
from primlib.cpu import epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.products import tiles
from primlib.cpu.products.integers import EXAMINING_ROWS, step_depth
from primlib.cpu.products.tiles import TILE_ROWS, Sizes, Tensor, Tile

# Rows enough that fetching and packing b again for the next task costs about 1 %.
_TASK_ROWS = 1024
# A task's copy of its rows, and its partial sums, each take at most this many values.
_LEFT_VALUES, _SUMS = 2**21, 2**18
_WIDEST = 4096
# From here on a copy of b in 16 bits is faster than widening it for each strip (Zen 5).
_WIDENING_ROWS = 40
# Depths are cut at whole cache lines of a.
_LINE = 64


# Cycles on Zen 5: to multiply a vector in the main tile and as dots, to add up the lanes of a row
# of dots, and to transpose a vector of b.
_MAIN_CYCLES, _DOTS_CYCLES, _LANE_SUM_CYCLES, _TRANSPOSE_CYCLES = 0.52, 0.58, 6, 3


class IntegerBlocks(NamedTuple):
    tile: Tile
    rows: int
    columns: int
    depth: int
    """These three are what one call of the tile covers."""
    task_rows: int
    task_columns: int
    packs_b: bool
    prefetches: bool
    examines_b: bool = False


def choose_blocks(
    machine: Machine, sizes: Sizes, a: Tensor, b: Tensor, segment: int, has_epilogue: bool
) -> IntegerBlocks:
    rows, columns, depth = sizes
    panel = tiles.panel_columns(machine)
    row_values = max(depth, 1) + 8 * (depth // segment)  # Each segment is padded, and has a sum.
    task_rows = min(rows, _TASK_ROWS, _whole(_LEFT_VALUES // row_values, TILE_ROWS))
    # From the last cache, prefetching pays only where there is much arithmetic to hide behind.
    is_far = depth * columns >= machine.l3_bytes // 2
    tile = _choose_tile(machine, sizes, b) if segment >= depth else "main"
    if tile != "main":
        task_rows = min(task_rows, _whole(machine.l2_bytes // 4 // max(depth, 1), TILE_ROWS))
        parts = divide_up(
            columns, _whole(min(tiles.sums_in_l1(machine) // task_rows, _WIDEST), panel)
        )
        wide = divide_up(columns, parts * panel) * panel
        return IntegerBlocks(tile, task_rows, wide, segment, task_rows, wide, False, is_far)
    is_row_major = not b.panel_stride and b.column_stride == 1

    value_bytes = 4 // step_depth(machine)
    packs_b = not b.panel_stride or b.dtype != "s8" or (value_bytes > 1 and rows > _WIDENING_ROWS)
    half_l2 = machine.l2_bytes // 2 // (value_bytes if packs_b else 1)

    # A block of b serves few rows from the first-level cache, and many from the second.
    room = half_l2 * min(rows, 16 * TILE_ROWS) // (16 * TILE_ROWS)
    if rows <= TILE_ROWS:
        room = machine.l1_bytes // 3 // value_bytes if packs_b else machine.l2_bytes
    deep = segment
    if segment >= depth:
        deepest = half_l2 // panel
        if is_row_major:
            # Its rows are fetched fastest in long pieces.
            deepest = max(room // columns, min(16 * rows, 1024), 32)
        elif rows <= TILE_ROWS and packs_b:
            deepest = room // panel
        if deepest < segment:
            unit = min(_LINE, 1 << deepest.bit_length() - 1)
            deep = divide_up(segment, divide_up(segment, deepest) * unit) * unit
    wide = min(_whole(min(room // deep, _WIDEST), panel), divide_up(columns, panel) * panel)

    task_columns = wide
    if deep < depth:
        task_rows = min(task_rows, _whole(_SUMS // wide, TILE_ROWS))
        if is_row_major:
            task_columns = _whole(min(_WIDEST, _SUMS // 4 // task_rows), wide)
    elif wide >= columns and not packs_b:
        # b stays in cache from task to task, so a copy of a should too.
        task_rows = min(task_rows, _whole(machine.l2_bytes // 8 // max(depth, 1), 4 * TILE_ROWS))
    elif a.dtype not in ("s8", "u8"):
        # Threads that share out the columns each quantise the same rows.
        task_columns = _whole(_WIDEST, wide)
    group = task_rows
    if has_epilogue:
        group = min(group, _whole(tiles.sums_in_l1(machine) // wide, 2 * TILE_ROWS))
    prefetches = rows > (1 if is_far else 2) * TILE_ROWS and depth * columns > machine.l2_bytes // 2
    # A packed block has to be narrowed again before it can be examined.
    examines = a.dtype == "u8" and task_rows >= EXAMINING_ROWS * (1 if b.panel_stride else 3)
    return IntegerBlocks(
        tile, group, wide, deep, task_rows, task_columns, packs_b, prefetches, examines
    )


def _choose_tile(machine: Machine, sizes: Sizes, b: Tensor) -> Tile:
    rows, columns, depth = sizes
    if b.panel_stride:
        return "main"
    if b.row_stride == 1 and b.dtype == "s8":
        steps = divide_up(depth, step_depth(machine))
        main = divide_up(columns, machine.lanes) * steps * (rows * _MAIN_CYCLES + _TRANSPOSE_CYCLES)
        together = machine.registers // 8
        each = divide_up(steps, machine.lanes) * together * _DOTS_CYCLES + _LANE_SUM_CYCLES
        return "dots" if rows * divide_up(columns, together) * each < main else "main"
    # The sums of two panels must fit, and past some rows their loads cost more than packing b.
    most_rows = min(
        tiles.sums_in_l1(machine) // (2 * tiles.panel_columns(machine)), 3 * machine.lanes
    )
    return "rows" if b.column_stride == 1 and rows <= most_rows else "main"


def nanoseconds(machine: Machine, sizes: Sizes, segments: int, stages: Sequence[Stage]) -> float:
    """Roughly what one thread takes. It only decides how many are worth starting."""
    rows, columns, depth = sizes
    steps = (rows + 3) * (depth / step_depth(machine) + 4 * max(segments, 1))
    products = steps * divide_up(columns, machine.lanes) / 6
    return 60 + products + rows * columns * epilogue.nanoseconds(stages, machine)


def _whole(at_most: int, unit: int) -> int:
    return max(at_most // unit, 1) * unit
