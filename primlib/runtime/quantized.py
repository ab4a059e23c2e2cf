"""`quantize`: compressed weights from floats, with all that a product needs to use them."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from primlib.core.args import Arg
from primlib.core.attr import Attr, Quant
from primlib.core.dtypes import (
    INTEGER_TYPES,
    Array,
    DataType,
    DataTypeLike,
    convert,
    data_type,
    limits_of,
)
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.memory_desc import MemoryDesc
from primlib.core.parameters import checked
from primlib.core.post import PostOp
from primlib.ops.compressed import COMPRESSED_TYPES
from primlib.runtime.memory import Memory, as_numbers
from primlib.runtime.primitive_desc import PrimitiveDesc

_LARGEST_FLOATS = {"f8_e4m3": 448, "f8_e5m2": 57344, "f4_e2m1": 6}
_SCALE_TYPES = ("f32", "bf16", "f16")


@dataclasses.dataclass(frozen=True, eq=False)
class QuantizedWeights:
    """Codes that stand for scales * (codes - zero_points). Made by `quantize`.

    The scales and zero points have the rank of the codes, and one value for each group.
    """

    codes: Array
    scales: Array
    zero_points: Array | None
    quant: Quant
    """The mask and the groups, which scales and zero points share."""

    @property
    def desc(self) -> MemoryDesc:
        """The weights of an op, in whatever layout the implementation likes best."""
        return MemoryDesc(self.codes.shape, self.codes.dtype, "any")

    def attr(self, post_ops: Iterable[PostOp] = ()) -> Attr:
        """The attributes that declare the scales and the zero points."""
        scales, zero_points = (
            {Arg.WEIGHTS: Quant(self.quant.mask, self.quant.groups, data_type(values.dtype))}
            if values is not None
            else None
            for values in (self.scales, self.zero_points)
        )
        return Attr(post_ops, scales, zero_points)

    def pack(self, pd: PrimitiveDesc) -> dict[Arg, Memory]:
        """The arguments of `pd` that these weights fill, ready for `execute`."""
        require_type("pd", pd, PrimitiveDesc)
        arrays = {Arg.WEIGHTS: self.codes, Arg.scales(Arg.WEIGHTS): self.scales}
        if self.zero_points is not None:
            arrays[Arg.zero_points(Arg.WEIGHTS)] = self.zero_points
        return {arg: pd.pack(arg, array) for arg, array in arrays.items()}

    def dequantize(self) -> Array:
        """The f32 values that a product multiplies by."""

        def spread(values: Array) -> Array:
            for axis, size in enumerate(self.codes.shape):
                values = values.repeat(size // max(values.shape[axis], 1), axis)
            return values.astype(np.float32)

        real = self.codes.astype(np.float32)
        if self.zero_points is not None:
            real -= spread(self.zero_points)
        real *= spread(self.scales)
        return real


def quantize(
    weights: ArrayLike,
    dtype: DataTypeLike = "s8",
    *,
    axis: int = -2,
    group: int | None = None,
    scale_dtype: DataTypeLike = "f32",
) -> QuantizedWeights:
    """Rounds each weight to the nearest code, under scales that leave none out of range.

    `axis` is the one that the product sums over: -2 for `Matmul`, -1 for `InnerProductForward`.
    Each `group` of neighbours along it shares a scale; by default, the whole axis does. u8 and u4
    get zero points too. Under every type a weight of 0 stays 0.

    >>> quantize([[-0.8], [0.1], [0.7]], "s4").codes.ravel().tolist()
    [-8, 1, 7]
    """
    code_type = _one_of("dtype", dtype, COMPRESSED_TYPES)
    scale_type = _one_of("scale_dtype", scale_dtype, _SCALE_TYPES)
    values = convert(as_numbers(weights), "f32")
    axis, group = _checked_grouping(values.shape, axis, group)
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    count = values.shape[axis] // group if group else 1
    groups = values.reshape(*before, count, group or values.shape[axis], *after)

    low, high = (end(groups, axis + 1, keepdims=True, initial=0) for end in (np.min, np.max))
    scales = _rounded_up(_least_scales(low, high, code_type), scale_type)
    if not np.isfinite(scales).all():
        raise InvalidArgumentsError(
            f"weights has a NaN, an infinity or a value too large for scales in {scale_type}"
        )
    steps = scales.astype(np.float32)
    levels, zero_points = groups / steps, None
    if code_type in ("u8", "u4"):
        offsets = np.rint(-low / steps)
        levels += offsets
        zero_points = offsets.astype(np.uint8).squeeze(axis + 1)

    every_axis, sizes = 2**values.ndim - 1, (group, 1) if after else (1, group)
    quant = Quant(every_axis, sizes) if group else Quant(every_axis & ~(1 << axis))
    codes = convert(levels, code_type).reshape(values.shape)
    return QuantizedWeights(codes, scales.squeeze(axis + 1), zero_points, quant)


def _one_of(name: str, given: DataTypeLike, allowed: tuple[str, ...]) -> DataType:
    if (dtype := data_type(given)) not in allowed:
        raise InvalidArgumentsError(f"{name} is {dtype}; expected one of {', '.join(allowed)}")
    return dtype


def _checked_grouping(dims: tuple[int, ...], axis: int, group: int | None) -> tuple[int, int]:
    """The axis counted from 0, and the group, which is 0 for none."""
    rank = len(dims)
    if rank < 2:
        raise InvalidArgumentsError(f"weights has dims {dims}; expected at least 2 axes")
    if checked("axis", axis, int) not in (-2, -1, rank - 2, rank - 1):
        raise InvalidArgumentsError(f"axis is {axis}; expected one of the last two of {rank}")
    if group is not None and (checked("group", group, int) < 1 or dims[axis] % group):
        raise InvalidArgumentsError(f"group is {group}; expected a divisor of {dims[axis]}")
    return int(axis) % rank, int(group or 0)


def _least_scales(low: Array, high: Array, dtype: DataType) -> Array:
    """The scales at which the codes just reach from `low` to `high`, or 1 where both are 0."""
    if dtype in INTEGER_TYPES:
        lowest, highest = limits_of(dtype)
    else:
        lowest, highest = -_LARGEST_FLOATS[dtype], _LARGEST_FLOATS[dtype]
    scales = np.maximum(low / lowest, high / highest) if lowest else high / highest - low / highest
    return np.where(low == high, 1, np.maximum(scales, np.finfo(np.float32).tiny))


def _rounded_up(scales: Array, dtype: DataType) -> Array:
    rounded = convert(scales, dtype)
    bits = rounded.view(f"u{rounded.itemsize}") + (rounded.astype(np.float32) < scales)
    return np.asarray(bits).view(rounded.dtype)
