"""Arithmetic on traced values. Results are f32 or f64, so that a chain is rounded only once."""

from collections.abc import Collection
from typing import Any

import numpy as np

from primlib.core.algorithms import EltwiseAlgorithm
from primlib.core.dtypes import DataType, convert
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.ops.binary import Binary
from primlib.ops.eltwise import EltwiseForward
from primlib.ops.matmul import Matmul
from primlib.ops.reduction import Reduction
from primlib.tracing.trace import Buffer, Value, apply

_FILL_ROW = 256


def real_type(x: Value) -> DataType:
    return "f64" if x.dtype == "f64" else "f32"


def converted(x: Value, dtype: DataType) -> Value:
    return x if x.dtype == dtype else x.copy(x.alike(dtype=dtype))


def detached(x: Value) -> Value:
    """The same values, through which no gradient flows."""
    return x.copy(x.trace.whole(Buffer(x.alike(), is_detached=True)))


def number(value: float, like: Value) -> Value:
    """A constant that broadcasts to `like`."""
    return like.trace.constant(convert(np.full((1,) * like.rank, value), real_type(like)))


def filled(value: float, dst: Value) -> Value:
    """Fills a whole buffer with copies of one row, of which the last may overlap the one before."""
    size = dst.desc.size
    width = min(size, _FILL_ROW)
    row = dst.trace.constant(convert(np.full(width, value), dst.dtype))
    rows = dst.view(MemoryDesc((size // max(width, 1), width), dst.dtype))
    row.broadcast_to(rows.dims).copy(rows)
    if rows.desc.size < size:
        row.copy(dst.view(MemoryDesc((size,), dst.dtype)).narrow(0, size - width, width))
    return dst


def eltwise(
    x: Value, algorithm: EltwiseAlgorithm, alpha: float | None = None, beta: float | None = None
) -> Value:
    dst = x.alike(dtype=real_type(x))
    return apply(EltwiseForward, src=x, dst=dst, algorithm=algorithm, alpha=alpha, beta=beta)


def scaled(x: Value, factor: float, shift: float = 0.0) -> Value:
    return x if (factor, shift) == (1, 0) else eltwise(x, "linear", factor, shift)


def power(x: Value, exponent: float) -> Value:
    """As in PyTorch's norms, the gradient of a root at 0 is 0."""
    if 0 < exponent < 1 and x.trace.is_training:
        is_zero = compared(x, "eq", 0)
        return where(is_zero, number(0, x), _power(where(is_zero, number(1, x), x), exponent))
    return _power(x, exponent)


def _power(x: Value, exponent: float) -> Value:
    if exponent in (2, 0.5):
        return eltwise(x, "square" if exponent == 2 else "sqrt")
    return x if exponent == 1 else eltwise(x, "pow", 1.0, exponent)


def binary(x: Value, algorithm: str, y: Value, dtype: DataType | None = None) -> Value:
    dst = _broadcast_desc([x, y], dtype or real_type(x))
    return apply(Binary, src=x, src_1=y, dst=dst, algorithm=algorithm)


def compared(x: Value, algorithm: str, bound: float) -> Value:
    """1 where it holds, and 0 elsewhere."""
    return binary(x, algorithm, number(bound, x))


def where(condition: Value, x: Value, y: Value) -> Value:
    dst = _broadcast_desc([condition, x, y], real_type(x))
    return apply(Binary, src=x, src_1=y, src_2=condition, dst=dst, algorithm="select")


def reduced(x: Value, algorithm: str, axes: Collection[int], **parameters: Any) -> Value:
    """Keeps each of `axes`, with the size 1."""
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(x.dims))
    dst = x.alike(dims, real_type(x))
    return apply(Reduction, src=x, dst=dst, algorithm=algorithm, **parameters)


def total(x: Value, algorithm: str = "sum") -> Value:
    """Reduces all axes to a scalar."""
    return reduced(x, algorithm, range(x.rank)).reshape()


def summed_to(x: Value, dims: Dims) -> Value:
    """Undoes a broadcast from `dims`."""
    full = (1,) * (x.rank - len(dims)) + dims
    axes = [axis for axis, size in enumerate(full) if size != x.dims[axis]]
    return (reduced(x, "sum", axes) if axes else x).reshape(*dims)


def transposed(x: Value) -> Value:
    return x.permute(*range(x.rank - 2), -1, -2)


def product(x: Value, y: Value, dtype: DataType | None = None) -> Value:
    dims = (*np.broadcast_shapes(x.dims[:-2], y.dims[:-2]), x.dims[-2], y.dims[-1])
    return apply(Matmul, src=x, weights=y, dst=MemoryDesc(dims, dtype or x.dtype))


def _broadcast_desc(operands: list[Value], dtype: DataType) -> MemoryDesc:
    """In the axis order of the first operand that has the result's sizes."""
    dims = np.broadcast_shapes(*(it.dims for it in operands))
    full = (it.alike(dtype=dtype) for it in operands if it.dims == dims)
    return next(full, MemoryDesc(dims, dtype))
