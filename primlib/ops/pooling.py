"""Pooling: the maximum or the average of each window, over one to three spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, Literal, NamedTuple, get_args

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, INTEGER_TYPES, DataType
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM, dense
from primlib.core.op import (
    AttrSupport,
    Descs,
    Op,
    PropKind,
    Role,
    Tensor,
    gradient_of,
    reads,
    writes,
)
from primlib.core.post import PostOp
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Temporary
from primlib.core.shapes import Names, Shapes
from primlib.core.stages import Stage, View, result_stages, view
from primlib.core.tags import Format
from primlib.ops.window import (
    PerAxis,
    Slide,
    Window,
    derive_result,
    per_axis,
    slides,
    spatial_axes,
    window,
)

# Kernels number the taps of a window in f32.
_MOST_NUMBERED_TAPS = 2**24


class _Pooling(Op):
    _: KW_ONLY
    algorithm: Literal["max", "avg_include_padding", "avg_exclude_padding"]
    kernel: PerAxis
    strides: PerAxis | None = None
    padding: PerAxis = 0
    padding_r: PerAxis | None = None
    dilation: PerAxis = 1
    ceil_mode: bool = False

    def slides(self, count: int) -> Sequence[Slide]:
        kernel = per_axis("kernel", self.kernel, count, least=1)
        strides = kernel if self.strides is None else self.strides
        return slides(kernel, strides, self.dilation, self.padding, self.padding_r)

    def counted_padding(self, slide: Slide) -> tuple[int, int]:
        """The places before and after the source that an average counts."""
        is_counted = self.algorithm == "avg_include_padding"
        return max(slide.before, 0) * is_counted, max(slide.after, 0) * is_counted

    def divisor(self, slide: Slide, result: int) -> int:
        """One axis's factor of the count by which an average divides."""
        return max(len(slide.taps_inside(result, *self.counted_padding(slide))), 1)

    def _result_axes(self, shapes: Shapes, source: Arg) -> Names:
        axes = spatial_axes(shapes, source)
        shapes.expect(source, ["N", "C", *axes])
        for axis, slide in zip(axes, self.slides(len(axes)), strict=True):
            derive_result(shapes, slide, axis, f"result {axis}", self.ceil_mode)
            sized = slide._replace(source=shapes.size(axis), result=shapes.size(f"result {axis}"))
            if self.algorithm == "avg_exclude_padding" and sized.source != RUNTIME_DIM:
                _require_taps(axis, sized)
        return ["N", "C", *(f"result {axis}" for axis in axes)]

    def _add_workspace(self, shapes: Shapes, axes: Names, like: Arg) -> None:
        taps = math.prod(slide.kernel for slide in self.slides(len(axes) - 2))
        if taps > _MOST_NUMBERED_TAPS:
            raise UnimplementedError(f"the window has {taps} taps; training takes up to 2**24")
        dtype: DataType = "u8" if taps <= 256 else "s32"
        shapes.output(Arg.WORKSPACE, axes, like, dtype)
        shapes.require_types([dtype], [Arg.WORKSPACE])


class PoolingForward(_Pooling):
    """dst = the maximum or the average of each window of src (N, C, ...).

    `strides` default to `kernel`, and `padding_r` to `padding`. `ceil_mode` adds a partial last
    window, as in PyTorch. In training, `max` notes in the workspace which tap each maximum was.
    """

    src: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    extra_roles: ClassVar[dict[Arg, Role]] = {Arg.WORKSPACE: Role(is_output=True)}

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        axes = self._result_axes(shapes, Arg.SRC)
        shapes.output(Arg.DST, axes, like=Arg.SRC)
        shapes.require_types(FLOAT_TYPES + INTEGER_TYPES)
        if self.algorithm == "max" and self.prop_kind == "forward_training":
            self._add_workspace(shapes, axes, like=Arg.DST)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp))

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        parameters = self.parameters_of(_Pooling)
        tensors = descs[Arg.DST], gradient_of(descs[Arg.SRC]), descs.get(Arg.WORKSPACE)
        return (PoolingBackward(*tensors, **parameters),)


class PoolingBackward(_Pooling):
    """diff_src = diff_dst, shared among the taps of each window or sent to its maximum.

    `max` reads forward's workspace, whose descriptor comes from the hint if it is left out.
    """

    diff_dst: Tensor = reads()
    diff_src: Tensor = writes()
    workspace: Tensor = reads()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        axes = self._result_axes(shapes, Arg.DIFF_SRC)
        shapes.expect(Arg.DIFF_DST, axes)
        shapes.require_types(FLOAT_TYPES)
        if self.algorithm == "max":
            self._add_workspace(shapes, axes, like=Arg.DIFF_DST)


def _require_taps(axis: str, slide: Slide) -> None:
    if (result := slide.empty_window()) is not None:
        raise InvalidArgumentsError(
            f"window {result} along the {axis} holds only padding; "
            "avg_exclude_padding expects a value in each"
        )


PoolingProblem = Problem[PoolingForward | PoolingBackward]


def parts(problem: PoolingProblem) -> tuple[Arg, Arg]:
    """The tensor that the windows lie on, and the one that has a value for each."""
    return (Arg.SRC, Arg.DST) if Arg.SRC in problem else (Arg.DIFF_SRC, Arg.DIFF_DST)


def window_of(problem: PoolingProblem) -> Window:
    source, result = (problem[arg].dims for arg in parts(problem))
    return window(problem.op.slides(len(source) - 2), source, result)


class Lowered(NamedTuple):
    """What a kernel needs. Its tensors are dense, as (planes, depth, height, width, inner)."""

    problem: PoolingProblem
    planes: int
    inner: int
    window: Window
    read: View
    written: View
    stages: list[Stage]
    """What is left to do between `written` and dst."""

    @property
    def is_forward(self) -> bool:
        return Arg.SRC in self.problem

    @property
    def number_type(self) -> DataType:
        return self.problem[Arg.WORKSPACE].dtype if Arg.WORKSPACE in self.problem else "u8"

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """The one that is read stands in for an absent workspace."""
        workspace = Arg.WORKSPACE if Arg.WORKSPACE in self.problem else self.read.buffer
        return self.written.buffer, self.read.buffer, workspace


def joined(window: Window) -> Window:
    """The same taps, where neighbours that each have one window of the whole axis are one axis."""
    axes = list(window)
    for outer, inner in ((0, 1), (1, 2)):
        if axes[outer].is_whole and axes[inner].is_whole:
            size = axes[outer].source * axes[inner].source
            axes[outer], axes[inner] = Slide(), Slide(kernel=size, stride=size, source=size)
    return axes[0], axes[1], axes[2]


def lowered(problem: PoolingProblem) -> Lowered:
    """Keeps a layout in which the spatial axes lie together, such as nchw, nhwc or nChw8c."""
    args = [arg for arg in (*parts(problem), Arg.WORKSPACE) if arg in problem]
    source = problem[args[0]]
    spatial = tuple(range(2, source.rank))

    def suits(format: Format | None) -> bool:
        if format is None or any(block.axis in spatial for block in format.blocks):
            return False
        return format.order[format.order.index(2) :][: len(spatial)] == spatial

    format = next(filter(suits, (problem[arg].format for arg in args)), Format((0, *spatial, 1)))
    problem = problem.using({arg: problem[arg].with_format(format) for arg in args}).settled()
    point = dense((*source.dims[:2], *[1] * len(spatial)), "f32", format)
    inner = point.axes[-1][0].stride
    read, written = (view(problem, arg) for arg in args[:2])
    if Arg.SRC not in problem:
        read, written = written, read
    if stages := result_stages(problem):
        unrounded = written.desc.with_dtype(problem.real_type)
        written = View(Temporary(unrounded.nbytes), unrounded)
    planes = math.prod(point.padded_dims) // inner
    sized = window_of(problem)
    if read.desc.size == 0:  # Kernels get a source that has a value, which no window meets.
        stand_in = dense(tuple(max(size, 1) for size in read.desc.dims), read.desc.dtype, format)
        read = View(Temporary(stand_in.nbytes), stand_in)
        depth, height, width = (s if s.source else s._replace(source=1, before=-1) for s in sized)
        sized = depth, height, width
    return Lowered(problem, planes, inner, sized, read, written, stages)
