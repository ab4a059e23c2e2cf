"""Ops that need no kernel of their own: each is a list of maps and folds, which all engines run."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.stages import Stage, View

Operator: TypeAlias = Literal["sum", "mul", "min", "max"]


class Map(NamedTuple):
    """dst = stages(source), element by element. It zeroes the padding of dst."""

    source: View
    stages: Sequence[Stage]
    dst: View


class Fold(NamedTuple):
    """dst[outer, inner] = the operator over all i of stages(source[outer, i, inner]).

    All views are row-major, and dst has the type of the arithmetic. `min` and `max` keep a NaN.
    """

    source: View
    stages: Sequence[Stage]
    dst: View
    operator: Operator


class Composition(NamedTuple):
    problem: Problem[Op]
    """With the layouts that the parts compute on."""
    parts: Sequence[Map | Fold]


class Composite(Op):
    def compose(self, problem: Problem[Any]) -> Composition:
        raise NotImplementedError
