"""Cuts a product into slices of its weights, so that a copy of those need never be whole."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from primlib.core.layout import Factor
from primlib.core.memory_desc import MemoryDesc

Cuts: TypeAlias = dict[int, tuple[int, int]]
"""Maps an axis to a start and a length."""


def slices(dims: Sequence[int], units: dict[int, int], most: int) -> Iterator[Cuts]:
    """Cuts the axes of `units` in turn, at multiples of those, down to `most` elements.

    The first slice is the largest. An axis that stays whole has no cut.
    """
    lengths, spans = list(dims), {}
    for axis, unit in units.items():
        size = dims[axis]
        others = math.prod(lengths) // size
        lengths[axis] = length = min(size, max(most // others // unit, 1) * unit)
        if length < size:
            spans[axis] = [(start, min(length, size - start)) for start in range(0, size, length)]
    for chosen in itertools.product(*spans.values()):
        yield dict(zip(spans, chosen, strict=True))


def cut(desc: MemoryDesc, cuts: Cuts) -> MemoryDesc:
    starts, dims = [0] * desc.rank, list(desc.dims)
    for axis, span in cuts.items():
        starts[axis], dims[axis] = span
    return desc.submemory(dims, starts)


def by_halves(desc: MemoryDesc) -> Iterator[tuple[tuple[int, ...], list[int]]]:
    """The starts and periods for `every` that find 4-bit values in the same half of their bytes."""
    assert desc.strides is not None
    periods = [1 + stride % 2 for stride in desc.strides]
    for starts in itertools.product(*map(range, map(min, periods, desc.dims))):
        yield starts, periods


def every(desc: MemoryDesc, starts: tuple[int, ...], periods: list[int]) -> MemoryDesc:
    """As `array[start::period]` on each axis."""
    assert desc.strides is not None
    dims = tuple(map(len, map(range, starts, desc.dims, periods)))
    strides = map(int.__mul__, desc.strides, periods)
    axes = tuple((factor,) for factor in map(Factor, dims, strides))
    return desc.with_axes(dims, axes, sum(map(int.__mul__, starts, desc.strides)))


def holding_bytes(desc: MemoryDesc, run: int | None = None) -> MemoryDesc:
    """Those of 4-bit values at even strides. Where each starts a `run`, a last axis covers that."""
    factors = [Factor(size, stride // 2) for ((size, stride),) in desc.axes]
    if run:
        factors.append(Factor((desc.offset % 2 + run + 1) // 2, 1))
    dims, axes = tuple(size for size, _ in factors), tuple((each,) for each in factors)
    return desc.with_dtype("u8").with_axes(dims, axes, desc.offset // 2 - desc.offset)
