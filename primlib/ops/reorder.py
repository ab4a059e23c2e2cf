"""Reorder: a copy into another layout or type."""

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.op import AttrSupport, Descs, Op, Tensor, reads, writes
from primlib.core.post import Sum
from primlib.core.shapes import Shapes


class Reorder(Op):
    """dst = (src_scale * (src - src_zero_point) + sum) / dst_scale + dst_zero_point.

    A copy in one type keeps every bit. Conversion rounds to the nearest, ties to even; integers
    saturate and take NaN as 0. On a GPU engine one of the two may be host memory.
    """

    src: Tensor = reads()
    dst: Tensor = writes(in_place_of=Arg.SRC)

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        shapes.output(Arg.DST, shapes.all_axes(Arg.SRC), like=Arg.SRC)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport((Sum,), scales=(Arg.SRC, Arg.DST), zero_points=(Arg.SRC, Arg.DST))
