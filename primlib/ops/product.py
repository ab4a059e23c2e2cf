"""What matmul and the inner product have in common: one batched product of strided views."""

import math
from collections.abc import Sequence
from typing import NamedTuple, get_args

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, INTEGER_TYPES, DataType
from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import AttrSupport
from primlib.core.post import PostOp
from primlib.core.problem import OpT, Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import Stage, View, operands
from primlib.core.tags import Format

PRODUCT_ATTRS = AttrSupport(
    get_args(PostOp), scales=(Arg.SRC, Arg.WEIGHTS, Arg.DST), zero_points=(Arg.DST,)
)


class Product(NamedTuple):
    """result[..., m, n] = stages(sum over k of left[..., m, k] * right[..., k, n]).

    The three views have the same batch sizes; a broadcast batch axis has stride 0.
    """

    left: View
    right: View
    result: View
    stages: Sequence[Stage] = ()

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


def check_product(shapes: Shapes, attr: Attr) -> None:
    """Refuses integer factors, and scales that vary along an axis that is summed over."""
    shapes.require_types(FLOAT_TYPES, [Arg.SRC, Arg.WEIGHTS])
    shapes.require_types(FLOAT_TYPES + INTEGER_TYPES)
    for arg in (Arg.SRC, Arg.WEIGHTS):
        quant = attr.scales.get(arg)
        if quant and (
            any(group != 1 for group in quant.groups)
            or any(
                quant.mask >> axis & 1 and name not in shapes.names[Arg.DST]
                for axis, name in enumerate(shapes.names[arg])
            )
        ):
            raise UnimplementedError(
                f"the scales on {arg} are {quant}; expected no groups and no summed axis"
            )
