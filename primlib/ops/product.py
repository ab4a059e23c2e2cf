"""What matmul and the inner product have in common: one batched product of strided views."""

import math
from collections.abc import Sequence
from typing import NamedTuple, get_args

from primlib.core.algorithms import Eltwise
from primlib.core.args import Arg
from primlib.core.attr import Attr, Quant
from primlib.core.dtypes import FLOAT_TYPES, INTEGER_TYPES, DataType
from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import AttrSupport, Descs, Op
from primlib.core.post import PostOp
from primlib.core.problem import OpT, Problem
from primlib.core.program import Declined
from primlib.core.shapes import Shapes
from primlib.core.stages import Binary, Stage, View, operands
from primlib.core.tags import Format
from primlib.ops.compressed import is_compressed

PRODUCT_ATTRS = AttrSupport(
    get_args(PostOp), scales=(Arg.SRC, Arg.WEIGHTS, Arg.DST), zero_points=(Arg.DST,)
)
LEVEL_TYPES: tuple[DataType, ...] = ("s8", "u8", "s4", "u4")


class Product(NamedTuple):
    """result[..., m, n] = stages(sum over k of left[..., m, k] * right[..., k, n]).

    The three views have the same batch sizes; a broadcast batch axis has stride 0.
    """

    left: View
    right: View
    result: View
    stages: Sequence[Stage] = ()
    decoding: Sequence[Binary] = ()
    """For a compressed right factor: the stages on its dims that give its real values."""

    @property
    def views(self) -> list[View]:
        return [self.left, self.right, self.result, *operands(self.stages)]

    @property
    def operations(self) -> int:
        return 2 * math.prod(self.result.desc.dims) * self.left.desc.dims[-1]


def transposed(view: View) -> View:
    """The view with its last two axes exchanged."""
    return View(view.buffer, view.desc.permute((*range(view.desc.rank - 2), -1, -2)))


def strides_of(desc: MemoryDesc) -> tuple[int, ...]:
    """For a layout that is known to be strided, though it may be spelled with blocks."""
    assert desc.strides is not None
    return desc.strides


def strided(problem: Problem[OpT], keep: Arg | None = None) -> Problem[OpT]:
    """The problem with a row-major layout for each blocked or "any" argument but `keep`."""
    return problem.using(
        {
            arg: desc.with_format(Format.row_major(desc.rank))
            for arg, desc in problem.descs.items()
            if desc.strides is None and arg is not keep
        }
    )


def result_type(shapes: Shapes, attr: Attr) -> DataType:
    """The type of a product's dst where it is left out."""
    if shapes[Arg.SRC].dtype in FLOAT_TYPES:
        return shapes[Arg.SRC].dtype
    return "f32" if attr.scales else "s32"


def multiplies_integers(descs: Descs, attr: Attr) -> bool:
    return attr.dynamic_quantization or descs[Arg.SRC].dtype in INTEGER_TYPES


def decline_integers(problem: Problem[Op]) -> None:
    if Arg.SRC in problem and multiplies_integers(problem.descs, problem.attr):
        raise Declined("it multiplies floats")


def keeps_integers(problem: Problem[Op]) -> bool:
    """Whether the sums of an integer product reach dst without passing through f32."""
    attr, bias = problem.attr, problem.descs.get(Arg.BIAS)
    return (
        problem[Arg.DST].dtype == "s32"
        and not (attr.scales or attr.dynamic_quantization or attr.dropout)
        and Arg.DST not in attr.zero_points
        and attr.post_ops in ((), (Eltwise("relu", 0.0, 0.0),))
        and (bias is None or (bias.dtype in INTEGER_TYPES and math.prod(bias.dims[:-1]) == 1))
    )


def product_attrs(descs: Descs) -> AttrSupport:
    """What matmul and the inner product take on factors of these types."""
    if descs[Arg.WEIGHTS].dtype not in LEVEL_TYPES:
        return PRODUCT_ATTRS
    if descs[Arg.SRC].dtype in LEVEL_TYPES:
        return PRODUCT_ATTRS._replace(zero_points=(Arg.SRC, Arg.WEIGHTS, Arg.DST))
    return PRODUCT_ATTRS._replace(zero_points=(Arg.WEIGHTS, Arg.DST), dynamic_quantization=True)


def check_product(shapes: Shapes, attr: Attr) -> None:
    """Refuses the types, and the shapes of the factors' scales, that no kernel takes."""
    shapes.require_types(FLOAT_TYPES + INTEGER_TYPES)
    quantised: tuple[Arg, ...] = ()
    if multiplies_integers(shapes.descs, attr):
        shapes.require_types(FLOAT_TYPES if attr.dynamic_quantization else LEVEL_TYPES, [Arg.SRC])
        shapes.require_types(LEVEL_TYPES, [Arg.WEIGHTS])
        quantised = Arg.SRC, Arg.WEIGHTS
    elif is_compressed(shapes.descs, attr):
        quantised = (Arg.WEIGHTS,)
    else:
        shapes.require_types(FLOAT_TYPES, [Arg.WEIGHTS])
    if attr.dynamic_quantization and Arg.SRC in attr.scales:
        raise UnimplementedError("src has scales; expected none with dynamic_quantization")
    for arg, quant in (*attr.scales.items(), *attr.zero_points.items()):
        if arg in (Arg.SRC, Arg.WEIGHTS):
            _check_quant(shapes, arg, quant, arg in quantised)


def _check_quant(shapes: Shapes, arg: Arg, quant: Quant, is_quantised: bool) -> None:
    """Only a quantised matrix may have groups, or values that vary along the sum."""
    names = shapes.names[arg]
    summed = [
        axis
        for axis, name in enumerate(names)
        if isinstance(name, str) and name not in shapes.names[Arg.DST]
    ]
    varies = any(quant.mask >> axis & 1 for axis in summed)
    if not is_quantised and (varies or set(quant.groups) - {1}):
        raise UnimplementedError(f"{arg} has {quant}; expected no groups and no summed axis")
    if len(summed) > 1 and varies:
        raise UnimplementedError(f"{arg} has {quant}; expected one value for all its features")
    if len(summed) == 1 and len(quant.groups) <= len(names) and set(quant.groups[:-2]) - {1}:
        raise UnimplementedError(f"{arg} has {quant}; expected no groups along a batch axis")
