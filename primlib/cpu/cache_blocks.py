"""Cuts tensors of the same dims, in any layouts, into blocks that fit a cache."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.layout import divide_up, offset_along, padded_size
from primlib.core.loops import Loop, fused
from primlib.core.memory_desc import Dims, MemoryDesc

# A cut axis is cut at multiples of this, where it can be, so that vectors and lines stay whole.
_ROUND_EXTENT = 16
# A lone axis is cut at whole cache lines, whatever its type.
_LINE = 64
# Memory gives its full speed from runs of this length (measured on Zen 5).
_LONG_RUN_BYTES = 4096
# Blocks do not grow for the sake of their runs where that would leave threads fewer than this.
_FEW_BLOCKS = 16
_SMALL_BYTES = 32 << 10


class Blocks(NamedTuple):
    """Blocks of one shape."""

    first: list[MemoryDesc]
    """Each tensor's part in the first block."""
    loops: tuple[Loop, ...]
    """From the first block to the others."""


def smallest_block(descs: Sequence[MemoryDesc]) -> list[int]:
    """The least extents that cut no tensor's own blocks."""
    by_axis = zip(*(desc.axes for desc in descs), strict=True)
    return [math.lcm(*(padded_size(axis[1:]) for axis in axes)) for axes in by_axis]


def choose_extents(descs: Sequence[MemoryDesc], least_bytes: int, most_bytes: int) -> list[int]:
    """A block that lies in long runs in both of the first two tensors, and is otherwise small."""
    dims = descs[0].dims
    size = max(size_of(desc.dtype) for desc in descs[:2])
    if math.prod(dims) * size <= least_bytes:
        return list(dims)
    most_bytes = min(most_bytes, max(math.prod(dims) * size // _FEW_BLOCKS, _SMALL_BYTES))
    units = smallest_block(descs)
    extents = list(map(min, units, dims))
    orders = [_inner_first(desc) for desc in descs[:2]]
    while tuple(extents) != dims:
        run, axis = min(map(_run, descs, orders, itertools.repeat(extents)))
        enough = least_bytes if run >= _LONG_RUN_BYTES else most_bytes
        if math.prod(extents) * size * 3 > enough * 2:
            break
        extents[axis] = dims[axis] if dims[axis] <= 3 * extents[axis] else 2 * extents[axis]
    return list(map(_evened, extents, dims, units if len(dims) > 1 else [math.lcm(*units, _LINE)]))


def cut(descs: Sequence[MemoryDesc], extents: Sequence[int]) -> Iterator[Blocks]:
    """The whole blocks, and those at each edge that the extents do not divide."""
    dims = descs[0].dims
    if tuple(extents) == dims:
        yield Blocks(list(descs), ())
        return
    strides = [
        tuple([offset_along(desc.axes[axis], extent) for desc in descs])
        for axis, extent in enumerate(extents)
    ]
    for parts in itertools.product(*map(_parts, dims, extents)):
        starts, sizes, counts = zip(*parts, strict=True)
        first = [desc.submemory(sizes, starts) for desc in descs]
        yield Blocks(first, fused(map(Loop, counts, strides)))


def _inner_first(desc: MemoryDesc) -> list[int]:
    """The axes by rising stride. One that repeats a value comes last."""
    return sorted(range(desc.rank), key=lambda axis: abs(desc.axes[axis][0].stride) or math.inf)


def _run(desc: MemoryDesc, order: Sequence[int], extents: Sequence[int]) -> tuple[int, int]:
    """The bytes that a block spans before its first gap, and the axis that ends them."""
    axis = next(axis for axis in order if extents[axis] < desc.dims[axis])
    return abs(offset_along(desc.axes[axis], extents[axis])) * size_of(desc.dtype), axis


def _evened(extent: int, size: int, unit: int) -> int:
    """The least extent that gives as many blocks, so that the last is not much the smallest."""
    step = math.lcm(unit, _ROUND_EXTENT)
    if extent == size or extent % step:
        return extent
    count = divide_up(size, extent)
    return divide_up(size, count * step) * step


def _parts(size: int, extent: int) -> list[Dims]:
    """The start, size and number of an axis's whole parts, and of its rest."""
    count, rest = divmod(size, extent)
    return [(0, extent, count), *([(size - rest, rest, 1)] if rest else [])]
