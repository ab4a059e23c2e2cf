"""The squared error of each sample, and the gradient of its mean over the batch."""

import math
from dataclasses import KW_ONLY

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Names, Shapes, normal_axis
from primlib.core.stages import View
from primlib.core.tags import Format


class MseForward(Op):
    """dst[b] = half the sum of (src - target) ** 2 over sample b, an index along `batch_axis`.

    A vector is one sample.
    """

    src: Tensor = reads()
    target: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    batch_axis: int = 0
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        axes = _compared_axes(shapes, self.batch_axis)
        batch = axes[self.batch_axis] if len(axes) > 1 else 1
        shapes.implied(Arg.DST, [batch], shapes[Arg.SRC].dtype, Format.row_major(1))
        shapes.require_types(FLOAT_TYPES)

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        src = descs[Arg.SRC]
        return (MseBackward(src, descs[Arg.TARGET], gradient_of(src), batch_axis=self.batch_axis),)


class MseBackward(Op):
    """diff_src = (src - target) / the number of samples: the gradient of the mean of dst."""

    src: Tensor = reads()
    target: Tensor = reads()
    diff_src: Tensor = writes(in_place_of=Arg.SRC)
    _: KW_ONLY
    batch_axis: int = 0

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        shapes.output(Arg.DIFF_SRC, _compared_axes(shapes, self.batch_axis), like=Arg.SRC)
        shapes.require_types(FLOAT_TYPES)


def _compared_axes(shapes: Shapes, batch_axis: int) -> Names:
    normal_axis("batch_axis", batch_axis, shapes.require_rank(Arg.SRC, 1))
    axes = shapes.all_axes(Arg.SRC)
    shapes.expect(Arg.TARGET, axes)
    return axes


def sample_count(problem: Problem[MseForward | MseBackward]) -> int:
    src = problem[Arg.SRC]
    return src.dims[problem.op.batch_axis] if src.rank > 1 else 1


def by_samples(problem: Problem[MseForward]) -> tuple[Problem[MseForward], View, View]:
    """The problem with src and target in one dense layout, and both as (outer, batch, inner)."""
    problem = problem.settled()
    given, samples = problem[Arg.SRC], sample_count(problem)
    axis = problem.op.batch_axis % given.rank
    dense = given.with_format(given.format)
    if dense.padded_dims != dense.dims or len(dense.axes[axis]) > 1:
        dense = MemoryDesc(given.dims, given.dtype)
    others = math.prod(given.dims) // samples
    inner = dense.axes[axis][0].stride if samples > 1 and others else others
    dims = (others // inner if inner else 1, samples, inner)
    descs = {arg: dense.with_dtype(problem[arg].dtype) for arg in (Arg.SRC, Arg.TARGET)}
    src, target = (View(arg, MemoryDesc(dims, desc.dtype)) for arg, desc in descs.items())
    dst = MemoryDesc((samples,), problem[Arg.DST].dtype)
    return problem.using({**descs, Arg.DST: dst}), src, target
