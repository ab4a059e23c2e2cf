"""What a 3 x 3 pass costs by Winograd's algorithm and directly, in cycles of one core.

The figures were fitted on Zen 5, to 1,800 random shapes on AVX-512 and AVX2. They do not depend on
the number of threads, and so neither does the choice that `auto` makes.
"""

from primlib.core.layout import divide_up
from primlib.cpu.filter import Filter
from primlib.cpu.machine import Machine
from primlib.cpu.winograd_blocks import CHUNK, MOST_TILES, STRIP, TAPS, TILE, products, result_sizes
from primlib.ops.convolution_passes import Geometry

# To multiply and add one vector. A product one vector wide waits for its own sums, and storing them
# takes as long as a few more rows.
_PRODUCT, _FEWEST_VECTORS, _FLUSH = 0.55, 1.4, 3
# To transform a vector of a tile, to copy one whose channels are ragged, and to guard the tile.
_TRANSFORM, _RAGGED, _TILE = 90, 160, 450
# To transform a vector of filters, and to start the 36 products of a piece or of a strip.
_FILTER, _PIECE, _STRIP = 70, 2000, 6800
# Directly: to write a vector of results, to fetch, update or reorder one of filters, to start a
# group, and to start at all.
_RESULT, _FETCH, _UPDATE, _REORDER, _GROUP, _START = 6, 10, 33, 60, 600, 3500


def winograd_cycles(machine: Machine, sizes: Geometry) -> float:
    tiles, rows, columns = products(sizes)
    row_vectors, vectors = divide_up(rows, machine.lanes), divide_up(columns, machine.lanes)
    # A tile that is cut short skips its last point.
    down, across = [
        (TILE + TAPS - 1) * divide_up(size, TILE) - bool(size % TILE)
        for size in result_sizes(sizes)
    ]
    multiplying = (
        sizes.batch * down * across * (rows + _FLUSH) * max(vectors, _FEWEST_VECTORS) * _PRODUCT
    )
    ragged = bool(rows % machine.lanes) * row_vectors + bool(columns % machine.lanes) * vectors
    tile = (row_vectors + vectors) * _TRANSFORM + ragged * _RAGGED + _TILE
    is_gradient = sizes.direction == "backward_weights"
    starts = divide_up(rows, STRIP) * _STRIP if is_gradient else divide_up(rows, CHUNK) * _PIECE
    block = rows * vectors * _FILTER + starts * divide_up(columns, CHUNK)
    return sizes.groups * (multiplying + tiles * tile + divide_up(tiles, MOST_TILES) * block)


def direct_cycles(
    machine: Machine, sizes: Geometry, filter: Filter, reorders_weights: bool
) -> float:
    height, width = result_sizes(sizes)
    is_gradient = sizes.direction == "backward_weights"
    vectors = max(divide_up(filter.outputs, machine.lanes), _FEWEST_VECTORS)
    if filter.width:  # Each vector holds several inputs.
        vectors = divide_up(filter.outputs, filter.panel) * filter.panel / machine.lanes
    # Only the gradient of the weights multiplies by the padding.
    down, across = [
        sum(len(slide.results_inside(tap)) for tap in range(TAPS)) for slide in sizes.window[1:]
    ]
    taps = TAPS * TAPS * height * width if is_gradient else down * across
    data = sizes.batch * (taps * filter.inputs * _PRODUCT + height * width * _RESULT)
    filters = filter.inputs * ((_UPDATE if is_gradient else _FETCH) + reorders_weights * _REORDER)
    return filter.groups * (vectors * (data + filters) + _GROUP) + _START
