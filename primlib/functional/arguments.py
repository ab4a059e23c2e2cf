"""The decorator that makes each function, and the checks that they share."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, NoReturn, TypeAlias, TypeVar, cast, get_args

import numpy as np

from primlib.core.dtypes import DataType
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import Dims, MemoryDesc, dense
from primlib.core.parameters import checked
from primlib.core.tags import Format
from primlib.tracing.calls import traced
from primlib.tracing.trace import Value

Tensor: TypeAlias = Annotated[Any, "an array of floats"]
MaybeTensor: TypeAlias = Annotated[Any, "an array of floats, or None"]
Sizes: TypeAlias = int | Sequence[int]
Fill: TypeAlias = Annotated[float, "NaN too"]
MaybeFill: TypeAlias = Annotated[float | None, "NaN too"]

CallableT = TypeVar("CallableT", bound=Callable[..., Any])

REAL_TYPES: tuple[DataType, ...] = ("f32", "bf16", "f16", "f64")

_LARGEST = 2**31 - 1


def function(body: CallableT, name: str | None = None) -> CallableT:
    """Makes a function of arrays from one of traced values, checked against its annotations."""
    signature = inspect.signature(body)
    body.__name__ = body.__qualname__ = name or body.__name__

    def checking(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{body.__name__}(): {error}") from None
        annotations = body.__annotations__
        return body(**{name: _checked(name, it, annotations[name]) for name, it in given.items()})

    return cast(CallableT, functools.wraps(body)(traced(checking, list(signature.parameters))))


def _checked(name: str, value: object, annotation: object) -> object:
    if annotation is Any or (annotation is MaybeTensor and value is None):
        return value
    if annotation is Tensor or annotation is MaybeTensor:
        if (dtype := require_array(name, value).dtype) not in REAL_TYPES:
            raise UnimplementedError(f"{name} holds {dtype}; expected floats of 16 bits or more")
        return value
    if annotation is Fill or annotation is MaybeFill:
        is_nan = isinstance(value, float | np.floating) and math.isnan(value)
        return math.nan if is_nan else checked(name, value, get_args(annotation)[0])
    if isinstance(value, Iterable) and not isinstance(value, Sequence):
        refuse(name, value, "a tuple or a list, if it has several values")
    return checked(name, value, annotation)


def require_array(name: str, value: object) -> Value:
    if not isinstance(value, Value):
        raise InvalidArgumentsError(f"{name} is of type {type(value).__name__}; expected an array")
    return value


def refuse(name: str, value: object, expected: str) -> NoReturn:
    given = f"has shape {value.dims}" if isinstance(value, Value) else f"is {value!r}"
    raise InvalidArgumentsError(f"{name} {given}; expected {expected}")


def require_dtype(dtype: DataType, **tensors: Value | None) -> None:
    for name, tensor in tensors.items():
        if tensor and tensor.dtype != dtype:
            raise InvalidArgumentsError(f"{name} holds {tensor.dtype}; expected {dtype}")


def require_dims(dims: Dims, **tensors: Value | None) -> None:
    for name, tensor in tensors.items():
        if tensor and tensor.dims != dims:
            refuse(name, tensor, str(dims))


def require_broadcast(dims: Dims, **tensors: Value | None) -> None:
    for name, tensor in tensors.items():
        if tensor and broadcast_dims(result=dims, **{name: tensor.dims}) != dims:
            refuse(name, tensor, f"one that broadcasts to {dims}")


def overwrite(name: str, target: Value, values: Value) -> Value:
    if target.buffer.constant:
        raise InvalidArgumentsError(f"{name} is packed; expected an array to write")
    if target.desc.may_repeat:
        raise InvalidArgumentsError(f"{name} has elements that overlap; expected an array to write")
    return values.copy(target)


def broadcast_dims(**shapes: Dims) -> Dims:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        given = " and ".join(f"{name} {dims}" for name, dims in shapes.items())
        raise InvalidArgumentsError(f"the sizes of {given} do not broadcast") from None


def axis_of(dim: int, x: Value, name: str = "dim") -> int:
    """As in PyTorch, a scalar counts as having one axis."""
    rank = max(x.rank, 1)
    if not -rank <= dim < rank:
        refuse(name, dim, f"{-rank} to {rank - 1}")
    return dim % rank


def per_axis(name: str, sizes: Sizes, count: int, least: int) -> Dims:
    given = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    if len(given) not in (1, count):
        refuse(name, sizes, "one integer" if count == 1 else f"one integer, or {count}")
    if min(given) < least or max(given) > _LARGEST:
        refuse(name, sizes, f"{least} to {_LARGEST}")
    return given * (count // len(given))


def batched(input: Value, count: int) -> Value:
    """As (N, C) and `count` more axes."""
    if input.rank not in (count + 1, count + 2):
        refuse("input", input, f"{count + 2} axes, or {count + 1} without a batch")
    return input if input.rank == count + 2 else input.reshape(1, *input.dims)


def batched_like(result: Value, input: Value) -> Value:
    return result.reshape(*result.dims[result.rank - input.rank :])


def channels_last(dims: Dims, dtype: DataType) -> MemoryDesc:
    return dense(dims, dtype, Format.channels_last(len(dims)))


def is_channels_last(x: Value) -> bool:
    """Whether PyTorch would give a result of `x` that format. Where both fit, it would not."""
    if x.rank not in (4, 5):
        return False
    own = x.alike()
    return own == channels_last(x.dims, x.dtype) and own != MemoryDesc(x.dims, x.dtype)


def result_desc(dims: Dims, *models: Value) -> MemoryDesc:
    """Channels last if one of `models` is, and otherwise row-major; in the first one's type."""
    make = channels_last if any(map(is_channels_last, models)) else MemoryDesc
    return make(dims, models[0].dtype)
