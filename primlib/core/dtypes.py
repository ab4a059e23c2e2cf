"""Data types, their NumPy twins, and the rule for converting between them."""

import contextlib
import functools
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from primlib.core.errors import InvalidArgumentsError

DataType: TypeAlias = Literal[
    "f32", "bf16", "f16", "f64", "s32", "s8", "u8", "bool",
    "f8_e4m3", "f8_e5m2", "e8m0", "f4_e2m1", "s4", "u4",
]  # fmt: skip
DataTypeLike: TypeAlias = DataType | DTypeLike
Array: TypeAlias = NDArray[Any]

FLOAT_TYPES: tuple[DataType, ...] = ("f32", "bf16", "f16", "f64", "f8_e4m3", "f8_e5m2", "f4_e2m1")
INTEGER_TYPES: tuple[DataType, ...] = ("s32", "s8", "u8", "s4", "u4")
UNSIGNED_TYPES: tuple[DataType, ...] = ("u8", "u4", "e8m0")
SCALE_TYPES: tuple[DataType, ...] = (*FLOAT_TYPES, "e8m0")
NIBBLE_TYPES: tuple[DataType, ...] = ("f4_e2m1", "s4", "u4")
"""A buffer holds two of their values in a byte, the first in the low half."""

WIDENED: dict[DataType, DataType] = {
    "f8_e4m3": "f32",
    "f8_e5m2": "f32",
    "e8m0": "f32",
    "f4_e2m1": "f32",
    "s4": "s8",
    "u4": "u8",
}
"""Each narrow type, and the type that stands in for it in a kernel that does not take it."""

# Each type's name in NumPy or ml_dtypes, and its bytes there.
_TYPES: dict[DataType, tuple[str, int]] = {
    "f32": ("float32", 4),
    "bf16": ("bfloat16", 2),
    "f16": ("float16", 2),
    "f64": ("float64", 8),
    "s32": ("int32", 4),
    "s8": ("int8", 1),
    "u8": ("uint8", 1),
    "bool": ("bool", 1),
    "f8_e4m3": ("float8_e4m3fn", 1),
    "f8_e5m2": ("float8_e5m2", 1),
    "e8m0": ("float8_e8m0fnu", 1),
    "f4_e2m1": ("float4_e2m1fn", 1),
    "s4": ("int4", 1),
    "u4": ("uint4", 1),
}
_BY_NUMPY_NAME = {numpy_name: name for name, (numpy_name, _) in _TYPES.items()}


@functools.cache
def numpy_type(dtype: DataType) -> np.dtype[Any]:
    if dtype == "bf16" or dtype in WIDENED:
        # Its import takes far longer than all of primlib's. It makes its names known to NumPy.
        import ml_dtypes  # noqa: F401
    return np.dtype(_TYPES[dtype][0])


def name_of(given: np.dtype[Any]) -> DataType | None:
    return _BY_NUMPY_NAME.get(given.type.__name__) if given.isnative else None


def data_type(given: object) -> DataType:
    """The name of a type given by that name, or as a NumPy or ml_dtypes type."""
    # Strings never reach NumPy, which reads "u4" and "f8" as counts of bytes.
    if isinstance(given, str):
        if given in _TYPES:
            return given
    elif isinstance(given, np.dtype | type):
        with contextlib.suppress(TypeError):  # an abstract type, such as np.floating
            dtype = np.dtype(given)
            # Older NumPy takes an abstract type for one of its members.
            is_abstract = given is not float and any(given is it for it in dtype.type.__mro__[1:])
            if (name := name_of(dtype)) and not is_abstract:
                return name
    raise InvalidArgumentsError(f"dtype is {given!r}; expected one of {', '.join(_TYPES)}")


def size_of(dtype: DataType) -> int:
    """The bytes of a value on its own, as in a NumPy array: 1 for a 4-bit type."""
    return _TYPES[dtype][1]


def bits_of(dtype: DataType) -> int:
    """The bits of a value in a buffer."""
    return 4 if dtype in NIBBLE_TYPES else 8 * _TYPES[dtype][1]


def bytes_of(count: int, dtype: DataType) -> int:
    """The bytes of `count` values in a buffer."""
    return (count * bits_of(dtype) + 7) // 8


def limits_of(dtype: DataType) -> tuple[int, int]:
    """The lowest and the highest value of an integer type."""
    count = 1 << bits_of(dtype)
    return (0, count - 1) if dtype in UNSIGNED_TYPES else (-count // 2, count // 2 - 1)


def convert(values: Array, dtype: DataType) -> Array:
    """Rounds to the nearest, ties to even. Integers saturate, and take NaN as 0."""
    target = numpy_type(dtype)
    if values.dtype == target:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype in INTEGER_TYPES:
            whole = np.asarray(np.rint(values.astype(np.float64)))
            values = np.where(whole == whole, whole, 0.0).clip(*limits_of(dtype))
        elif dtype == "bf16" and values.dtype == np.float64:
            return _bf16_from_f64(values)
        elif dtype in WIDENED or name_of(values.dtype) in WIDENED:
            values = values.astype(np.float64)  # ml_dtypes lacks casts between some of its own
        return np.asarray(values.astype(target))


def _bf16_from_f64(values: Array) -> Array:
    """By way of f32, which is ten times as fast, but for what that would round to a tie."""
    singles = np.asarray(values.astype(np.float32))
    result = np.asarray(singles.astype(numpy_type("bf16")))
    is_tie = singles.view(np.uint32) & 0xFFFF == 0x8000
    result[is_tie] = values[is_tie]
    return result
