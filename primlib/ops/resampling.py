"""Resampling: nearest and linear interpolation in one to three spatial axes."""

import math
from dataclasses import KW_ONLY
from fractions import Fraction
from typing import Any, Literal, NamedTuple, get_args

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, INTEGER_TYPES
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM
from primlib.core.op import AttrSupport, Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.post import PostOp
from primlib.core.problem import Problem
from primlib.core.shapes import Names, Shapes
from primlib.core.stages import View, result_stages, temporary_like, view
from primlib.ops.composite import Map
from primlib.ops.lines import Lines, in_lines, three
from primlib.ops.window import spatial_axes

# Keeps a position's numerator within 64 bits.
_LARGEST = 2**30
MOST_RATIO, _MOST_DENOMINATOR = 1024, 2**16


def as_fraction(ratio: float) -> tuple[int, int]:
    return Fraction(ratio).limit_denominator(_MOST_DENOMINATOR).as_integer_ratio()


class _Resampling(Op):
    _: KW_ONLY
    algorithm: Literal["nearest", "nearest_floor", "linear"] = "nearest"
    align_corners: bool = False
    ratios: tuple[float, ...] | None = None

    def proportion(self, axis: int, source: int, result: int) -> tuple[int, int]:
        """What stands for I and O in the places along a spatial axis, counted from the end."""
        if self.ratios is None or -axis > len(self.ratios):
            return source, result
        return as_fraction(self.ratios[axis])

    def axis_names(self, shapes: Shapes, given: Arg) -> tuple[Names, Names]:
        """Those of src and of dst."""
        if self.align_corners and self.algorithm == "nearest_floor":
            raise InvalidArgumentsError("align_corners is True; nearest_floor has no such form")
        axes = spatial_axes(shapes, given)
        if self.ratios is not None:
            are_moderate = all(1 / MOST_RATIO <= ratio <= MOST_RATIO for ratio in self.ratios)
            if self.align_corners or len(self.ratios) != len(axes) or not are_moderate:
                raise InvalidArgumentsError(
                    f"ratios are {self.ratios}; expected {len(axes)} from 1 / {MOST_RATIO} to "
                    f"{MOST_RATIO}, and no align_corners"
                )
        return (
            ["N", "C", *(f"src {axis}" for axis in axes)],
            ["N", "C", *(f"dst {axis}" for axis in axes)],
        )

    def check_sizes(self, shapes: Shapes, src: Arg, dst: Arg) -> None:
        for source, result in zip(shapes[src].dims[2:], shapes[dst].dims[2:], strict=True):
            if max(source, result) > _LARGEST:
                raise UnimplementedError(
                    f"a size is {max(source, result)}; expected {_LARGEST} at most"
                )
            if source == 0 and result > 0:
                raise InvalidArgumentsError(
                    f"{src.name.lower()} has an empty axis; expected values to interpolate"
                )


class ResamplingForward(_Resampling):
    """dst[o] is src at (o + 0.5) * I / O - 0.5 on each axis of I values in src and O in dst.

    With `align_corners` the place is o * (I - 1) / (O - 1). `nearest` rounds halves up, and
    `nearest_floor` takes floor(o * I / O). A dst left out has floor(I * factor) values.
    `ratios` has a number for each axis, to stand for I / O.
    """

    src: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    factors: float | tuple[float, ...] | None = None
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        source, result = self.axis_names(shapes, Arg.SRC)
        shapes.expect(Arg.SRC, source)
        if self.factors is None:
            if Arg.DST not in shapes:
                raise InvalidArgumentsError("dst is missing; expected a descriptor, or factors")
            shapes.expect(Arg.DST, result)
        else:
            count = len(source) - 2
            factors = self.factors if isinstance(self.factors, tuple) else (self.factors,) * count
            if len(factors) != count or not all(0 < factor <= _LARGEST for factor in factors):
                raise InvalidArgumentsError(
                    f"factors are {self.factors}; expected one positive number, or {count}"
                )
            for given, derived, factor in zip(source[2:], result[2:], factors, strict=True):
                derive = shapes.suppose if shapes.size(given) == RUNTIME_DIM else shapes.fix
                derive(str(derived), math.floor(shapes.typical_size(given) * factor))
            shapes.output(Arg.DST, result, like=Arg.SRC)
        shapes.require_types(FLOAT_TYPES + INTEGER_TYPES)
        self.check_sizes(shapes, Arg.SRC, Arg.DST)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp))

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        tensors = descs[Arg.DST], gradient_of(descs[Arg.SRC])
        parameters = self.parameters_of(_Resampling)
        return (ResamplingBackward(*tensors, **parameters),)


class ResamplingBackward(_Resampling):
    """The gradient of src. diff_src must be given: it shows the sizes."""

    diff_dst: Tensor = reads()
    diff_src: Tensor = writes()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        source, result = self.axis_names(shapes, Arg.DIFF_DST)
        shapes.expect(Arg.DIFF_DST, result)
        shapes.expect(Arg.DIFF_SRC, source)
        shapes.require_types(FLOAT_TYPES)
        self.check_sizes(shapes, Arg.DIFF_SRC, Arg.DIFF_DST)


class Ruler(NamedTuple):
    """One axis: dst's place o lies at (o * step + start) / unit in src, or at its nearer end.

    The nearest algorithms take the floor of that. Whole numbers make it the same on every engine.
    """

    source: int
    result: int
    step: int
    start: int
    unit: int

    def taps(self, place: int, is_linear: bool) -> list[tuple[int, float]]:
        """The places of src that one of dst reads, with their weights."""
        position = min(max(place * self.step + self.start, 0), (self.source - 1) * self.unit)
        first, rest = divmod(position, self.unit)
        share = rest / self.unit * is_linear
        return [(first, 1 - share), (first + 1, share)] if share else [(first, 1.0)]


class Interpolation(NamedTuple):
    """Both views are dense, as (outer, depth, height, width, inner)."""

    given: View
    result: View
    lines: Lines
    rulers: tuple[Ruler, ...]
    post_ops: list[Map]


def interpolation(problem: Problem[Any]) -> tuple[Problem[Any], Interpolation]:
    op, (given, result) = problem.op, problem.op.roles
    problem, lines = in_lines(problem, (given, result), range(2, problem[given].rank))
    problem = problem.settled()
    src, dst = (given, result) if given is Arg.SRC else (result, given)
    sizes = zip(three(problem[src].dims[2:]), three(problem[dst].dims[2:]), strict=True)
    rulers = tuple(_ruler(op, axis, *pair) for axis, pair in enumerate(sizes, -3))
    written, post_ops = view(problem, result), []
    if stages := result_stages(problem):
        values = temporary_like(written, problem.real_type)
        written, post_ops = values, [Map(values, stages, written)]
    return problem, Interpolation(view(problem, given), written, lines, rulers, post_ops)


def _ruler(op: _Resampling, axis: int, source: int, result: int) -> Ruler:
    above, below = op.proportion(axis, source, result)
    if op.algorithm == "nearest_floor":
        step, start, unit = above, 0, below
    elif op.align_corners:
        step, start, unit = 2 * (source - 1), 0, 2 * (result - 1)
    else:
        step, start, unit = 2 * above, above - below, 2 * below
    rounding = unit // 2 if op.algorithm == "nearest" else 0
    return Ruler(source, result, max(step, 1), start + rounding, max(unit, 1))
