"""Plain strided loop nests that visit the same elements of several tensors, whatever their layouts.

A blocked axis with a tail is no single nest, so the index space is cut into boxes: 19 channels in
blocks of 8 give a box of 2 x 8 and a box of 3.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from primlib.core.layout import Axis, merged, offset_along, padded_size
from primlib.core.memory_desc import MemoryDesc


class Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In elements, one for each tensor."""


class Box(NamedTuple):
    offsets: tuple[int, ...]
    """Elements from the start of each tensor's buffer."""
    loops: tuple[Loop, ...]
    """Outermost first. No loops is one element."""


def boxes(descs: Sequence[MemoryDesc], ranges: Sequence[range] | None = None) -> list[Box]:
    """Covers `ranges`, or all logical elements, once. Loops run in the first tensor's order."""
    if ranges is None:
        ranges = [range(size) for size in descs[0].dims]
    by_axis = zip(*(desc.axes for desc in descs), strict=True)
    pieces = [_axis_boxes(axes, indices) for axes, indices in zip(by_axis, ranges, strict=True)]
    origin = [desc.offset for desc in descs]
    return [
        Box(
            tuple(map(sum, zip(origin, *(part.offsets for part in parts), strict=True))),
            fused(loop for part in parts for loop in part.loops),
        )
        for parts in itertools.product(*pieces)
    ]


def padding_boxes(desc: MemoryDesc, filled: Sequence[int] | None = None) -> list[Box]:
    """Covers the padding of one tensor once, or only what lies outside the dims `filled`."""
    dims = filled or desc.dims
    result = []
    for axis, (size, padded) in enumerate(zip(dims, desc.padded_dims, strict=True)):
        if padded > size:
            before, after = map(range, dims[:axis]), map(range, desc.padded_dims[axis + 1 :])
            result += boxes([desc], [*before, range(size, padded), *after])
    return result


def fused(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """The fewest loops over the same elements, by falling stride of the first tensor."""
    result: list[Loop] = []
    for size, strides in sorted(loops, key=lambda loop: -abs(loop.strides[0])):
        if size == 1:
            continue
        if result and result[-1].strides == tuple([size * stride for stride in strides]):
            size *= result.pop().size
        result.append(Loop(size, strides))
    return tuple(result)


def _axis_boxes(axes: Sequence[Axis], indices: range) -> list[Box]:
    if not indices:
        return []
    axes = [merged(axis) or axis for axis in axes]
    periods = {padded_size(axis[level:]) for axis in axes for level in range(1, len(axis))}
    result = []
    for start, runs in _runs(indices.start, indices.stop, periods):
        offsets = tuple([offset_along(axis, start) for axis in axes])
        loops = []
        for count, step in runs:
            following = [offset_along(axis, start + step) for axis in axes]
            loops.append(Loop(count, tuple(map(int.__sub__, following, offsets))))
        result.append(Box(offsets, tuple(loops)))
    return result


def _runs(start: int, stop: int, periods: set[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Cuts a range into nests of (count, step) in which no step crosses a period unevenly."""
    crossed = {period for period in periods if start // period != (stop - 1) // period}
    if not crossed:
        if start < stop:
            yield start, [(stop - start, 1)]
        return
    cycle = math.lcm(*crossed)
    first, last = start + -start % cycle, stop - stop % cycle
    if last - first < 2 * cycle:
        period = max(crossed)
        cuts = range(start - start % period + period, stop, period)
        for low, high in itertools.pairwise((start, *cuts, stop)):
            yield from _runs(low, high, crossed)
        return
    if start < first:
        yield from _runs(start, first, crossed)
    for inner_start, inner in _runs(first, first + cycle, crossed):
        yield inner_start, [((last - first) // cycle, cycle), *inner]
    if last < stop:
        yield from _runs(last, stop, crossed)
