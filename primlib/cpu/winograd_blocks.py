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

K: dict = {}
_SPECTRUM_BYTES = (POSITIONS + 1) * 4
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


class ForwardBlocks(NamedTuple):
    tiles: int
    band: int
    filters: str


def forward_blocks(machine: Machine, sizes: Geometry) -> ForwardBlocks:
    shape = products(sizes)
    is_whole = all(slide[:2] == (TAPS, 1) for slide in sizes.window[1:])
    if is_whole and machine.lanes == STRIP and shape.tiles <= _FEW_TILES:
        return ForwardBlocks(_FEW_TILES, K.get("band", CHUNK), "in registers")
    fitting = max(_TILE_BYTES // (_SPECTRUM_BYTES * CHUNK * (shape.chunks + 1)), 1)
    filters = _SPECTRUM_BYTES * shape.parts * shape.rows * divide_up(shape.columns, STRIP) * STRIP
    if K.get("shared", filters <= 600_000 and shape.tiles > 48):
        return ForwardBlocks(min(fitting, K.get("tiles", 24)), K.get("band", CHUNK), "shared")
    return ForwardBlocks(min(fitting, K.get("tiles", MOST_TILES)), K.get("band", 32), "in pieces")


def gradient_blocks(machine: Machine, sizes: Geometry) -> tuple[int, int, int, int]:
    """The counts of blocks and of slices, and the most rows of a task."""
    tiles, rows, columns, _ = products(sizes)
    slice_bytes = TAPS * TAPS * 4 * sizes.groups * rows * divide_up(columns, STRIP) * STRIP
    # Shorter blocks keep their gradients in the second-level cache, but each visits all the sums.
    blocks = divide_up(tiles, K.get("tiles", MOST_TILES if slice_bytes > _SLICES_BYTES else MOST_TILES // 2))
    slices = max(min(blocks, K.get("slices", 999), _SLICES_BYTES // slice_bytes), divide_up(blocks, _SLICE_BLOCKS))
    task_chunks = _TILE_BYTES // (_SPECTRUM_BYTES * CHUNK * divide_up(tiles, blocks)) - 1
    return blocks, slices, task_chunks * CHUNK, K.get("band", 32)
