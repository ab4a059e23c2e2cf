"""Chooses the tile for a matrix product a * b, and what to pack for it.

The choice follows from the sizes, the strides and the CPU, never from the number of threads. Costs
are cycles of a core with two multipliers, fitted on Zen 3; only their ratios matter.
"""

from typing import Literal, NamedTuple

from primlib.core.dtypes import DataType
from primlib.cpu.machine import Machine

# As in tiles/contraction*.
TILE_ROWS = 6
DOT_COLUMNS = 4
LONGEST_CHAIN = 128

# Cycles to multiply and add one vector in each tile.
_MAIN_CYCLES, _DOTS_CYCLES, _ROWS_CYCLES = 0.52, 0.58, 0.63
# Cycles to add up the lanes of one dot product, to copy one vector, and to gather one value.
_LANE_SUM_CYCLES = 2.7
_COPY_CYCLES = 3.0
_GATHER_CYCLES = 1.5
# Factors on the main tile where b is read in place: 16-bit, strided, or strided out of cache.
_WIDENING_DELAY, _STRIDED_DELAY, _CROWDED_DELAY = 1.1, 1.05, 1.6


class Tensor(NamedTuple):
    """A stack of matrices in a buffer. Offsets and strides count elements."""

    dtype: DataType
    offset: int
    batch_strides: tuple[int, ...]
    row_stride: int
    column_stride: int
    panel_stride: int = 0
    """Unless it is 0, the columns lie in panels, this far apart."""

    def transposed(self) -> "Tensor":
        return Tensor(*self[:3], self.column_stride, self.row_stride)


class Sizes(NamedTuple):
    rows: int
    columns: int
    depth: int


class Method(NamedTuple):
    cycles: float
    tile: Literal["main", "dots", "rows"]
    packs_a: bool
    packs_b: bool


def panel_columns(machine: Machine) -> int:
    return machine.registers // 8 * machine.lanes


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def choose_method(machine: Machine, sizes: Sizes, a: Tensor, b: Tensor, dst: Tensor) -> Method:
    rows, columns, depth = sizes
    packing_a = _packing_cycles(machine, a, rows, depth)
    packing_b = _packing_cycles(machine, b, depth, columns)
    scatter = 0 if dst.column_stride == 1 else rows * columns * _GATHER_CYCLES
    cycles, tile, packs_a, packs_b = min(
        (cycles + packs_a * packing_a + packs_b * packing_b, tile, packs_a, packs_b)
        for cycles, tile, packs_a, packs_b in _candidates(machine, sizes, a, b)
    )
    return Method(cycles + scatter, tile, packs_a, packs_b)


def _candidates(machine: Machine, sizes: Sizes, a: Tensor, b: Tensor) -> list[Method]:
    """The tiles that apply, each with its cycles for multiplying alone."""
    rows, columns, depth = sizes
    vectors = divide_up(columns, machine.lanes)
    # A tile of one vector waits for its own sums and for its loads.
    cycles = rows * max(vectors, 1.4) * (depth + 2) * _MAIN_CYCLES
    a_delay = _walking_delay(machine, depth, a.column_stride)
    wide = columns >= 8 * machine.lanes
    packs_a = a.dtype != "f32" or a_delay > (1 if wide else _STRIDED_DELAY)
    methods = [Method(cycles, "main", packs_a, True)]
    if b.column_stride == 1:
        delay = _walking_delay(machine, depth, b.row_stride)
        delay *= 1 if b.dtype == "f32" else _WIDENING_DELAY
        methods.append(Method(cycles * delay, "main", packs_a, False))
    if b.panel_stride:
        return methods

    each = divide_up(depth, machine.lanes) * _DOTS_CYCLES + _LANE_SUM_CYCLES
    cycles = rows * divide_up(columns, DOT_COLUMNS) * DOT_COLUMNS * each
    packs_a = a.dtype != "f32" or a.column_stride != 1
    methods.append(Method(cycles, "dots", packs_a, b.row_stride != 1))

    if b.column_stride == 1 and rows * 16 * machine.lanes <= sums_in_l1(machine):
        # Starting on the next rows of b costs about as much as 8 vectors.
        cycles = (rows * vectors + 8) * (depth + 4) * _ROWS_CYCLES
        methods.append(Method(cycles, "rows", packs_a or rows > 4, False))
    return methods


def sums_in_l1(machine: Machine) -> int:
    """The f32 values in half of the first-level cache."""
    return machine.l1_bytes // 8


def _walking_delay(machine: Machine, depth: int, stride: int) -> float:
    """How much longer the main tile takes when each step of the depth is `stride` values on."""
    step = abs(stride) * 4
    # Multiples of 1 KB meet in a few sets of the first-level cache.
    if step > 512 and (step % 1024 == 0 or depth * step > machine.l2_bytes):
        return _CROWDED_DELAY
    if step <= 256 or depth * step <= machine.l1_bytes // 2:
        return 1.0
    return _STRIDED_DELAY


def _packing_cycles(machine: Machine, tensor: Tensor, rows: int, columns: int) -> float:
    contiguous = columns if tensor.column_stride == 1 else 0
    if tensor.row_stride == 1:
        contiguous = max(contiguous, min(rows, columns))
    each = _COPY_CYCLES / machine.lanes if contiguous >= machine.lanes else _GATHER_CYCLES
    return rows * columns * each
