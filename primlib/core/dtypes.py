"""Data types, their NumPy twins, and the rule for converting between them."""

import contextlib
import functools
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from primlib.core.errors import InvalidArgumentsError, UnimplementedError

DataType: TypeAlias = Literal["f32", "bf16", "f16", "f64", "s32", "s8", "u8", "bool"]
DataTypeLike: TypeAlias = DataType | DTypeLike
Array: TypeAlias = NDArray[Any]

FLOAT_TYPES: tuple[DataType, ...] = ("f32", "bf16", "f16", "f64")
INTEGER_TYPES: tuple[DataType, ...] = ("s32", "s8", "u8")

# Each type's name in NumPy or ml_dtypes, and its bytes.
_TYPES: dict[DataType, tuple[str, int]] = {
    "f32": ("float32", 4),
    "bf16": ("bfloat16", 2),
    "f16": ("float16", 2),
    "f64": ("float64", 8),
    "s32": ("int32", 4),
    "s8": ("int8", 1),
    "u8": ("uint8", 1),
    "bool": ("bool", 1),
}
_BY_NUMPY_NAME = {numpy_name: name for name, (numpy_name, _) in _TYPES.items()}
_UNSUPPORTED = {
    "f8_e4m3": "float8_e4m3fn",
    "f8_e5m2": "float8_e5m2",
    "f4_e2m1": "float4_e2m1fn",
    "s4": "int4",
    "u4": "uint4",
}


@functools.cache
def numpy_type(dtype: DataType) -> np.dtype[Any]:
    if dtype == "bf16":
        # Its import takes far longer than all of primlib's. It makes its names known to NumPy.
        import ml_dtypes  # noqa: F401
    return np.dtype(_TYPES[dtype][0])


def name_of(given: np.dtype[Any]) -> DataType | None:
    return _BY_NUMPY_NAME.get(given.type.__name__) if given.isnative else None


def data_type(given: object) -> DataType:
    """The name of a type given by that name, or as a NumPy or ml_dtypes type."""
    unsupported = False
    # Strings never reach NumPy, which reads "u4" and "f8" as counts of bytes.
    if isinstance(given, str):
        if given in _TYPES:
            return given
        unsupported = given in _UNSUPPORTED
    elif isinstance(given, np.dtype | type):
        with contextlib.suppress(TypeError):  # an abstract type, such as np.floating
            given = np.dtype(given)
            if name := name_of(given):
                return name
            unsupported = given.name in _UNSUPPORTED.values()
    error = UnimplementedError if unsupported else InvalidArgumentsError
    raise error(f"dtype is {given!r}; expected one of {', '.join(_TYPES)}")


def size_of(dtype: DataType) -> int:
    return _TYPES[dtype][1]


def convert(values: Array, dtype: DataType) -> Array:
    """Rounds to the nearest, ties to even. Integers saturate, and take NaN as 0."""
    target = numpy_type(dtype)
    if values.dtype == target:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype in INTEGER_TYPES:
            limits = np.iinfo(target)
            rounded = np.rint(np.nan_to_num(values.astype(np.float64)))
            values = np.asarray(np.clip(rounded, limits.min, limits.max))
        return values.astype(target)
