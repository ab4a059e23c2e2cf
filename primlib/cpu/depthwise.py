"""Chooses the strips of src_cpp/tiles/depthwise.h, for the windows that they have."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.cpu.boxes import largest_box
from primlib.cpu.filter import Filter
from primlib.cpu.machine import Machine
from primlib.cpu.product_plan import GridAxis
from primlib.ops.convolution_passes import Geometry

# The gradients of so many channels are at most 200 KB.
MOST_CHANNELS = 1024
STRIP_LINES = 4
_KERNELS = 3, 5, 7
# A gradient takes this many sums of a strip's products, each of so many columns, within the error
# bound of f32.
_ADDITIONS, _CHAIN_COLUMNS = 48, 28
_WIDEST_GRADIENT_DILATION = 4
# Each strip starts on columns that the one before has read too.
_STRIP_COLUMNS_A_TAP = 7
# Prefetching costs a fifth on data of up to so many second-level caches, and is up to 4 times
# faster from memory (Zen 5).
_NEAR_CACHES = 8


class DepthwisePlan(NamedTuple):
    kernel: int
    stride: int
    spread: int
    dilation: int
    top: int
    left: int
    is_reversed: bool
    is_gradient: bool
    longest_strip: int
    """In columns of results, which boxes should keep to."""
    prefetches: bool
    reads_bytes: bool


def plan_depthwise(
    machine: Machine, sizes: Geometry, filter: Filter, pitch: int = 1
) -> DepthwisePlan | None:
    """`pitch` is the distance between two pixels of src."""
    depth, height, width = sizes.window
    kernel, stride, dilation = width[:3]
    if filter.span != 1 or height[:3] != width[:3] or kernel not in _KERNELS or stride > 2:
        return None
    if (depth.kernel, depth.before, depth.source, depth.result) != (1, 0, 1, 1):
        return None
    if dilation > 1 and (stride > 1 or 2 * dilation > min(height.result, width.result)):
        return None
    is_gradient = sizes.direction == "backward_weights"
    if is_gradient and dilation > _WIDEST_GRADIENT_DILATION:
        return None
    if sizes.direction == "backward_data":
        top, left = (slide.extent - 1 - slide.before for slide in (height, width))
        window = kernel, 1, stride, dilation, top, left, True
    else:
        window = kernel, stride, 1, dilation, height.before, width.before, False

    pixel_bytes, reads_bytes = 4 * min(sizes.groups, MOST_CHANNELS), filter.dtype == "s8"
    pixels = sizes.batch * (height.source * width.source + height.result * width.result)
    prefetches = pixels * pixel_bytes // (1 + reads_bytes) > _NEAR_CACHES * machine.l2_bytes
    # The pixels of a line of strips, and of the next, take half of the second-level cache. Narrow
    # vectors share lines of the cache, which then have to stay in the first level.
    column_pixels = 2 * STRIP_LINES * (1 + stride**2) // window[2]
    columns = machine.l2_bytes // (1 + prefetches) // (pixel_bytes * column_pixels)
    columns = max(columns, _STRIP_COLUMNS_A_TAP * ((kernel - 1) // stride))
    if machine.lanes < 16 or reads_bytes:
        # Pixels a large power of two apart can use only some of its sets.
        crowding = max(math.gcd(pitch * (1 if reads_bytes else 4), 4096), 64)
        held = 2 * machine.l1_bytes // (crowding * column_pixels)
        columns = min(columns, max(held, 4 * ((kernel - 1) // stride) * (kernel // 2)))
    longest = columns * dilation
    return DepthwisePlan(*window, is_gradient, longest, prefetches, reads_bytes)


def gradient_boxes(plan: DepthwisePlan, lengths: Sequence[int]) -> tuple[list[GridAxis], int]:
    """Boxes of whole strips, and how many of them can be summed in f32."""
    chain = min(_CHAIN_COLUMNS * plan.dilation, plan.longest_strip)
    units = (1, 1, STRIP_LINES * plan.dilation, chain)

    def additions(box: Sequence[int]) -> int:
        return math.prod(box) * STRIP_LINES * plan.dilation**2  # At worst, each line is a strip.

    counts = [max(divide_up(*each), 1) for each in zip(lengths, units, strict=True)]
    counts[-1] = min(counts[-1], plan.longest_strip // chain)
    box = largest_box(counts, lambda box: additions(box) <= _ADDITIONS)
    axes = [
        GridAxis(length, unit, count * unit, 0)
        for length, unit, count in zip(lengths, units, box, strict=True)
    ]
    return axes, max(_ADDITIONS // additions(box), 1)
