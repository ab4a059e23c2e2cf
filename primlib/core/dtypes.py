"""Data types, their NumPy twins, and the rule for converting between them."""

import contextlib
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from primlib.core.errors import InvalidArgumentsError, UnimplementedError

DataType: TypeAlias = Literal["f32", "bf16", "f16", "f64", "s32", "s8", "u8", "bool"]
DataTypeLike: TypeAlias = DataType | DTypeLike
Array: TypeAlias = NDArray[Any]

NUMPY_TYPES: dict[DataType, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "f64": np.dtype(np.float64),
    "s32": np.dtype(np.int32),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "bool": np.dtype(np.bool_),
}
FLOAT_TYPES: tuple[DataType, ...] = ("f32", "bf16", "f16", "f64")
INTEGER_TYPES: tuple[DataType, ...] = ("s32", "s8", "u8")

_NAMES = {numpy_type: name for name, numpy_type in NUMPY_TYPES.items()}
_UNSUPPORTED = {
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f4_e2m1": ml_dtypes.float4_e2m1fn,
    "s4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
}


def data_type(given: object) -> DataType:
    """The name of a type given by that name, or as a NumPy or ml_dtypes type."""
    unsupported = False
    # Strings never reach NumPy, which reads "u4" and "f8" as counts of bytes.
    if isinstance(given, str):
        if given in NUMPY_TYPES:
            return given
        unsupported = given in _UNSUPPORTED
    elif isinstance(given, np.dtype | type):
        with contextlib.suppress(TypeError):  # an abstract type, such as np.floating
            given = np.dtype(given)
            if given in _NAMES:
                return _NAMES[given]
            unsupported = given.type in _UNSUPPORTED.values()
    error = UnimplementedError if unsupported else InvalidArgumentsError
    raise error(f"dtype is {given!r}; expected one of {', '.join(NUMPY_TYPES)}")


def size_of(dtype: DataType) -> int:
    return NUMPY_TYPES[dtype].itemsize


def convert(values: Array, dtype: DataType) -> Array:
    """Rounds to the nearest, ties to even. Integers saturate, and take NaN as 0."""
    target = NUMPY_TYPES[dtype]
    if values.dtype == target:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype in INTEGER_TYPES:
            limits = np.iinfo(target)
            rounded = np.rint(np.nan_to_num(values.astype(np.float64)))
            values = np.asarray(np.clip(rounded, limits.min, limits.max))
        return values.astype(target)
