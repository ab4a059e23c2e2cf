"""Chooses the tiles of src_cpp/tiles/depthwise.h, for the windows that they have."""

from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.cpu.boxes import largest_box
from primlib.cpu.filter import Filter
from primlib.cpu.machine import Machine
from primlib.cpu.product_plan import GridAxis
from primlib.cpu.window_classes import forward_axis
from primlib.ops.convolution_passes import Geometry

# The gradients of so many channels are at most 200 KB.
MOST_CHANNELS = 1024
_STRIDES = {3: (1, 2), 5: (1, 2), 7: (1,)}
# These tiles multiply the padding too. A product of the general tile costs this many of theirs.
_GAIN = 2.0
# A gradient takes this many sums of a tile's products within the error bound of f32.
_ADDITIONS = 150
_WIDEST_GRADIENT_DILATION = 4


class DepthwisePlan(NamedTuple):
    kernel: int
    stride: int
    spread: int
    dilation: int
    top: int
    left: int
    is_reversed: bool
    is_gradient: bool


def plan_depthwise(sizes: Geometry, filter: Filter) -> DepthwisePlan | None:
    depth, height, width = sizes.window
    kernel, stride, dilation = width[:3]
    if filter.span != 1 or height[:3] != width[:3] or stride not in _STRIDES.get(kernel, ()):
        return None
    if (depth.kernel, depth.before, depth.source, depth.result) != (1, 0, 1, 1):
        return None
    if dilation > 1 and (stride > 1 or 2 * dilation > min(height.result, width.result)):
        return None
    if sizes.direction == "backward_weights":
        if dilation > _WIDEST_GRADIENT_DILATION:
            return None
        return DepthwisePlan(kernel, stride, 1, dilation, height.before, width.before, False, True)
    useful = forward_axis(height).products * forward_axis(width).products
    if useful * _GAIN < height.result * width.result * kernel**2:
        return None
    if sizes.direction == "forward":
        return DepthwisePlan(kernel, stride, 1, dilation, height.before, width.before, False, False)
    top, left = (slide.extent - 1 - slide.before for slide in (height, width))
    return DepthwisePlan(kernel, 1, stride, dilation, top, left, True, False)


def gradient_boxes(
    machine: Machine, plan: DepthwisePlan, lengths: Sequence[int]
) -> tuple[list[GridAxis], int]:
    """Boxes of whole tiles, and how many of them can be summed in f32."""
    lines, dilation = 2 if plan.kernel == 3 and machine.registers < 32 else 4, plan.dilation
    units = (1, 1, lines * dilation, 2 * dilation)
    has_odd_height, has_odd_width = (length % (2 * dilation) > 0 for length in lengths[2:])

    def additions(tiles: Sequence[int]) -> int:
        images, _, down, across = tiles
        singles = has_odd_height * 2 * across + has_odd_width * lines * down
        return images * dilation**2 * (down * across + singles)

    counts = [max(divide_up(*each), 1) for each in zip(lengths, units, strict=True)]
    tiles = largest_box(counts, lambda tiles: additions(tiles) <= _ADDITIONS)
    axes = [
        GridAxis(length, unit, count * unit, 0)
        for length, unit, count in zip(lengths, units, tiles, strict=True)
    ]
    return axes, _ADDITIONS // additions(tiles)
