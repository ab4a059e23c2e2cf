"""PReLU: a ReLU whose slopes below zero are weights."""

import math
from dataclasses import KW_ONLY

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES
from primlib.core.errors import InvalidArgumentsError
from primlib.core.op import Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import Binary, Eltwise, Select, View, broadcast, view
from primlib.ops.composite import Composite, Composition, Fold, Map
from primlib.ops.folds import foldable, folds


class PreluForward(Composite):
    """dst = src where it is positive, and weights * src elsewhere.

    Weights have the rank of src, with 1 on each axis that shares them.
    """

    src: Tensor = reads()
    weights: Tensor = reads()
    dst: Tensor = writes(in_place_of=Arg.SRC)
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _name_axes(shapes)
        shapes.output(Arg.DST, shapes.names[Arg.SRC], like=Arg.SRC)

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        src, weights = descs[Arg.SRC], descs[Arg.WEIGHTS]
        return (
            PreluBackward(src, weights, descs[Arg.DST], gradient_of(src), gradient_of(weights)),
        )

    def compose(self, problem: Problem["PreluForward"]) -> Composition:
        problem = problem.settled()
        stages = [Binary("prelu", broadcast(problem, Arg.WEIGHTS))]
        return Composition(problem, [Map(view(problem, Arg.SRC), stages, view(problem, Arg.DST))])


class PreluBackward(Composite):
    """diff_weights sums min(src, 0) * diff_dst over the axes that share a weight."""

    src: Tensor = reads()
    weights: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_src: Tensor = writes(in_place_of=Arg.DIFF_DST)
    diff_weights: Tensor = writes()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _name_axes(shapes)
        shapes.expect(Arg.DIFF_DST, shapes.names[Arg.SRC])
        shapes.output(Arg.DIFF_SRC, shapes.names[Arg.SRC], like=Arg.SRC)
        shapes.output(Arg.DIFF_WEIGHTS, shapes.names[Arg.WEIGHTS], like=Arg.WEIGHTS)
        shapes.require_types(FLOAT_TYPES)

    def compose(self, problem: Problem["PreluBackward"]) -> Composition:
        problem, kept = problem.settled(), problem[Arg.WEIGHTS].dims
        data = foldable(problem[Arg.SRC], kept)
        problem = problem.using(
            {arg: data.with_dtype(problem[arg].dtype) for arg in (Arg.SRC, Arg.DIFF_DST)}
        )
        src, diff_dst = view(problem, Arg.SRC), view(problem, Arg.DIFF_DST)
        terms = Eltwise("clip", -math.inf, 0.0), Binary("mul", diff_dst)
        diff_weights = view(problem, Arg.DIFF_WEIGHTS)
        if kept == data.dims:
            parts, last = list[Fold](), Map(src, terms, diff_weights)
        else:
            parts, totals = folds(src, terms, kept, "sum", problem.real_type)
            last = Map(totals, (), diff_weights)
        slopes = View(Arg.WEIGHTS, problem[Arg.WEIGHTS].broadcast_to(data.dims))
        stages = Binary("mul", slopes), Select(diff_dst, src, by_sign=True)
        # diff_src comes last, since it may overwrite diff_dst.
        return Composition(
            problem, [*parts, last, Map(diff_dst, stages, view(problem, Arg.DIFF_SRC))]
        )


def _name_axes(shapes: Shapes) -> None:
    axes, dims = shapes.all_axes(Arg.SRC), shapes[Arg.WEIGHTS].dims
    if len(dims) != len(axes):
        raise InvalidArgumentsError(
            f"weights has dims {dims}; expected {len(axes)} axes, as src has"
        )
    shapes.expect(
        Arg.WEIGHTS, [1 if size == 1 else name for size, name in zip(dims, axes, strict=True)]
    )
