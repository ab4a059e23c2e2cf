"""Compressed weights: a float src meets codes that stand for scale * (code - zero point)."""

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, DataType
from primlib.core.memory_desc import Dims
from primlib.core.op import Descs, Op
from primlib.core.problem import Problem
from primlib.core.stages import Binary, View

COMPRESSED_TYPES: tuple[DataType, ...] = ("s8", "u8", "s4", "u4", "f8_e4m3", "f8_e5m2", "f4_e2m1")

_DECODING = ("sub", Arg.zero_points(Arg.WEIGHTS)), ("mul", Arg.scales(Arg.WEIGHTS))


def is_compressed(descs: Descs, attr: Attr) -> bool:
    """Of matmul or the forward inner product."""
    is_float = descs[Arg.SRC].dtype in FLOAT_TYPES and not attr.dynamic_quantization
    return is_float and descs[Arg.WEIGHTS].dtype in COMPRESSED_TYPES


def decoding(problem: Problem[Op], dims: Dims) -> list[Binary]:
    """The stages that turn codes into real weights, where those are broadcast to `dims`."""
    return [
        Binary(algorithm, View(arg, problem[arg].broadcast_to(dims)))
        for algorithm, arg in _DECODING
        if arg in problem
    ]
