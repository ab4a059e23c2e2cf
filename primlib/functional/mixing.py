"""Results that are weighted sums along one axis, for what no sliding window can express."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from primlib.core.dtypes import numpy_type
from primlib.core.errors import UnimplementedError
from primlib.core.layout import Factor
from primlib.core.memory_desc import MemoryDesc
from primlib.ops.sparse_matmul import SparseMatmul
from primlib.tracing.arithmetic import real_type
from primlib.tracing.trace import Value, apply

_MOST_PLACES = 2**22

Mix: TypeAlias = Sequence[Sequence[tuple[int, float]]]
"""For each place in the result, the places that it reads with their weights."""


def require_short(name: str, *sizes: int) -> None:
    """Mixes are worked out in Python, one place at a time."""
    if max(sizes) > _MOST_PLACES:
        raise UnimplementedError(f"{name} gives an axis of {max(sizes)}; this takes up to 2**22")


def picks(places: Sequence[int]) -> Mix:
    return [[(place, 1.0)] for place in places]


def gathered(x: Value, places: Mapping[int, Sequence[int]], dst: MemoryDesc) -> Value:
    """Picks along each axis, by a copy for each combination of evenly spaced runs."""
    if x.trace.is_training or not x.desc.size:  # Each copy would have a gradient of x's size.
        return mixed(x, {axis: picks(it) for axis, it in places.items()}).laid_out(dst)
    whole = x.trace.new(dst)
    for runs in itertools.product(*map(_runs, places.values())):
        source, target = x, whole
        for axis, (start, first, step, count) in zip(places, runs, strict=True):
            source, target = source.narrow(axis, first, 1), target.narrow(axis, start, count)
            factors = list(source.desc.axes)
            factors[axis] = (Factor(count, step * x.desc.axes[axis][0].stride),)
            dims = (*source.dims[:axis], count, *source.dims[axis + 1 :])
            source = source.view(source.desc.with_axes(dims, tuple(factors)))
        source.copy(target)
    return whole


def _runs(places: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
    """Where each starts in the result and in the source, its step, and its length."""
    start = 0
    while start < len(places):
        end, step = start + 1, places[min(start + 1, len(places) - 1)] - places[start]
        while end < len(places) and places[end] - places[end - 1] == step:
            end += 1
        yield start, places[start], step, end - start
        start = end


def mixed(x: Value, mixes: Mapping[int, Mix]) -> Value:
    """Applies each mix along its axis. The result is f32 or f64, in a layout of its own."""
    for axis, mix in mixes.items():
        x = _along(x, axis, mix)
    return x


def _along(x: Value, axis: int, mix: Mix) -> Value:
    """A sparse product, in which a NaN reaches only the results that read it."""
    strides = x.alike().strides or ()
    in_memory = sorted(range(x.rank), key=lambda each: -strides[each])
    order = [axis, *(other for other in in_memory if other != axis)]
    moved = x.permute(*order)
    size, *others = moved.dims
    rows = moved.laid_out(MemoryDesc(moved.dims, real_type(x))).reshape(size, math.prod(others))
    terms, constant = [term for each in mix for term in each], x.trace.constant
    y = apply(
        SparseMatmul,
        src=constant(np.array([weight for _, weight in terms], numpy_type(rows.dtype))),
        weights=rows,
        selection_offsets=constant(np.cumsum([0, *map(len, mix)], dtype=np.int32)),
        selection_indices=constant(np.array([place for place, _ in terms], np.int32)),
        shape=(len(mix), size),
    )
    return y.reshape(len(mix), *others).permute(*map(order.index, range(x.rank)))
