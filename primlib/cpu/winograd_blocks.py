"""The sizes of Winograd's blocks."""

from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.cpu.machine import Machine
from primlib.ops.convolution_passes import Geometry

# As in tiles/winograd_*.h.
TAPS = 3
TILE = 4
POSITIONS = 36
CHUNK = 64
STRIP = 16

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
    """One group's pass as 36 products: `tiles` x `rows` patches by `rows` x `columns` filters."""

    tiles: int
    rows: int
    columns: int


def result_sizes(sizes: Geometry) -> tuple[int, int]:
    """The height and width of the image that is cut into tiles."""
    _, rows, columns = sizes.window
    if sizes.direction == "backward_data":
        return rows.source, columns.source
    return rows.result, columns.result


def products(sizes: Geometry) -> Products:
    height, width = result_sizes(sizes)
    tiles = sizes.batch * divide_up(height, TILE) * divide_up(width, TILE)
    if sizes.direction == "backward_data":
        return Products(tiles, sizes.outputs, sizes.inputs)
    return Products(tiles, sizes.inputs, sizes.outputs)


def block_tiles(machine: Machine, sizes: Geometry) -> int:
    """The most tiles of a task, forward or backward to the data."""
    _, rows, columns = products(sizes)
    if max(rows, columns) <= CHUNK:
        # All blocks use one piece of filters, which can stay in cache beside their patches.
        room = machine.l2_bytes // (_SPECTRUM_BYTES * CHUNK) - rows
        return min(max(room, _FEWEST_TILES), MOST_TILES)
    fitting = _TILE_BYTES // (_SPECTRUM_BYTES * (_whole_chunks(rows) + CHUNK))
    return min(max(fitting, 1), MOST_TILES)


def gradient_blocks(sizes: Geometry) -> tuple[int, int, int]:
    """The counts of blocks and of slices, and the most rows of a task."""
    tiles, rows, columns = products(sizes)
    slice_bytes = TAPS * TAPS * 4 * sizes.groups * rows * _whole_chunks(columns)
    # Shorter blocks keep their gradients in the second-level cache, but each visits all the sums.
    blocks = divide_up(tiles, MOST_TILES if slice_bytes > _SLICES_BYTES else MOST_TILES // 2)
    slices = max(min(blocks, _SLICES_BYTES // slice_bytes), divide_up(blocks, _SLICE_BLOCKS))
    task_chunks = _TILE_BYTES // (_SPECTRUM_BYTES * CHUNK * divide_up(tiles, blocks)) - 1
    return blocks, slices, task_chunks * CHUNK


def _whole_chunks(channels: int) -> int:
    return divide_up(channels, CHUNK) * CHUNK
