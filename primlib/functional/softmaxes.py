"""Softmax and its relatives."""

from typing import Any

from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.functional.arguments import REAL_TYPES, Tensor, axis_of, function
from primlib.ops.softmax import SoftmaxForward
from primlib.tracing.arithmetic import converted, scaled
from primlib.tracing.kinds import dtype_named
from primlib.tracing.trace import Value, apply


@function
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`, after a conversion to `dtype`."""
    return _softmax(input, dim, dtype, "softmax")


@function
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """log(softmax(x))"""
    return _softmax(input, dim, dtype, "logsoftmax")


@function
def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """softmax(-x)"""
    return _softmax(converted(scaled(input, -1), input.dtype), dim, dtype, "softmax")


def _softmax(input: Value, dim: int | None, dtype: object, algorithm: str) -> Value:
    if dtype is not None:
        if dtype_named("dtype", dtype) not in REAL_TYPES:
            raise UnimplementedError(f"dtype is {dtype}; expected floats of 16 bits or more")
        input = converted(input, dtype_named("dtype", dtype))
    if dim is None:  # PyTorch's old choice
        dim = 0 if input.rank in (0, 1, 3) else 1
    axis, x = axis_of(dim, input), input.reshape(*input.dims or (1,))
    dst = MemoryDesc(x.dims, x.dtype)
    y = apply(SoftmaxForward, src=x, dst=dst, axis=axis, algorithm=algorithm)
    return y.reshape(*input.dims)
