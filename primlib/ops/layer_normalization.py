"""Layer and RMS normalisation: each row along the last axis is standardised."""

import math
from dataclasses import KW_ONLY
from typing import TypeAlias

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError
from primlib.core.op import AttrSupport, Descs, Op
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.tags import Format
from primlib.ops import sample_normalization
from primlib.ops.normalization import STATISTICS, NormalizationBackward, NormalizationForward
from primlib.ops.sample_normalization import FORWARD_ATTRS, Lowered, Sets, data_formats, expect_data


class LayerNormalizationForward(NormalizationForward):
    """dst = scale * (src - mean) / sqrt(variance + epsilon) + shift, along the last axis.

    Mean and variance have the other axes. With `use_global_stats` they are read; that is the
    default in inference if they are given. Otherwise they are computed, and written in training or
    if they are given. Under `rms` there is no mean, and the variance is the mean square.
    """

    _: KW_ONLY
    rms: bool = False

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _infer(self, shapes, attr)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return FORWARD_ATTRS

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        op = LayerNormalizationBackward(
            **self._backward_tensors(descs),
            epsilon=self.epsilon,
            use_global_stats=self.has_global_stats,
            rms=self.rms,
        )
        return (op,)


class LayerNormalizationBackward(NormalizationBackward):
    """The gradients of `LayerNormalizationForward`, from the statistics that it used."""

    _: KW_ONLY
    rms: bool = False

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _infer(self, shapes, attr)


LayerNormalization: TypeAlias = LayerNormalizationForward | LayerNormalizationBackward


def _infer(op: LayerNormalization, shapes: Shapes, attr: Attr) -> None:
    shapes.require_rank(Arg.SRC, 1)
    *rows, channel = axes = shapes.all_axes(Arg.SRC)
    if op.rms and Arg.MEAN in shapes:
        raise InvalidArgumentsError("mean is given; expected none with rms=True")
    op.expect_vectors(shapes, channel, rows or [1], [Arg.VARIANCE] if op.rms else STATISTICS)
    expect_data(shapes, attr, axes, is_forward=Arg.DST in op.roles)


def sets_of(problem: Problem[LayerNormalization]) -> Sets:
    *rows, channels = problem[Arg.SRC].dims
    return Sets(math.prod(rows), 1, channels, 1)


def lowered(problem: Problem[LayerNormalization]) -> Lowered:
    """Rows keep the order that they have in memory, and their statistics follow it."""
    last = problem[Arg.SRC].rank - 1
    given = next(iter(data_formats(problem.descs)), Format.row_major(last + 1))
    rows = tuple(axis for axis in given.order if axis != last)
    formats = Format((*rows, last)), Format(rows or (0,))
    return sample_normalization.lowered(problem, sets_of(problem), *formats, not problem.op.rms)
