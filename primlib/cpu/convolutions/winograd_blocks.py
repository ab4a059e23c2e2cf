"""The sizes of Winograd's blocks. Backward-data has become forward passes by now.

The numbers come from sweeps on Zen 5, over 16 to 512 channels and sides of 7 to 200.
"""

from typing import Literal, NamedTuple

from primlib.core.layout import divide_up
from primlib.cpu.convolutions.winograd_parts import TAPS, TILE, cuts
from primlib.cpu.machine import Machine
from primlib.ops.convolution_passes import Geometry

# As in tiles/winograd_*.h.
CHUNK = 64
STRIP = 16
_MOST_TILES = 128
_FEW_TILES = 4
_SPECTRUM_BYTES = 37 * 4
_PRODUCT_ROWS = 12

# Up to so many tiles, a gradient is summed faster in registers.
_FEW_GRADIENTS = 10
# A thread's scratch stays under 8 MB: for patches and sums, and for any filters that it keeps.
_SCRATCH_BYTES, _KEPT_BYTES = 7_000_000, 3_000_000
# Over so many tiles, kept filters cost a hundredth of the time.
_TASK_TILES = 400
# The columns of a piece of filters or gradients, which then fills a third of a second-level cache.
_BAND = 32
# Slices are for threads to share while they are so few, and their sums take no more than this.
# Beyond a quarter of that count, each has four blocks or more.
_MOST_SLICES, _SLICES_BYTES = 64, 4 << 20
# One adds up no more blocks than keep its sums from drifting.
_SLICE_BLOCKS = 64


class Products(NamedTuple):
    """One group's pass as 36 products a part: `tiles` x `rows` patches by `rows` x `columns`."""

    tiles: int
    rows: int
    columns: int
    parts: int

    @property
    def chunks(self) -> int:
        return self.parts // self.stacked * divide_up(self.rows, CHUNK)

    @property
    def stacked(self) -> int:
        """The parts that a forward pass takes as one: all, if their few channels fit in a chunk."""
        return self.parts if self.rows <= STRIP // 2 and self.parts * self.rows <= CHUNK else 1

    @property
    def padded_columns(self) -> int:
        return divide_up(self.columns, STRIP) * STRIP


def products(sizes: Geometry) -> Products:
    depth, height, width = sizes.window
    planes = sizes.batch * depth.result
    tiles = planes * divide_up(height.result, TILE) * divide_up(width.result, TILE)
    parts = depth.kernel * len(cuts(height)) * len(cuts(width))
    return Products(tiles, sizes.inputs, sizes.outputs, parts)


class ForwardBlocks(NamedTuple):
    task_tiles: int
    block_tiles: int
    band: int
    filters: Literal["in registers", "in pieces", "kept"]
    """Where they are transformed to. Those that are kept serve all the blocks of a task."""


def forward_blocks(machine: Machine, sizes: Geometry) -> ForwardBlocks:
    shape = products(sizes)
    is_whole = all(slide[:2] == (TAPS, 1) for slide in sizes.window[1:])
    if is_whole and shape.stacked == 1 and machine.lanes == STRIP and shape.tiles <= _FEW_TILES:
        return ForwardBlocks(_FEW_TILES, _FEW_TILES, CHUNK, "in registers")
    tile_bytes = _SPECTRUM_BYTES * CHUNK * (shape.chunks + 1)
    depth = min(shape.rows, CHUNK) * shape.stacked
    filter_bytes = _SPECTRUM_BYTES * shape.chunks * depth * shape.padded_columns
    # Short blocks leave room in the second-level cache for the filters, if those fit at all.
    filters_fit = filter_bytes <= machine.l2_bytes * 2 // 3
    # Narrow layers want longer ones, to pay for starting the products.
    strips = max(2 if filters_fit else 4, 2 * CHUNK // max(depth, shape.padded_columns))
    tiles = min(strips * _PRODUCT_ROWS, (_SCRATCH_BYTES - _KEPT_BYTES) // tile_bytes)
    are_used_again = shape.tiles > (tiles if filters_fit else _MOST_TILES)
    if tiles and are_used_again and filter_bytes <= _KEPT_BYTES:
        return ForwardBlocks(_TASK_TILES, tiles, CHUNK, "kept")
    tiles = min(max(_SCRATCH_BYTES // tile_bytes, 1), _MOST_TILES)
    return ForwardBlocks(tiles, tiles, _BAND, "in pieces")


class GradientBlocks(NamedTuple):
    blocks: int
    slices: int
    task_rows: int
    band: int
    has_few_tiles: bool
    """Whether the sums stay in registers until they are transformed back."""


def gradient_blocks(machine: Machine, sizes: Geometry) -> GradientBlocks:
    shape = products(sizes)
    # Each block visits all the sums, so they are long, unless threads have nothing else to share.
    is_narrow = max(shape.rows, shape.columns) <= _BAND
    blocks = max(divide_up(shape.tiles, _MOST_TILES), 1 + (is_narrow and shape.tiles > CHUNK // 2))
    slice_bytes = TAPS * TAPS * 4 * sizes.groups * shape.rows * shape.padded_columns
    slices = 1
    wanted = min(blocks, max(_MOST_SLICES, blocks) // 4, _MOST_SLICES)
    while slices < wanted and 2 * slices * slice_bytes <= _SLICES_BYTES:
        slices *= 2
    slices = max(slices, divide_up(blocks, _SLICE_BLOCKS))
    blocks = divide_up(blocks, slices) * slices
    task_chunks = _SCRATCH_BYTES // (_SPECTRUM_BYTES * CHUNK * divide_up(shape.tiles, blocks)) - 1
    is_few = machine.lanes == STRIP and shape.tiles <= _FEW_GRADIENTS
    return GradientBlocks(blocks, slices, task_chunks * CHUNK, _BAND, is_few)
