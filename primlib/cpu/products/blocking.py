"""Cuts a matrix product into blocks for the caches, and its sums into lengths that f32 carries."""

from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.layout import divide_up
from primlib.cpu.machine import Machine
from primlib.cpu.products import tiles
from primlib.cpu.products.tiles import DOT_COLUMNS, LONGEST_CHAIN, TILE_ROWS, Method, Sizes, Tensor

# Roundings that a product may meet in f32: 160 * 2**-24 leaves a little room below 1e-5.
_ROUNDINGS = 160
_DEEPEST = (_ROUNDINGS - LONGEST_CHAIN) * LONGEST_CHAIN
# The rows of one call, where there are many: its results are still in cache for the epilogue.
_GROUP_ROWS = 24
_FEW_ROWS = 4 * _GROUP_ROWS
# A strip of a this deep fills most of the first-level cache.
_STRIP_DEPTH = 1024
_WIDEST = 4096
# Along wider rows of results the hardware fetches ahead into the next thread's part, which costs
# few rows 5 to 30 % (Zen 5). A block still has enough products to pay for being a task.
_NARROW, _TASK_PRODUCTS = 128, 2**19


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
    prefetches = _prefetches(machine, sizes, method, b, items)
    group = rows
    if rows > _FEW_ROWS:
        group = min(rows, _whole(tiles.sums_in_l1(machine) // (columns + depth), _GROUP_ROWS))

    def blocks(deep: int, wide: int, unit: int, depth_outermost: bool = False) -> Blocks:
        wide = min(_whole(min(wide, _WIDEST), unit), divide_up(columns, unit) * unit)
        return Blocks(group, wide, deep, prefetches, depth_outermost or method.packs_a)

    if method.tile == "codes":
        # Codes are read once, in the order in which they lie. Plain ones are copied into panels,
        # in blocks that fit the first-level cache.
        wide, deep = panel, _DEEPEST // 2
        if not b.panel_stride:
            deep = LONGEST_CHAIN if b.column_stride == 1 else machine.l1_bytes * 2 // 3 // panel
            wide = _whole(machine.l1_bytes * 2 // 3 // deep, panel)
        deepest = _whole(min(deep, LONGEST_CHAIN * method.chain), method.chain)
        deep = _even_block(depth, deepest, method.chain)
        group = _even_block(rows, tiles.MOST_ROWS_ON_CODES, 4)
        return Blocks(group, wide, deep, prefetches, depth_outermost=wide > panel)
    if method.tile == "rows":
        parts = divide_up(columns, _whole(min(area // 2 // group, _WIDEST), panel))
        deep = _even_block(depth, _STRIP_DEPTH, LONGEST_CHAIN)
        return blocks(deep, divide_up(columns, parts * panel) * panel, panel, depth_outermost=True)
    if method.tile == "dots":
        # Here a is what stays in cache, and b passes by, a few columns at a time.
        # Where several strips of a meet those columns, they must stay in the first-level cache.
        deep = _even_block(depth, _DEEPEST if rows <= TILE_ROWS // 2 else _STRIP_DEPTH)
        return blocks(deep, area // deep, 2 * DOT_COLUMNS, depth_outermost=rows * depth > area)
    if method.tile == "spans":
        # The rows of a are read from end to end, once, if all of b fits. Groups are whole squares.
        deep = _even_block(depth, min(max(area // columns, _STRIP_DEPTH), _DEEPEST))
        group = min(rows, _whole(tiles.sums_in_l1(machine) // (columns + depth // 2), _FEW_ROWS))
        return blocks(deep, area // deep, machine.lanes, depth_outermost=True)
    if method.packs_b and abs(b.row_stride) > max(abs(b.column_stride), panel):
        # Row-major weights are fetched fastest in long pieces of few rows.
        held, chains = (area, 4) if rows > _FEW_ROWS else (area // 2, 1)
        deepest = min(max(held // columns, chains * LONGEST_CHAIN), _STRIP_DEPTH)
        deep = _even_block(depth, _whole(deepest, LONGEST_CHAIN))
        return blocks(deep, held // deep, panel, depth_outermost=True)
    if rows <= TILE_ROWS and not method.packs_b:
        # b is read once, and panels side by side are as many streams from memory.
        deep = _even_block(depth, _DEEPEST // 2 if method.in_pairs else _DEEPEST)
        return blocks(deep, area // deep, 4 * panel)
    deep = _even_block(depth, _STRIP_DEPTH, LONGEST_CHAIN)
    if b.panel_stride and _FEW_ROWS < rows <= 2 * _FEW_ROWS and 4 * depth * columns > area:
        # In a model b comes from memory, and a last group of rows is too short to fetch a block.
        group, prefetches = rows, True
        return blocks(deep, min(area // 2 // deep, 2 * panel), panel)
    # With few rows, a small block leaves room for the next one and is fetched sooner.
    held = min(area, area * rows // _FEW_ROWS) if prefetches else area
    if items == 1 and rows <= _FEW_ROWS:
        held = min(held, max(_NARROW * deep, _TASK_PRODUCTS // rows))
    return blocks(deep, held // deep, panel)


def _prefetches(machine: Machine, sizes: Sizes, method: Method, b: Tensor, items: int) -> bool:
    """The hardware's own prefetching is faster, unless there is arithmetic to hide behind.

    A little will do where the factors come from memory; from the last cache it takes more.
    """
    rows, columns, depth = sizes
    nbytes = items * depth * (columns * size_of(b.dtype) + rows * 4)
    if nbytes > machine.l3_bytes // 2:
        return rows > (TILE_ROWS if method.tile == "main" else 1)
    # Each strip fetches one line of 16 values a step, and together they must outrun a panel.
    strips = max(2, tiles.panel_columns(machine) // 16)
    is_busy = method.tile == "main" and min(rows, columns) > strips * TILE_ROWS
    return is_busy and nbytes > machine.l2_bytes


def float_depth(machine: Machine, method: Method, blocks: Blocks) -> int:
    """The depth, in whole blocks, that can be summed in f32 within the error bound."""
    if method.tile == "codes":
        return (_ROUNDINGS - method.chain - divide_up(blocks.depth, method.chain)) * blocks.depth
    abreast = {"dots": machine.lanes, "spans": tiles.span_steps(machine)}.get(method.tile, 1)
    products = divide_up(blocks.depth, abreast) * (2 if method.in_pairs else 1)
    additions = _ROUNDINGS - min(products, LONGEST_CHAIN)
    return additions // divide_up(products, LONGEST_CHAIN) * blocks.depth


def _whole(at_most: int, unit: int) -> int:
    return max(at_most // unit, 1) * unit


def _even_block(length: int, at_most: int, unit: int = 16) -> int:
    """The size that cuts `length` into the fewest blocks, all nearly equal."""
    blocks = divide_up(length, at_most)
    return max(length, 1) if blocks <= 1 else divide_up(length, blocks * unit) * unit
