"""How one matrix product a * b is computed: by which tile, what is packed, and in which blocks.

All of it follows from the sizes, the strides and the CPU, never from the number of threads. Costs
are cycles of a core with two multipliers, fitted on Zen 3; only their ratios matter.
"""

from typing import NamedTuple

from primlib.core.dtypes import DataType, size_of
from primlib.cpu.machine import Machine

# As in tiles/contraction.h and tiles/dots.h.
TILE_ROWS = 6
DOT_COLUMNS = 4
_LONGEST_CHAIN = 128

# Roundings that a product may meet in f32: 160 * 2**-24 leaves a little room below 1e-5.
_ROUNDINGS = 160
# Cycles for one vector to be copied, and for one value to be gathered or scattered.
_COPY_CYCLES = 3.0
_GATHER_CYCLES = 1.5
# Cycles to store one vector of the contraction, and to add up the lanes of one dot product.
_STORE_CYCLES = 1.0
_LANE_SUM_CYCLES = 2.7
# Rows between two prefetch plans and two runs of the epilogue.
_GROUP_ROWS = 48


class Tensor(NamedTuple):
    """A stack of matrices in a buffer. Offsets and strides count elements."""

    dtype: DataType
    offset: int
    batch_strides: tuple[int, ...]
    row_stride: int
    column_stride: int
    panel_stride: int = 0
    """Where it is not 0, the columns lie in panels, this far apart."""

    def transposed(self) -> "Tensor":
        return Tensor(*self[:3], self.column_stride, self.row_stride)


class Sizes(NamedTuple):
    rows: int
    columns: int
    depth: int


class Method(NamedTuple):
    cycles: float
    uses_dots: bool
    packs_a: bool
    packs_b: bool


class Blocks(NamedTuple):
    """What one call of a tile covers."""

    rows: int
    columns: int
    depth: int
    prefetches: bool
    depth_outermost: bool
    """Whether a task should finish each block of the depth on many blocks of columns."""


def panel_columns(machine: Machine) -> int:
    return machine.registers // 8 * machine.lanes


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def choose_method(machine: Machine, sizes: Sizes, a: Tensor, b: Tensor, dst: Tensor) -> Method:
    method = _by_contraction(machine, sizes, a, b)
    if not b.panel_stride:
        method = min(method, _by_dots(machine, sizes, a, b))
    if dst.column_stride == 1:
        return method
    scatter = sizes.rows * sizes.columns * _GATHER_CYCLES
    return Method(method.cycles + scatter, *method[1:])


def _by_contraction(machine: Machine, sizes: Sizes, a: Tensor, b: Tensor) -> Method:
    rows, columns, depth = sizes
    panel = panel_columns(machine)
    packs_a = a.dtype != "f32" or (
        columns > panel and _overflows_l1(machine, depth, a.column_stride * 4)
    )
    if b.column_stride != 1:
        packs_b = True
    elif b.dtype != "f32" or _overflows_l1(machine, depth, b.row_stride * 4):
        packs_b = rows > 2 * TILE_ROWS
    else:
        packs_b = False
    # A tile of one vector waits for its own sums and for its loads.
    multiplies = max(divide_up(columns, machine.lanes) / 2, 0.7)
    cycles = rows * multiplies * (depth + 2 * _STORE_CYCLES)
    cycles += packs_a * _packing_cycles(machine, a, rows, depth)
    cycles += packs_b * _packing_cycles(machine, b, depth, columns)
    return Method(cycles, False, packs_a, packs_b)


def _by_dots(machine: Machine, sizes: Sizes, a: Tensor, b: Tensor) -> Method:
    rows, columns, depth = sizes
    packs_a = a.dtype != "f32" or a.column_stride != 1
    packs_b = b.row_stride != 1
    # It loads nearly as much as it multiplies, and so runs a tenth slower than the contraction.
    each = divide_up(depth, machine.lanes) * 0.55 + _LANE_SUM_CYCLES
    cycles = rows * divide_up(columns, DOT_COLUMNS) * DOT_COLUMNS * each
    cycles += packs_a * _packing_cycles(machine, a, rows, depth)
    cycles += packs_b * _packing_cycles(machine, b, depth, columns)
    return Method(cycles, True, packs_a, packs_b)


def _overflows_l1(machine: Machine, steps: int, step_bytes: int) -> bool:
    """Whether a walk skips cache lines, and goes further than the first-level cache reaches."""
    skips = abs(step_bytes) > 4 * panel_columns(machine)
    return skips and steps * abs(step_bytes) > 2 * machine.l1_bytes


def _packing_cycles(machine: Machine, tensor: Tensor, rows: int, columns: int) -> float:
    by_vectors = 1 in (tensor.row_stride, tensor.column_stride)
    if by_vectors and min(rows, columns) >= machine.lanes:
        return rows * columns * _COPY_CYCLES / machine.lanes
    return rows * columns * _GATHER_CYCLES


def choose_blocks(machine: Machine, sizes: Sizes, method: Method, b: Tensor, items: int) -> Blocks:
    """`items` is how many such products follow one another."""
    rows, columns, depth = sizes
    panel = panel_columns(machine)
    area = min(machine.l2_bytes // 8, 2**18)  # f32 values in half of the second-level cache
    b_bytes = items * columns * depth * size_of(b.dtype)
    # The hardware's own prefetching is the faster one until B comes from memory, or until there
    # is enough arithmetic to hide the fetching behind.
    from_memory = b_bytes > machine.l3_bytes // 2
    prefetches = from_memory or (rows > 2 * TILE_ROWS and b_bytes > machine.l2_bytes)
    group = rows if rows <= 2 * _GROUP_ROWS else _GROUP_ROWS
    outermost = method.packs_a

    if method.uses_dots:
        deep = _even_block(depth, _LONGEST_CHAIN * machine.lanes, machine.lanes)
        wide = _columns(DOT_COLUMNS * 4096 // deep if prefetches else area // deep, DOT_COLUMNS)
        return Blocks(group, min(wide, 1024), deep, prefetches, rows * depth > area or outermost)
    if b.column_stride == 1 and abs(b.row_stride) > panel and b_bytes > machine.l2_bytes:
        # Row-major weights come fastest in long pieces of few rows.
        deep = _even_block(depth, min(max(4 * rows, 128), 512) if method.packs_b else 32)
        wide = min(area // deep // 2, 2048) if rows == group else min(area // deep, 16 * panel)
        return Blocks(group, _columns(wide, panel), deep, prefetches, True)
    if rows <= TILE_ROWS and not method.packs_b:
        # B is read once, and several panels side by side are as many streams from memory.
        deep = _even_block(depth, (_ROUNDINGS - _LONGEST_CHAIN) * _LONGEST_CHAIN)
        wide = _columns(area // deep, 4 * panel)
        return Blocks(group, min(wide, 1024), deep, from_memory and rows > 2, outermost)
    deep = _even_block(depth, 1024)
    # With few rows a small block leaves room for the next one, and starts sooner.
    wide = min(area * min(rows, 128) // 128 // deep, 16 * panel)
    return Blocks(group, _columns(wide, panel), deep, prefetches, outermost)


def _columns(at_most: int, unit: int) -> int:
    return max(at_most // unit, 1) * unit


def _even_block(length: int, at_most: int, unit: int = 16) -> int:
    """The size that cuts `length` into the fewest blocks, all nearly equal."""
    blocks = divide_up(length, at_most)
    return max(length, 1) if blocks <= 1 else divide_up(length, blocks * unit) * unit


def float_depth(machine: Machine, method: Method, blocks: Blocks) -> int:
    """The depth, in whole blocks, that can be summed in f32 within the error bound."""
    products = divide_up(blocks.depth, machine.lanes) if method.uses_dots else blocks.depth
    additions = _ROUNDINGS - min(products, _LONGEST_CHAIN)
    return additions // divide_up(products, _LONGEST_CHAIN) * blocks.depth
