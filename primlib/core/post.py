"""Post-ops: work that a primitive does on each result before it stores it.

>>> from primlib import Attr, post
>>> attr = Attr(post_ops=[post.sum(), post.eltwise("relu")])
"""

from typing import NamedTuple, TypeAlias

from primlib.core.algorithms import BinaryAlgorithm, EltwiseAlgorithm, eltwise_function
from primlib.core.algorithms import Eltwise as Eltwise
from primlib.core.arrays import TensorLike, desc_of
from primlib.core.dtypes import DataType, DataTypeLike, data_type
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.parameters import checked


class Sum(NamedTuple):
    scale: float
    zero_point: int
    dtype: DataType | None


class BinaryPostOp(NamedTuple):
    algorithm: BinaryAlgorithm
    desc: MemoryDesc


class SelectPostOp(NamedTuple):
    desc: MemoryDesc
    condition_desc: MemoryDesc


class PreluPostOp(NamedTuple):
    mask: int


PostOp: TypeAlias = Eltwise | Sum | BinaryPostOp | SelectPostOp | PreluPostOp


def eltwise(
    algorithm: EltwiseAlgorithm, alpha: float | None = None, beta: float | None = None
) -> Eltwise:
    """Applies a function. `alpha` and `beta` default to its usual form."""
    return eltwise_function(
        checked("algorithm", algorithm, EltwiseAlgorithm),
        checked("alpha", alpha, float | None),
        checked("beta", beta, float | None),
    )


def sum(scale: float = 1.0, zero_point: int = 0, dtype: DataTypeLike | None = None) -> Sum:
    """Adds `scale * (old - zero_point)`, where `old` is what dst held, read as `dtype`."""
    zero_point = checked("zero_point", zero_point, int)
    if not -(2**31) <= zero_point < 2**31:
        raise InvalidArgumentsError(f"zero_point is {zero_point}; expected a value that s32 holds")
    return Sum(
        checked("scale", scale, float), zero_point, None if dtype is None else data_type(dtype)
    )


def binary(algorithm: BinaryAlgorithm, md: TensorLike) -> BinaryPostOp:
    """Combines the result with the operand `Arg.post_op(i)`, which is broadcast to dst."""
    return BinaryPostOp(checked("algorithm", algorithm, BinaryAlgorithm), desc_of("md", md))


def select(md: TensorLike, condition_md: TensorLike) -> SelectPostOp:
    """Takes `Arg.post_op(i)` in place of the result wherever `Arg.post_op_condition(i)` is 0."""
    return SelectPostOp(desc_of("md", md), desc_of("condition_md", condition_md))


def prelu(mask: int) -> PreluPostOp:
    """Multiplies negative results by the f32 `Arg.post_op(i)`, which varies on the masked axes."""
    return PreluPostOp(checked("mask", mask, int))
