"""The sizes of Winograd's blocks. Backward-data has become forward passes by now."""

from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.cpu.machine import Machine
from primlib.cpu.winograd_parts import TAPS, TILE, cuts
from primlib.ops.convolution_passes import Geometry

# As in tiles/winograd_*.h.
POSITIONS = 36
CHUNK = 64
STRIP = 16
_FEW_TILES = 4

_SPECTRUM_BYTES = POSITIONS * 4
# For patches and sums. With a piece of the filters, a thread's scratch stays under 8 MB.
_TILE_BYTES = 7_000_000
# On Zen 5, longer blocks kept gaining until here, even once they had left the second-level cache.
MOST_TILES = 128
# Below this, the products are too short to pay for starting them.
_FEWEST_TILES = 36
# Slices are for threads to share while their sums take no more than this. One adds up no more
# blocks than keep its sums from drifting.
_SLICES_BYTES = 4 << 20
_SLICE_BLOCKS = 64


class Products(NamedTuple):
    """One group's pass as 36 products a part: `tiles` x `rows` patches by `rows` x `columns`."""

    tiles: int
    rows: int
    columns: int
    parts: int

    @property
    def chunks(self) -> int:
        return self.parts * divide_up(self.rows, CHUNK)


def products(sizes: Geometry) -> Products:
    depth, height, width = sizes.window
    planes = sizes.batch * depth.result
    tiles = planes * divide_up(height.result, TILE) * divide_up(width.result, TILE)
    parts = depth.kernel * len(cuts(height)) * len(cuts(width))
    return Products(tiles, sizes.inputs, sizes.outputs, parts)


def has_few_tiles(machine: Machine, sizes: Geometry) -> bool:
    """Whether a pass multiplies as in tiles/winograd_few_tiles.h, on vectors of a strip."""
    is_whole = all(slide[:2] == (TAPS, 1) for slide in sizes.window[1:])
    is_forward = sizes.direction == "forward"
    return (
        is_forward and is_whole and machine.lanes == STRIP and products(sizes).tiles <= _FEW_TILES
    )


def block_tiles(machine: Machine, shape: Products) -> int:
    """The most tiles of a forward task."""
    if shape.chunks == 1 and shape.columns <= CHUNK:
        # All blocks use one piece of filters, which can stay in cache beside their patches.
        room = machine.l2_bytes // (_SPECTRUM_BYTES * CHUNK) - shape.rows
        return min(max(room, _FEWEST_TILES), MOST_TILES)
    fitting = _TILE_BYTES // (_SPECTRUM_BYTES * CHUNK * (shape.chunks + 1))
    return min(max(fitting, 1), MOST_TILES)


def gradient_blocks(sizes: Geometry) -> tuple[int, int, int]:
    """The counts of blocks and of slices, and the most rows of a task."""
    tiles, rows, columns, _ = products(sizes)
    slice_bytes = TAPS * TAPS * 4 * sizes.groups * rows * divide_up(columns, CHUNK) * CHUNK
    # Shorter blocks keep their gradients in the second-level cache, but each visits all the sums.
    blocks = divide_up(tiles, MOST_TILES if slice_bytes > _SLICES_BYTES else MOST_TILES // 2)
    slices = max(min(blocks, _SLICES_BYTES // slice_bytes), divide_up(blocks, _SLICE_BLOCKS))
    task_chunks = _TILE_BYTES // (_SPECTRUM_BYTES * CHUNK * divide_up(tiles, blocks)) - 1
    return blocks, slices, task_chunks * CHUNK
