"""Local response normalisation."""

import math
from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES
from primlib.core.errors import InvalidArgumentsError
from primlib.core.op import Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Names, Shapes
from primlib.ops.lines import Lines, in_lines, three

_LARGEST_WINDOW = 2**31 - 1


class _Lrn(Op):
    _: KW_ONLY
    algorithm: Literal["across_channels", "within_channel"] = "across_channels"
    local_size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def window_axes(self, rank: int) -> range:
        return range(1, 2) if self.algorithm == "across_channels" else range(2, rank)

    def scale(self, rank: int) -> float:
        """Of each square."""
        return self.alpha / math.prod(self.local_size for _ in self.window_axes(rank))

    def name_axes(self, shapes: Shapes) -> Names:
        if not 1 <= self.local_size <= _LARGEST_WINDOW:
            raise InvalidArgumentsError(
                f"local_size is {self.local_size}; expected 1 to {_LARGEST_WINDOW}"
            )
        if shapes.require_rank(Arg.SRC, 2) > 5:
            raise InvalidArgumentsError(f"src has {shapes[Arg.SRC].rank} axes; expected 2 to 5")
        shapes.require_types(FLOAT_TYPES, self.roles)
        return shapes.all_axes(Arg.SRC)


class LrnForward(_Lrn):
    """dst = src * (k + alpha * the mean of src ** 2 over a window) ** -beta.

    On each of its axes the window has `local_size` places, of which `local_size // 2` lie before.
    Those outside the tensor count as zeros.
    """

    src: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        shapes.output(Arg.DST, self.name_axes(shapes), like=Arg.SRC)

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        parameters = self.parameters_of(_Lrn)
        src = descs[Arg.SRC]
        return (LrnBackward(src, descs[Arg.DST], gradient_of(src), **parameters),)


class LrnBackward(_Lrn):
    """The gradient of src. It needs no workspace."""

    src: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_src: Tensor = writes()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        axes = self.name_axes(shapes)
        shapes.expect(Arg.DIFF_DST, axes)
        shapes.output(Arg.DIFF_SRC, axes, like=Arg.SRC)


class Windows(NamedTuple):
    """All tensors are (outer, *sizes, inner). A window is cut to what can meet the tensor."""

    lines: Lines
    sizes: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]


def windows(problem: Problem[Any]) -> tuple[Problem[Any], Windows]:
    op, dims = problem.op, problem[Arg.SRC].dims
    axes = op.window_axes(len(dims))
    problem, lines = in_lines(problem, list(op.roles), axes)
    sizes = three([dims[axis] for axis in axes])
    before, after = (
        tuple(min(reach // 2, size - 1) for size in sizes)
        for reach in (op.local_size, op.local_size - 1)
    )
    return problem, Windows(lines, sizes, before, after)
