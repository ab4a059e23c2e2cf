"""The sizes of Winograd's blocks, and what a pass costs."""

from typing import NamedTuple

from primlib.cpu.machine import Machine
from primlib.cpu.tiles import divide_up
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
_MOST_TILES = 128
# Below this, the products are too short to pay for starting them.
_FEWEST_TILES = 36
# Slices are for threads to share while their sums take no more than this. One adds up no more
# blocks than keep its sums from drifting.
_SLICES_BYTES = 4 << 20
_SLICE_BLOCKS = 64

# Cycles for one vector, fitted on Zen 5: of a product, of a tile's transform and of a filter's.
_PRODUCT_CYCLES, _TILE_CYCLES, _FILTER_CYCLES = 0.56, 170, 130


class Products(NamedTuple):
    """One group's pass as 36 products: `tiles` x `rows` patches by `rows` x `columns` filters."""

    tiles: int
    rows: int
    columns: int


def products(sizes: Geometry) -> Products:
    is_backward = sizes.direction == "backward_data"
    _, height, width = [slide.source if is_backward else slide.result for slide in sizes.window]
    tiles = sizes.batch * divide_up(height, TILE) * divide_up(width, TILE)
    if is_backward:
        return Products(tiles, sizes.outputs, sizes.inputs)
    return Products(tiles, sizes.inputs, sizes.outputs)


def block_tiles(machine: Machine, sizes: Geometry) -> int:
    """The most tiles of a task, forward or backward to the data."""
    _, rows, columns = products(sizes)
    if max(rows, columns) <= CHUNK:
        # All blocks use one piece of filters, which can stay in cache beside their patches.
        room = machine.l2_bytes // (_SPECTRUM_BYTES * CHUNK) - rows
        return min(max(room, _FEWEST_TILES), _MOST_TILES)
    fitting = _TILE_BYTES // (_SPECTRUM_BYTES * (_whole_chunks(rows) + CHUNK))
    return min(max(fitting, 1), _MOST_TILES)


def gradient_blocks(sizes: Geometry) -> tuple[int, int, int]:
    """The counts of blocks and of slices, and the most rows of a task."""
    tiles, rows, columns = products(sizes)
    blocks = divide_up(tiles, _MOST_TILES if min(rows, columns) > CHUNK else _MOST_TILES // 2)
    slice_bytes = TAPS * TAPS * 4 * sizes.groups * rows * _whole_chunks(columns)
    slices = max(min(blocks, _SLICES_BYTES // slice_bytes), divide_up(blocks, _SLICE_BLOCKS))
    task_chunks = _TILE_BYTES // (_SPECTRUM_BYTES * CHUNK * divide_up(tiles, blocks)) - 1
    return blocks, slices, task_chunks * CHUNK


def pass_cycles(machine: Machine, sizes: Geometry) -> float:
    """On one core with two multipliers."""
    tiles, rows, columns = products(sizes)
    row_vectors, vectors = divide_up(rows, machine.lanes), divide_up(columns, machine.lanes)
    multiplying = POSITIONS * tiles * (rows + 3) * max(vectors, 1.4) * _PRODUCT_CYCLES
    transforms = tiles * (row_vectors + vectors + 2) * _TILE_CYCLES
    filters = divide_up(tiles, _MOST_TILES) * rows * vectors * _FILTER_CYCLES
    return sizes.groups * (multiplying + transforms + filters)


def direct_cycles(machine: Machine, sizes: Geometry) -> float:
    """The same for the direct algorithm, which skips the padding and packs small groups."""
    _, rows, columns = products(sizes)
    taps = [
        sum(len(slide.results_inside(tap)) for tap in range(TAPS)) for slide in sizes.window[1:]
    ]
    vectors = divide_up(sizes.groups * columns, machine.lanes)
    return sizes.batch * taps[0] * taps[1] * rows * vectors * _PRODUCT_CYCLES


def _whole_chunks(channels: int) -> int:
    return divide_up(channels, CHUNK) * CHUNK
