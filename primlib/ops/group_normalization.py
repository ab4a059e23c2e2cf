"""Group normalisation: each group of a sample's channels is standardised, over all positions."""

import math
from dataclasses import KW_ONLY
from typing import TypeAlias

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import RUNTIME_DIM
from primlib.core.op import AttrSupport, Descs, Op
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.tags import Format
from primlib.ops import sample_normalization
from primlib.ops.normalization import NormalizationBackward, NormalizationForward
from primlib.ops.sample_normalization import FORWARD_ATTRS, Lowered, Sets, data_formats, expect_data


class GroupNormalizationForward(NormalizationForward):
    """dst = scale * (src - mean) / sqrt(variance + epsilon) + shift, for src (N, C, ...).

    Mean and variance are (N, groups). With `use_global_stats` they are read; that is the default in
    inference if they are given. Otherwise they are computed, and written in training or if they are
    given. With as many groups as channels this is instance normalisation.
    """

    _: KW_ONLY
    groups: int

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _infer(self, shapes, attr)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return FORWARD_ATTRS

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        op = GroupNormalizationBackward(
            **self._backward_tensors(descs),
            epsilon=self.epsilon,
            use_global_stats=self.has_global_stats,
            groups=self.groups,
        )
        return (op,)


class GroupNormalizationBackward(NormalizationBackward):
    """The gradients of `GroupNormalizationForward`, from the statistics that it used."""

    _: KW_ONLY
    groups: int

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _infer(self, shapes, attr)


GroupNormalization: TypeAlias = GroupNormalizationForward | GroupNormalizationBackward


def _infer(op: GroupNormalization, shapes: Shapes, attr: Attr) -> None:
    shapes.require_rank(Arg.SRC, 2)
    axes, channels = shapes.all_axes(Arg.SRC), shapes[Arg.SRC].dims[1]
    if op.groups < 1 or (channels != RUNTIME_DIM and channels % op.groups):
        raise InvalidArgumentsError(f"groups is {op.groups}; expected a divisor of the channels")
    shapes.suppose(str(axes[1]), op.groups)
    op.expect_vectors(shapes, axes[1], [axes[0], op.groups])
    expect_data(shapes, attr, axes, is_forward=Arg.DST in op.roles)


def sets_of(problem: Problem[GroupNormalization]) -> Sets:
    (samples, channels, *others), groups = problem[Arg.SRC].dims, problem.op.groups
    return Sets(samples, groups, channels // groups, math.prod(others))


def lowered(problem: Problem[GroupNormalization], *, keeps_blocks: bool = False) -> Lowered:
    """The channels come first if they do in the given layout, and otherwise last.

    With `keeps_blocks`, each block of channels may come last in a plane of its own.
    """
    src, sets = problem[Arg.SRC], sets_of(problem)
    first = Format.row_major(src.rank)
    given = next(iter(data_formats(problem.descs)), first)
    is_last = src.with_format(given) != src.with_format(first) or sets.positions == 1
    data = Format((0, *range(2, src.rank), 1)) if is_last else first
    if keeps_blocks and given.order == first.order and [each.axis for each in given.blocks] == [1]:
        data, is_last = given, True
    sets = sets._replace(is_channels_last=is_last)
    return sample_normalization.lowered(problem, sets, data, Format.row_major(2), centres=True)
