"""Cuts a matrix product into blocks for the caches, and its sums into lengths that f32 carries."""

from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.cpu import tiles
from primlib.cpu.machine import Machine
from primlib.cpu.tiles import (
    DOT_COLUMNS,
    LONGEST_CHAIN,
    TILE_ROWS,
    Method,
    Sizes,
    Tensor,
    divide_up,
)

# Roundings that a product may meet in f32: 160 * 2**-24 leaves a little room below 1e-5.
_ROUNDINGS = 160
_DEEPEST = (_ROUNDINGS - LONGEST_CHAIN) * LONGEST_CHAIN
# The rows of one call, where there are many: its results are still in cache for the epilogue.
_GROUP_ROWS = 24
_WIDEST = 4096


class Blocks(NamedTuple):
    """What one call of a tile covers."""

    rows: int
    columns: int
    depth: int
    prefetches: bool
    depth_outermost: bool
    """Whether a task should finish each block of the depth on many blocks of columns."""


def choose_blocks(machine: Machine, sizes: Sizes, method: Method, b: Tensor, items: int) -> Blocks:
    """`items` is how many such products follow one another."""
    rows, columns, depth = sizes
    panel = tiles.panel_columns(machine)
    area = min(machine.l2_bytes // 8, 2**18)  # f32 values in half of the second-level cache
    few_rows = rows <= 4 * _GROUP_ROWS
    group = _whole(tiles.sums_in_l1(machine) // (columns + depth), _GROUP_ROWS)
    group = rows if few_rows else min(group, rows)
    # The hardware's own prefetching is the faster one unless there is arithmetic to hide behind:
    # a little where the factors come from memory, more where they come from the last cache.
    nbytes = items * depth * (columns * size_of(b.dtype) + rows * 4)
    from_memory = nbytes > machine.l3_bytes // 2
    hidden = method.tile == "main" and min(rows, columns) > 2 * TILE_ROWS
    prefetches = rows > TILE_ROWS if from_memory else hidden and nbytes > machine.l2_bytes
    outermost = method.packs_a

    if method.tile == "rows":
        wide = _even_block(columns, _whole(tiles.sums_in_l1(machine) // rows, panel), panel)
        deep = _even_block(depth, LONGEST_CHAIN if prefetches else 1024)
        return Blocks(rows, _whole(wide + panel - 1, panel), deep, prefetches, True)
    if method.tile == "dots":
        deep = _even_block(depth, _whole(min(area // group, _DEEPEST), 1024))
        wide = (4096 if prefetches else area) // deep
        unit, outermost = DOT_COLUMNS, outermost or rows * depth > area
    elif abs(b.row_stride) > max(abs(b.column_stride), panel):
        # Row-major weights are fetched fastest in long pieces of few rows.
        held = area // 2 if few_rows else area
        deep = min(max(held // columns, LONGEST_CHAIN * (1 if few_rows else 2)), 1024)
        deep = _even_block(depth, _whole(deep, LONGEST_CHAIN))
        wide, unit, outermost = held // deep, panel, True
    elif rows <= TILE_ROWS and not method.packs_b:
        # b is read once, and panels side by side are as many streams from memory.
        deep = _even_block(depth, _DEEPEST)
        wide, unit = area // deep, 4 * panel
    else:
        deep = _even_block(depth, 1024, LONGEST_CHAIN)
        # With few rows, a small block leaves room for the next one and is fetched sooner.
        held = area * min(rows, 128) // 128 if prefetches else area
        wide, unit = held // deep, panel
    wide = min(_whole(min(wide, _WIDEST), unit), divide_up(columns, unit) * unit)
    return Blocks(group, wide, deep, prefetches, outermost)


def float_depth(machine: Machine, method: Method, blocks: Blocks) -> int:
    """The depth, in whole blocks, that can be summed in f32 within the error bound."""
    products = divide_up(blocks.depth, machine.lanes) if method.tile == "dots" else blocks.depth
    additions = _ROUNDINGS - min(products, LONGEST_CHAIN)
    return additions // divide_up(products, LONGEST_CHAIN) * blocks.depth


def _whole(at_most: int, unit: int) -> int:
    return max(at_most // unit, 1) * unit


def _even_block(length: int, at_most: int, unit: int = 16) -> int:
    """The size that cuts `length` into the fewest blocks, all nearly equal."""
    blocks = divide_up(length, at_most)
    return max(length, 1) if blocks <= 1 else divide_up(length, blocks * unit) * unit
