"""Softmax and log-softmax along one axis."""

from dataclasses import KW_ONLY
from typing import Literal, TypeAlias, get_args

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, size_of
from primlib.core.errors import UnimplementedError
from primlib.core.op import AttrSupport, Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.post import PostOp
from primlib.core.shapes import Shapes, normal_axis

SoftmaxAlgorithm: TypeAlias = Literal["softmax", "logsoftmax", "softmax_inf_as_zero"]


class SoftmaxForward(Op):
    """dst = exp(src) / sum(exp(src)) along `axis`, or its logarithm.

    A row of -inf gives NaN, or zeros under `softmax_inf_as_zero`. With an 8-bit src or dst it takes
    post-ops and one scale for each: dst = post_ops(softmax(src_scale * src)) / dst_scale.
    """

    src: Tensor = reads()
    dst: Tensor = writes(in_place_of=Arg.SRC)
    _: KW_ONLY
    axis: int
    algorithm: SoftmaxAlgorithm = "softmax"
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        normal_axis("axis", self.axis, shapes.require_rank(Arg.SRC, 1))
        shapes.output(Arg.DST, shapes.all_axes(Arg.SRC), like=Arg.SRC)
        shapes.require_types((*FLOAT_TYPES, "s8", "u8"))
        for arg, quant in attr.scales.items():
            if 0 < quant.mask < 2 ** shapes[Arg.SRC].rank:
                raise UnimplementedError(f"the mask of scales on {arg} is {quant.mask}; expected 0")

    def attr_support(self, descs: Descs) -> AttrSupport:
        if all(size_of(desc.dtype) > 1 for desc in descs.values()):
            return AttrSupport(dropout=True)
        return AttrSupport(get_args(PostOp), scales=(Arg.SRC, Arg.DST), dropout=True)

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        dst, diff_src = descs[Arg.DST], gradient_of(descs[Arg.SRC])
        return (SoftmaxBackward(dst, dst, diff_src, axis=self.axis, algorithm=self.algorithm),)


class SoftmaxBackward(Op):
    """diff_src = dst * (diff_dst - sum(diff_dst * dst)) along `axis`.

    For log-softmax, diff_src = diff_dst - exp(dst) * sum(diff_dst).
    """

    dst: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_src: Tensor = writes(in_place_of=Arg.DIFF_DST)
    _: KW_ONLY
    axis: int
    algorithm: SoftmaxAlgorithm = "softmax"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        normal_axis("axis", self.axis, shapes.require_rank(Arg.DST, 1))
        axes = shapes.all_axes(Arg.DST)
        shapes.expect(Arg.DIFF_DST, axes)
        shapes.output(Arg.DIFF_SRC, axes, like=Arg.DIFF_DST)
        shapes.require_types(FLOAT_TYPES)
