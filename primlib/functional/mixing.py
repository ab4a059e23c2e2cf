"""Results that are weighted sums along one axis, for what no sliding window can express."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from primlib.core.dtypes import DataType, numpy_type
from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.tags import Format
from primlib.ops.mixes import Mix, Taps, as_mix
from primlib.ops.sparse_matmul import SparseMatmul
from primlib.tracing.arithmetic import converted, real_type
from primlib.tracing.trace import Value, apply

_MOST_PLACES = 2**22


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
    (height, width), fields = as_mix(tables, x.dims[start:end], math.prod(x.dims[end:]))
    outer, inner = x.dims[:start], x.dims[end:]
    src = x.reshape(math.prod(outer), height, width, math.prod(inner))
    dst = MemoryDesc((src.dims[0], len(fields["rows"]), len(fields["columns"]), src.dims[3]), dtype)
    y = apply(Mix, src=src, dst=dst, **fields).reshape(*outer, *map(len, tables), *inner)
    return y.permute(*map(order.index, range(y.rank)))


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
