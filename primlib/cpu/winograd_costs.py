"""What a pass costs by Winograd's algorithm and directly, in cycles of one core.

The figures were fitted on Zen 5, to 1,800 random 3 x 3 shapes on AVX-512 and AVX2. They do not
depend on the number of threads, and so neither does the choice that `auto` makes.
"""

import math

from primlib.core.layout import divide_up
from primlib.cpu.filter import Filter
from primlib.cpu.machine import Machine
from primlib.cpu.window_classes import forward_axis
from primlib.cpu.winograd_blocks import CHUNK, STRIP, forward_blocks, gradient_blocks, products
from primlib.cpu.winograd_parts import TAPS, points
from primlib.ops.convolution_passes import Geometry

# To multiply and add one vector. A product one vector wide waits for its own sums, and storing them
# takes as long as a few more rows.
_PRODUCT, _FEWEST_VECTORS, _FLUSH = 0.55, 1.4, 3
# To transform a vector of a tile, to copy one whose channels are ragged, and to guard the tile.
_TRANSFORM, _RAGGED, _TILE = 100, 10, 150
# To transpose a vector of a tile from or to planes, and to pick it from every other pixel of those.
_TRANSPOSED, _PICKED = 130, 700
# With no part of 2 x 2 taps, the guard looks at each window: for a vector, and for a part.
_WINDOWS, _WINDOW_PART = 40, 300
# To transform a vector of filters, and to start the 36 products of a piece or of a strip.
_FILTER, _PIECE, _STRIP = 70, 1000, 2500
# Directly: to write a vector of results, to fetch, update or reorder one of filters, to start a
# group, and to start at all.
_RESULT, _FETCH, _UPDATE, _REORDER, _GROUP, _START = 5, 9, 28, 51, 500, 3000
# Its products are longer than Winograd's, and so this much cheaper (170 shapes of all windows).
_DIRECT_PRODUCT = 0.85 * _PRODUCT


def winograd_cycles(machine: Machine, sizes: Geometry) -> float:
    """Forward, or for the gradient of the weights."""
    shape, (depth, *plane) = products(sizes), sizes.window
    tiles, rows, columns, parts = shape
    row_vectors, vectors = divide_up(rows, machine.lanes), divide_up(columns, machine.lanes)
    count = sizes.batch * depth.result * depth.kernel * math.prod(map(points, plane))
    multiplying = count * (rows + _FLUSH) * max(vectors, _FEWEST_VECTORS) * _PRODUCT
    patch = row_vectors * (_TRANSFORM + bool(rows % machine.lanes) * _RAGGED)
    result = vectors * (_TRANSFORM + bool(columns % machine.lanes) * _RAGGED) + _TILE
    if sizes.direction == "backward_weights":
        tile, blocks = parts * (patch + result), gradient_blocks(machine, sizes).blocks
        starts = divide_up(rows, STRIP) * _STRIP
    else:
        if any(slide.kernel <= slide.stride for slide in plane):
            patch += row_vectors * _WINDOWS + _WINDOW_PART
        tile, blocks = (
            parts * patch + result,
            divide_up(tiles, forward_blocks(machine, sizes).task_tiles),
        )
        starts = divide_up(rows, CHUNK) * _PIECE
    block = parts * (rows * vectors * _FILTER + starts * divide_up(columns, CHUNK))
    return sizes.groups * (multiplying + tiles * tile + blocks * block)


def planar_cycles(machine: Machine, sizes: Geometry, stride: int, is_source: bool) -> float:
    """What a pass takes more where its source or its result is not channels last."""
    tiles, rows, columns, parts = products(sizes)
    vectors = divide_up(rows if is_source else columns, machine.lanes)
    times = parts if is_source or sizes.direction == "backward_weights" else 1
    return sizes.groups * tiles * vectors * times * (_PICKED if stride > 1 else _TRANSPOSED)


def direct_cycles(
    machine: Machine, sizes: Geometry, filter: Filter, reorders_weights: bool
) -> float:
    is_gradient = sizes.direction == "backward_weights"
    is_backward = sizes.direction == "backward_data"
    pixels = math.prod([each.source if is_backward else each.result for each in sizes.window])
    vectors = max(divide_up(filter.outputs, machine.lanes), _FEWEST_VECTORS)
    if filter.width or filter.slides:  # These tiles wait for no sums.
        vectors = (
            divide_up(filter.outputs, filter.panel) * filter.panel / machine.lanes
            if filter.width
            else divide_up(filter.outputs, machine.lanes)
        )
    # Only the gradient of the weights multiplies by the padding.
    inside = math.prod([forward_axis(slide).products for slide in sizes.window])
    taps = sizes.taps * pixels if is_gradient else inside
    data = sizes.batch * (taps * filter.inputs * _DIRECT_PRODUCT + pixels * _RESULT)
    each = (_UPDATE if is_gradient else _FETCH) + reorders_weights * _REORDER
    filters = filter.inputs * each * sizes.taps / TAPS**2
    return filter.groups * (vectors * (data + filters) + _GROUP) + _START
