"""What a pass costs by Winograd's algorithm and directly, in cycles of one core.

The figures were fitted on Zen 5, to 1,200 random shapes of all windows on AVX-512 and AVX2, timed
on one thread and on two. The choice that `auto` makes does not depend on the number of threads.
"""

import math

from primlib.core.layout import divide_up
from primlib.cpu.convolutions.filter import Filter
from primlib.cpu.convolutions.window_classes import forward_axis
from primlib.cpu.convolutions.winograd_blocks import (
    CHUNK,
    forward_blocks,
    gradient_blocks,
    products,
)
from primlib.cpu.convolutions.winograd_parts import TAPS, points
from primlib.cpu.machine import Machine
from primlib.ops.convolution_passes import Geometry

# To multiply and add one vector. Storing the sums of a chunk takes as long as a few more rows.
_PRODUCT, _FLUSH = 0.535, 1.6
# To transform a vector of a patch or of results, and to start and guard a tile.
_PATCH, _RESULTS, _TILE = 155, 120, 150
# To transpose a vector of a tile from or to planes, and to pick it from every other pixel of those.
_TRANSPOSED, _PICKED = 90, 330
# With no part of 2 x 2 taps, the guard looks at each window: for a vector, and for a part.
_WINDOWS, _WINDOW_PART = 40, 300
# To transform a vector of filters through the cache or in registers, and one of their gradients.
_FILTER, _FILTER_IN_REGISTERS, _GRADIENT = 90, 50, 140
# To copy a part of a tile to its stack.
_STACKED = 70
# To start a part of a group.
_PART = 2500
# Directly: to write a vector of results, to fetch, update or reorder one of filters, to start a
# group, and to start at all.
_RESULT, _FETCH, _UPDATE, _REORDER, _GROUP, _START = 1.6, 46, 34, 51, 650, 10_000
# To multiply and add one vector. A product one vector wide waits for its own sums.
_DIRECT_PRODUCT, _FEWEST_VECTORS = 0.54, 1.5


def winograd_cycles(machine: Machine, sizes: Geometry) -> float:
    """Forward, or for the gradient of the weights."""
    shape, (depth, *plane) = products(sizes), sizes.window
    tiles, rows, columns, parts = shape
    row_vectors, vectors = divide_up(rows, machine.lanes), divide_up(columns, machine.lanes)
    count = sizes.batch * depth.result * depth.kernel * math.prod(map(points, plane))
    multiplying = count * (rows + _FLUSH * divide_up(rows, CHUNK)) * vectors * _PRODUCT
    patch, results = row_vectors * _PATCH + _TILE, vectors * _RESULTS
    if sizes.direction == "backward_weights":
        passes, *_, is_few = gradient_blocks(machine, sizes)
        tile, each = parts * (patch + results), _GRADIENT
    else:
        if any(slide.kernel <= slide.stride for slide in plane):
            patch += row_vectors * _WINDOWS + _WINDOW_PART
        task_tiles, *_, place = forward_blocks(machine, sizes)
        passes, is_few = divide_up(tiles, task_tiles), place == "in registers"
        tile, each = parts * patch + results, _FILTER
        if shape.stacked > 1:
            multiplying = count * (rows + _FLUSH / parts) * vectors * _PRODUCT
            patch = divide_up(parts * rows, machine.lanes) * _PATCH + _TILE
            tile = parts * _STACKED + patch + results
        if is_few:  # They take as long as all that the registers hold.
            multiplying *= task_tiles / tiles
    filters = passes * rows * vectors * (_FILTER_IN_REGISTERS if is_few else each)
    return sizes.groups * (multiplying + tiles * tile + parts * (filters + _PART))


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
    vectors: float = divide_up(filter.outputs, machine.lanes)
    if filter.width:  # Each vector holds several inputs.
        vectors *= filter.panel / machine.lanes
    elif is_gradient and not filter.slides:  # So do those of a short tail.
        vectors -= 0.5 * (0 < filter.outputs % machine.lanes <= machine.lanes // 2)
    elif not filter.slides:
        vectors = max(vectors, _FEWEST_VECTORS)
    # Only the gradient of the weights may multiply by the padding.
    inside = math.prod([forward_axis(slide).products for slide in sizes.window])
    taps = (sizes.taps * pixels + inside) / 2 if is_gradient else inside
    data = sizes.batch * (taps * filter.inputs * _DIRECT_PRODUCT + pixels * _RESULT)
    each = (_UPDATE if is_gradient else _FETCH) + reorders_weights * _REORDER
    filters = filter.inputs * each * sizes.taps / TAPS**2
    return filter.groups * (vectors * (data + filters) + _GROUP) + _START
