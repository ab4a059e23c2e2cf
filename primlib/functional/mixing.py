"""Results that are weighted sums along one axis, for what no sliding window can express."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from primlib.core.dtypes import DataType, numpy_type
from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.tags import Format
from primlib.ops.mixes import Mix
from primlib.ops.sparse_matmul import SparseMatmul
from primlib.tracing.arithmetic import converted, real_type
from primlib.tracing.trace import Value, apply

_MOST_PLACES = 2**22
# Measured on Zen 5, where joining makes such planes 2 to 4 times as fast.
_SHORT_ROW, _SMALL_PLANE, _FEW_TAPS = 32, 4096, 3

Taps: TypeAlias = Sequence[Sequence[tuple[int, float]]]
"""For each place in the result, the places that it reads with their weights."""


def require_short(name: str, *sizes: int) -> None:
    """Mixes are worked out in Python, one place at a time."""
    if max(sizes) > _MOST_PLACES:
        raise UnimplementedError(f"{name} gives an axis of {max(sizes)}; this takes up to 2**22")


def picks(places: Sequence[int]) -> Taps:
    return [[(place, 1.0)] for place in places]


def is_mixed_natively(x: Value) -> bool:
    return x.trace.engine.kind == "cpu" and x.dtype != "f64"


def mixed(x: Value, mixes: Mapping[int, Taps], dtype: DataType | None = None) -> Value:
    """Applies each mix along its axis, of which they are neighbours. The layout is its own."""
    axes, dtype = sorted(mixes), dtype or x.dtype
    if not is_mixed_natively(x):
        for axis in axes:
            x = _along(x, axis, mixes[axis])
        return converted(x, dtype)
    in_memory = x.alike().format or Format.row_major(x.rank)
    order = list(in_memory.order)
    if order[order.index(axes[0]) :][: len(axes)] != axes:
        order.sort()
    x, start = x.permute(*order), order.index(axes[0])
    end, tables = start + len(axes), [mixes[axis] for axis in axes]
    cut = end - 1 - _joins_rows(tables, x.dims[end - 1 :])
    parts = x.dims[:start], x.dims[start:cut], x.dims[cut:end], x.dims[end:]
    rows = _combined(tables[: cut - start], parts[1])
    columns = _combined(tables[cut - start :], parts[2])
    src = x.reshape(*map(math.prod, parts))
    dst = MemoryDesc((src.dims[0], len(rows), len(columns), src.dims[3]), dtype)
    fields = dict(zip(Mix.parameters, (*_split(rows), *_split(columns)), strict=True))
    y = apply(Mix, src=src, dst=dst, **fields).reshape(*parts[0], *map(len, tables), *parts[3])
    return y.permute(*map(order.index, range(y.rank)))


def _joins_rows(tables: Sequence[Taps], row_dims: Sequence[int]) -> bool:
    """Whether a plane is best mixed as one row: its own fill few vectors, and taps are few."""
    if len(tables) < 2 or math.prod(row_dims) >= _SHORT_ROW:
        return False
    is_small = len(tables[-2]) * len(tables[-1]) <= _SMALL_PLANE
    return is_small and all(len(taps) <= _FEW_TAPS for table in tables[-2:] for taps in table)


def _combined(tables: Sequence[Taps], sizes: Sequence[int]) -> Taps:
    """The mix along several axes of `sizes`, seen as one."""
    whole: Taps = [[(0, 1.0)]]
    for table, size in zip(tables, sizes, strict=True):
        whole = [
            [
                (outer * size + place, share * weight)
                for outer, share in old
                for place, weight in new
            ]
            for old in whole
            for new in table
        ]
    return whole


def _split(taps: Taps) -> tuple[list[list[int]], list[list[float]]]:
    places = [[place for place, _ in each] for each in taps]
    return places, [[weight for _, weight in each] for each in taps]


def _along(x: Value, axis: int, mix: Taps) -> Value:
    """For f64 and GPUs: a sparse product, in which a NaN reaches only the results that read it."""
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
