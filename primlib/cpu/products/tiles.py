"""Chooses the tile for a matrix product a * b, and what to pack for it.

The choice follows from the sizes, the strides and the CPU, never from the number of threads. Costs
are cycles of a core with two multipliers, fitted on Zen 3 and Zen 5; only their ratios matter.
"""

from typing import Literal, NamedTuple, TypeAlias

from primlib.core.dtypes import DataType, size_of
from primlib.core.layout import divide_up
from primlib.cpu.machine import Machine

# As in tiles/contraction*.
TILE_ROWS = 6
DOT_COLUMNS = 4
LONGEST_CHAIN = 128
MOST_ROWS_ON_CODES = 48

# Cycles to multiply and add one vector in each tile.
_MAIN_CYCLES, _DOTS_CYCLES = 0.52, 0.58
# The factor on dots whose rows come from the second-level cache.
_FAR_DOTS_DELAY = 1.15
# Cycles to add up the lanes of one dot product.
_LANE_SUM_CYCLES = 2.7
# Cycles for one vector of spans: to fold its sums, and to pack it.
_FOLDING_CYCLES, _ZIPPING_CYCLES = 1.0, 3.0
# Cycles for one value: to copy it, to transpose it into dst, and to gather it.
_COPY_CYCLES, _SCATTER_CYCLES, _GATHER_CYCLES = 0.32, 0.6, 1.5
# And to wait for it in a strided row: from the last cache, and from memory.
_WAIT_CYCLES, _MISS_CYCLES = 0.02, 0.16
# Factors on the main tile for reading in place: 16 bits, strides, or few sets of a cache.
_WIDENING_DELAY, _STRIDED_A_DELAY, _STRIDED_B_DELAY, _CROWDED_DELAY = 1.1, 1.15, 1.015, 1.6
# And for going through b in bands, which waits for nothing while a band of a stays in cache.
_BANDS_DELAY, _CROWDED_BANDS_DELAY, _MOST_ROWS_IN_BANDS = 1.08, 1.2, 96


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


Tile: TypeAlias = Literal["main", "dots", "spans", "rows", "codes"]


class Method(NamedTuple):
    cycles: float
    tile: Tile
    packs_a: bool
    packs_b: bool
    in_pairs: bool = False
    """Whether each f32 of a and b stands for two bf16 values, as in cpu/products/pairs.py."""
    packs_pairs: bool = False
    """Whether packing makes such pairs of plain bf16 values."""
    chain: int = LONGEST_CHAIN
    """The products that the tile on codes sums before it scales them."""


def panel_columns(machine: Machine) -> int:
    return machine.registers // 8 * machine.lanes


def span_steps(machine: Machine) -> int:
    """The steps of the depth that lie side by side in the tile of spans."""
    return machine.registers // 8


def choose_method(machine: Machine, sizes: Sizes, a: Tensor, b: Tensor, dst: Tensor) -> Method:
    """The cheapest of the tiles that apply."""
    rows, columns, depth = sizes
    lanes = machine.lanes
    vectors, is_wide = divide_up(columns, lanes), columns >= 8 * lanes
    packing_a = _packing_cycles(machine, a, rows, depth)
    packing_b = _packing_cycles(machine, b, depth, columns)

    a_delay = _a_delay(machine, depth, a)
    packs_a = a.dtype != "f32" or a_delay > (1 if is_wide else _STRIDED_A_DELAY)
    # A tile of one vector waits for its own sums and for its loads.
    products = rows * max(vectors, 1.4) * (depth + 2) * _MAIN_CYCLES
    cycles = products * (1 if packs_a else a_delay)
    options: list[tuple[float, Tile, bool, bool]]
    options = [(cycles + packs_a * packing_a + packing_b, "main", packs_a, True)]
    if b.column_stride == 1:
        cycles *= 1 if b.dtype == "f32" else _WIDENING_DELAY
        in_place = _in_place_cycles(machine, sizes, b, cycles)
        options.append((in_place + packs_a * packing_a, "main", packs_a, False))
        if not b.panel_stride and rows <= _MOST_ROWS_IN_BANDS:
            is_crowded = rows > TILE_ROWS and b.row_stride * size_of(b.dtype) % 4096 == 0
            cycles *= _CROWDED_BANDS_DELAY if is_crowded else _BANDS_DELAY
            options.append((cycles + packs_a * packing_a, "rows", packs_a, False))

    if not b.panel_stride:
        delay = _FAR_DOTS_DELAY if rows > TILE_ROWS and 6 * rows * depth > machine.l1_bytes else 1
        each = divide_up(depth, lanes) * _DOTS_CYCLES * delay + _LANE_SUM_CYCLES
        cycles = rows * (columns + -columns % DOT_COLUMNS) * each
        splits_lines = is_wide and rows > 1 and a.row_stride % lanes != 0
        packs_a = a.dtype != "f32" or a.column_stride != 1 or splits_lines
        packs_b = b.row_stride != 1
        options.append(
            (cycles + packs_a * packing_a + packs_b * packing_b, "dots", packs_a, packs_b)
        )

        if 1 in (b.row_stride, b.column_stride):
            packs_a = a.dtype != "f32" or a.column_stride != 1
            cycles = _span_cycles(machine, sizes) + packs_a * packing_a
            options.append((cycles, "spans", packs_a, True))

    best = Method(*min(options))
    if machine.multiplies_pairs and all(map(_has_runs_of_bf16, (a, b))):
        cycles = (products + packing_a + packing_b) / 2
        best = min(best, Method(cycles, "main", True, True, packs_pairs=True))
    return best._replace(cycles=best.cycles + _scattering_cycles(machine, sizes, dst))


def least_transposed_cycles(machine: Machine, sizes: Sizes, dst: Tensor) -> float:
    """No method for the transpose of this product costs less."""
    rows, columns, depth = sizes
    cycles = rows * columns * depth / machine.lanes * _MAIN_CYCLES
    return cycles + _scattering_cycles(machine, Sizes(columns, rows, depth), dst.transposed())


def sums_in_l1(machine: Machine) -> int:
    """The f32 values in half of the first-level cache."""
    return machine.l1_bytes // 8


def _has_runs_of_bf16(tensor: Tensor) -> bool:
    return tensor.dtype == "bf16" and 1 in (tensor.row_stride, tensor.column_stride)


def _span_cycles(machine: Machine, sizes: Sizes) -> float:
    """Those of the tile of spans, with the packing of b."""
    rows, columns, depth = sizes
    span = span_steps(machine)
    vectors, spans = divide_up(columns * span, machine.lanes), divide_up(depth, span)
    panels = divide_up(vectors, span)
    # One vector on its own waits for its sums.
    each = max(vectors + panels * span / 16, 1.9) * spans * _MAIN_CYCLES
    each += panels * span * _FOLDING_CYCLES
    return (rows + -rows % (TILE_ROWS // 2)) * each + vectors * spans * _ZIPPING_CYCLES


def _a_delay(machine: Machine, depth: int, a: Tensor) -> float:
    """How much longer the main tile takes when a is not packed."""
    step = abs(a.column_stride) * 4
    # Multiples of 1 KB meet in a few sets of the first-level cache.
    if step > 512 and (step % 1024 == 0 or depth * step > machine.l2_bytes):
        return _CROWDED_DELAY
    return 1.0 if step <= 256 or depth * step <= machine.l1_bytes // 2 else _STRIDED_A_DELAY


def _in_place_cycles(machine: Machine, sizes: Sizes, b: Tensor, cycles: float) -> float:
    """What the main tile's `cycles` become when b is not packed."""
    size = size_of(b.dtype)
    step = abs(b.row_stride) * size
    if step <= 256 or sizes.depth * step <= machine.l1_bytes // 2:
        return cycles
    # The rows of a panel lie in as few sets as this is large. A panel of one line feels that in the
    # first-level cache; a wider one only once a chain of them overflows the second.
    alignment = step & -step
    is_narrow = panel_columns(machine) * 4 <= 64
    is_crowded = alignment >= 1024 if is_narrow else alignment * LONGEST_CHAIN > machine.l2_bytes
    values = sizes.depth * sizes.columns
    waiting = 0.0
    if values * size > machine.l2_bytes:
        # The last cache is shared, and holds other tensors too.
        waiting = values * (_WAIT_CYCLES if 3 * values * size < machine.l3_bytes else _MISS_CYCLES)
    return cycles * (_CROWDED_DELAY if is_crowded else _STRIDED_B_DELAY) + waiting


def _scattering_cycles(machine: Machine, sizes: Sizes, dst: Tensor) -> float:
    rows, columns, _ = sizes
    if dst.column_stride == 1:
        return 0
    if dst.row_stride == 1 and rows >= machine.lanes and 4 * columns >= machine.lanes:
        return rows * (columns + -columns % machine.lanes) * _SCATTER_CYCLES
    return rows * columns * _GATHER_CYCLES


def _packing_cycles(machine: Machine, tensor: Tensor, rows: int, columns: int) -> float:
    contiguous = columns if tensor.column_stride == 1 else 0
    if tensor.row_stride == 1:
        contiguous = max(contiguous, min(rows, columns))
    each = _COPY_CYCLES if contiguous >= machine.lanes else _GATHER_CYCLES
    return rows * columns * each
