"""Eltwise: one function applied to every element."""

from dataclasses import KW_ONLY
from typing import get_args

from primlib.core.algorithms import USE_DST, Eltwise, EltwiseAlgorithm, eltwise_function
from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, INTEGER_TYPES
from primlib.core.errors import InvalidArgumentsError
from primlib.core.op import AttrSupport, Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.post import PostOp
from primlib.core.shapes import Shapes


class _Function(Op):
    _: KW_ONLY
    algorithm: EltwiseAlgorithm
    alpha: float | None = None
    beta: float | None = None

    @property
    def function(self) -> Eltwise:
        return eltwise_function(self.algorithm, self.alpha, self.beta)

    @property
    def data_arg(self) -> Arg:
        """The forward tensor from which the derivative is computed."""
        return Arg.DST if self.algorithm.endswith(USE_DST) else Arg.SRC

    def __post_init__(self) -> None:
        super().__post_init__()
        _, alpha, beta = self.function
        vars(self).update(alpha=alpha, beta=beta)


class EltwiseForward(_Function):
    """dst = f(src), for oneDNN's functions. `alpha` and `beta` default to the usual form."""

    src: Tensor = reads()
    dst: Tensor = writes(in_place_of=Arg.SRC)
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        shapes.output(Arg.DST, shapes.all_axes(Arg.SRC), like=Arg.SRC)
        shapes.require_types(FLOAT_TYPES + INTEGER_TYPES)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp), dropout=True)

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        tensors = descs[self.data_arg], descs[Arg.DST], gradient_of(descs[Arg.SRC])
        return (
            EltwiseBackward(*tensors, algorithm=self.algorithm, alpha=self.alpha, beta=self.beta),
        )


class EltwiseBackward(_Function):
    """diff_src = diff_dst * f'(src).

    An algorithm that ends in `_use_dst_for_bwd` takes `Arg.DST` in place of `Arg.SRC`, and its
    descriptor as `dst` or as the first argument.
    """

    src: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_src: Tensor = writes(in_place_of=Arg.DIFF_DST)
    dst: Tensor = reads()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        if self.algorithm == "round":
            raise InvalidArgumentsError("algorithm is 'round', which has no backward form")
        if self.data_arg not in shapes:
            shapes.given[self.data_arg] = shapes[Arg.SRC]
        axes = shapes.all_axes(self.data_arg)
        shapes.expect(Arg.DIFF_DST, axes)
        shapes.output(Arg.DIFF_SRC, axes, like=Arg.DIFF_DST)
        shapes.require_types(FLOAT_TYPES)

    def attr_support(self, descs: Descs) -> AttrSupport:
        # After dropout, dst no longer holds the function's value.
        return AttrSupport(dropout=self.data_arg is Arg.SRC)
