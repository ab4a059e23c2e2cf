"""Reduction: a sum, product, extreme or norm over some axes."""

import math
from dataclasses import KW_ONLY
from typing import Literal, get_args

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import INTEGER_TYPES
from primlib.core.errors import InvalidArgumentsError
from primlib.core.op import AttrSupport, Descs, Tensor, reads, writes
from primlib.core.post import PostOp
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import Eltwise, Stage, result_stages, view
from primlib.ops.composite import Composite, Composition, Map, Operator
from primlib.ops.folds import foldable, folds

_OPERATORS: dict[str, Operator] = {name: name for name in get_args(Operator)}


class Reduction(Composite):
    """Reduces src over each axis on which dst has the size 1.

    The norms take s = the sum of |src| ** p, and then max(s, eps) or s + eps, as the end of the
    name says. Those without `power_p` take its p-th root.
    """

    src: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    algorithm: Literal[
        Operator, "mean", "norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum"
    ]
    p: float = 2.0
    eps: float = 0.0

    @property
    def is_norm(self) -> bool:
        return self.algorithm.startswith("norm")

    @property
    def operator(self) -> Operator:
        return _OPERATORS.get(self.algorithm, "sum")

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        if self.is_norm and not 1 <= self.p < math.inf:
            raise InvalidArgumentsError(f"p is {self.p}; expected a finite number, at least 1")
        axes, stated = shapes.all_axes(Arg.SRC), self.tensors().get(Arg.DST) or shapes[Arg.DST]
        if stated.rank != len(axes):
            raise InvalidArgumentsError(
                f"dst has {stated.rank} axes; expected src's {len(axes)}, with 1 on those to reduce"
            )
        ones = {axis for axis, size in enumerate(stated.dims) if size == 1}
        shapes.expect(Arg.DST, [1 if axis in ones else name for axis, name in enumerate(axes)])

    def needs_f64(self, problem: Problem["Reduction"]) -> bool:
        """Whether it has whole results, other than norms, that f32 would round."""
        src, dst = problem[Arg.SRC], problem[Arg.DST]
        if self.is_norm or src.dtype not in INTEGER_TYPES:
            return False
        largest_sum = 255 * src.size // max(dst.size, 1)
        may_be_large = self.algorithm == "mul" or (self.algorithm == "sum" and largest_sum > 2**24)
        return src.dtype == "s32" or (dst.dtype == "s32" and may_be_large)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp))

    def compose(self, problem: Problem["Reduction"]) -> Composition:
        kept = problem[Arg.DST].dims
        src = foldable(problem[Arg.SRC], kept)
        problem = problem.using({Arg.SRC: src})
        real = "f64" if self.needs_f64(problem) else problem.real_type
        parts, totals = folds(
            view(problem, Arg.SRC), self.terms(problem), kept, self.operator, real
        )
        problem = problem.settled_as(totals.desc)
        stages = self.finish(src.size // math.prod(kept)) + result_stages(problem)
        return Composition(problem, [*parts, Map(totals, stages, view(problem, Arg.DST))])

    def terms(self, problem: Problem["Reduction"]) -> list[Stage]:
        """What turns an element of src into a term."""
        if not self.is_norm:
            return []
        if self.p == 2:
            return [Eltwise("square", 0.0, 0.0)]
        return [Eltwise("abs", 0.0, 0.0), *[Eltwise("pow", 1.0, self.p)] * (self.p != 1)]

    def finish(self, count: int) -> list[Stage]:
        """What turns the total of that many terms into a result."""
        if self.algorithm == "mean":
            return [Eltwise("divide", float(count), 0.0)]
        stages: list[Stage] = []
        if self.is_norm and self.eps:
            takes_max = self.algorithm.endswith("max")
            stages.append(
                Eltwise("clip", self.eps, math.inf)
                if takes_max
                else Eltwise("linear", 1.0, self.eps)
            )
        if self.is_norm and "power" not in self.algorithm and self.p != 1:
            stages.append(
                Eltwise("sqrt", 0.0, 0.0) if self.p == 2 else Eltwise("pow", 1.0, 1 / self.p)
            )
        return stages
