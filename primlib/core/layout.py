"""The arithmetic of layouts.

An axis is a tuple of factors, outermost first, that count its index as digits count a number:
19 channels in blocks of 8 are `(3, outer stride), (8, 1)`. Their sizes multiply to the padded size.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from primlib.core.tags import Block, Format


class Factor(NamedTuple):
    size: int
    stride: int


Axis: TypeAlias = tuple[Factor, ...]


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def dense_axes(dims: Sequence[int], format: Format) -> tuple[tuple[Axis, ...], int]:
    """The axes, and the elements of the buffer if no axis is empty."""
    axes: list[Axis] = [()] * len(dims)
    counts, stride = list(dims), 1
    for axis, size in reversed(format.blocks):
        axes[axis] = (Factor(size, stride), *axes[axis])
        counts[axis] = divide_up(counts[axis], size)
        stride *= size
    for axis in reversed(format.order):
        axes[axis] = (Factor(counts[axis], stride), *axes[axis])
        stride *= counts[axis] or 1
    return tuple(axes), stride


def format_of(axes: Sequence[Axis]) -> Format:
    """The axis order and blocks that the strides show. An axis that never moves keeps its place."""
    moving = [axis for axis, (outer, *_) in enumerate(axes) if outer.size > 1 and outer.stride]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(axes[axis][0].stride)))
    order = tuple(next(by_stride) if axis in moving else axis for axis in range(len(axes)))
    inner = [(factor, axis) for axis, factors in enumerate(axes) for factor in factors[1:]]
    inner.sort(key=lambda pair: -pair[0].stride)
    return Format(order, tuple(Block(axis, factor.size) for factor, axis in inner))


def padded_size(axis: Axis) -> int:
    return math.prod([factor.size for factor in axis])


def strides_of(axes: Sequence[Axis], dims: Sequence[int]) -> tuple[int, ...] | None:
    """The stride of each axis, if every one is a single run with no padding."""
    strides = []
    for place, axis in enumerate(axes):
        if len(axis) > 1 and len(axis := merged(axis) or axis[:1]) > 1:
            return None
        run = axis[0]
        if run.size != dims[place]:
            return None
        strides.append(run.stride)
    return tuple(strides)


def merged(factors: Iterable[Factor]) -> Axis:
    """The fewest factors that visit the same places in the same order."""
    result: list[Factor] = []
    for factor in factors:
        if factor.size == 1:
            continue
        if result and result[-1].stride == factor.size * factor.stride:
            factor = Factor(result.pop().size * factor.size, factor.stride)
        result.append(factor)
    return tuple(result)


def offset_along(axis: Axis, index: int) -> int:
    offset = 0
    for size, stride in axis[:0:-1]:
        index, digit = divmod(index, size)
        offset += digit * stride
    return offset + index * axis[0].stride


def reach(axes: Iterable[Axis]) -> tuple[int, int]:
    """The lowest and the highest offset from the first element."""
    lowest = highest = 0
    for axis in axes:
        for size, stride in axis:
            if stride < 0:
                lowest += (size - 1) * stride
            else:
                highest += (size - 1) * stride
    return lowest, highest


def may_repeat(axes: Iterable[Axis]) -> bool:
    """False if each factor steps over all the smaller ones, so that no two elements coincide."""
    covered = 0
    for stride, size in sorted((abs(f.stride), f.size) for axis in axes for f in axis):
        if size > 1 and stride <= covered:
            return True
        covered += (size - 1) * stride
    return False


def reshaped(
    axes: Sequence[Axis], dims: Sequence[int], new_dims: Sequence[int]
) -> tuple[Axis, ...] | None:
    """The axes of the same elements seen as `new_dims`, or None if that would take a copy."""
    old = list(zip(dims, axes, strict=True))
    result: list[Axis] = []
    rest = Factor(1, 1)  # what is left of the old axes that have been opened
    for size in new_dims:
        while old and old[0][0] != size and padded_size(old[0][1]) == 1:
            old.pop(0)
        if rest.size == 1 and old and old[0][0] == size:
            result.append(old.pop(0)[1])
            continue
        while rest.size % size:
            dim, axis = old.pop(0)
            joined = merged((rest, *axis))
            if padded_size(axis) != dim or len(joined) > 1:
                return None
            rest = joined[0] if joined else rest
        rest = Factor(rest.size // size, rest.stride)
        result.append((Factor(size, rest.size * rest.stride),))
    return None if any(padded_size(axis) > 1 for _, axis in old) else tuple(result)
