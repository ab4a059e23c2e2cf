"""Batch normalisation: each channel is standardised over the batch and all spatial axes."""

from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, INTEGER_TYPES
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import (
    Descs,
    Op,
    Role,
    Tensor,
    reads,
    writes,
)
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Temporary
from primlib.core.shapes import Names, Shapes
from primlib.core.stages import Eltwise, Stage, View, result_stages
from primlib.core.tags import Format
from primlib.ops.normalization import (
    PARAMETERS,
    STATISTICS,
    Normalization,
    NormalizationBackward,
    NormalizationForward,
)

PER_CHANNEL = (*STATISTICS, *PARAMETERS)
_PER_ELEMENT = (Arg.SRC, Arg.SRC_1, Arg.DST, Arg.DIFF_DST, Arg.DIFF_SRC, Arg.DIFF_SRC_1)
_FORWARD_ORDER = (Arg.SRC, Arg.SRC_1, Arg.WORKSPACE, Arg.SCALE, Arg.SHIFT, *STATISTICS)
_BACKWARD_ORDER = (
    *(Arg.SRC, Arg.DIFF_DST, Arg.DIFF_SRC_1, Arg.WORKSPACE),
    *(Arg.SCALE, *STATISTICS, Arg.DIFF_SCALE, Arg.DIFF_SHIFT),
)


class BatchNormalizationForward(NormalizationForward):
    """dst = scale * (src - mean) / sqrt(variance + epsilon) + shift + src_1, for src (N, C, ...).

    With `use_global_stats` it reads mean and variance; that is the default in inference if they are
    given. Otherwise it computes them, and writes them in training or if they are given. The
    variance is the biased one. `fuse_relu` comes last, and in training fills a workspace.
    """

    src_1: Tensor = reads()
    _: KW_ONLY
    fuse_relu: bool = False

    extra_roles: ClassVar[dict[Arg, Role]] = {Arg.WORKSPACE: Role(is_output=True)}

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        axes = _axes(self, shapes)
        shapes.optional(Arg.SRC_1, axes)
        shapes.output(Arg.DST, axes, like=Arg.SRC)
        shapes.require_types(FLOAT_TYPES + INTEGER_TYPES)
        if self.prop_kind == "forward_training" and self.fuse_relu:
            shapes.output(Arg.WORKSPACE, axes, like=Arg.SRC, dtype="u8")

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        op = BatchNormalizationBackward(
            **self._backward_tensors(descs),
            epsilon=self.epsilon,
            fuse_relu=self.fuse_relu,
            use_global_stats=self.has_global_stats,
        )
        return (op,)


class BatchNormalizationBackward(NormalizationBackward):
    """The gradients of `BatchNormalizationForward`, from the mean and variance that it used.

    With `use_global_stats` those are constants. `fuse_relu` reads forward's workspace.
    """

    diff_src_1: Tensor = writes()
    workspace: Tensor = reads()
    _: KW_ONLY
    fuse_relu: bool = False

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        axes = _axes(self, shapes)
        shapes.expect(Arg.DIFF_DST, axes)
        shapes.output(Arg.DIFF_SRC, axes, like=Arg.DIFF_DST)
        shapes.optional(Arg.DIFF_SRC_1, axes)
        shapes.require_types(FLOAT_TYPES)
        if self.fuse_relu:
            shapes.output(Arg.WORKSPACE, axes, like=Arg.SRC, dtype="u8")
            shapes.require_types(["u8"], [Arg.WORKSPACE])
        elif Arg.WORKSPACE in shapes:
            raise InvalidArgumentsError(
                "fuse_relu is False; expected True, as there is a workspace"
            )


def _axes(op: Normalization, shapes: Shapes) -> Names:
    """Checks src and the tensors that have a value for each channel."""
    shapes.require_rank(Arg.SRC, 2)
    axes = shapes.all_axes(Arg.SRC)
    op.expect_vectors(shapes, axes[1], [axes[1]])
    return axes


NormalizationProblem = Problem[BatchNormalizationForward | BatchNormalizationBackward]


class Channels(NamedTuple):
    """A dense layout as (outer, groups, rows, width). Channel c is group c // width, c % width."""

    channels: int
    outer: int
    groups: int
    rows: int
    width: int


class Lowered(NamedTuple):
    """What a kernel needs. Its tensors have one layout and type; the per-channel ones are dense."""

    problem: NormalizationProblem
    channels: Channels
    result: View
    """What the kernel writes for dst or diff_src."""
    rectifies: bool
    stages: list[Stage]
    """What is left to do between `result` and dst."""

    @property
    def is_forward(self) -> bool:
        return Arg.DST in self.problem

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """In the order that kernels take them. src stands in for those that are absent."""
        args = _FORWARD_ORDER if self.is_forward else _BACKWARD_ORDER
        return self.result.buffer, *(arg if arg in self.problem else Arg.SRC for arg in args)

    @property
    def sums(self) -> bool:
        """Whether it needs a pass that sums over each channel."""
        gradients = Arg.DIFF_SCALE in self.problem or Arg.DIFF_SHIFT in self.problem
        return gradients or not self.problem.op.has_global_stats


def lowered(problem: NormalizationProblem) -> Lowered:
    data = [arg for arg in _PER_ELEMENT if arg in problem]
    src, real = problem[Arg.SRC], problem.real_type
    formats = (problem[arg].format for arg in data)
    format = next(filter(_suits, formats), Format((0, *range(2, src.rank), 1)))
    stages, rectifies = result_stages(problem), problem.op.fuse_relu
    if stages == [Eltwise("relu", 0, 0)]:
        stages, rectifies = [], True
    is_alike = all(problem[arg].dtype == src.dtype for arg in data) and not stages
    dtype = src.dtype if is_alike and src.dtype in ("bf16", "f16") and real == "f32" else real
    common = src.with_format(format, dtype)
    descs = dict.fromkeys(data, common)
    descs |= {arg: MemoryDesc(src.dims[1:2], real) for arg in PER_CHANNEL if arg in problem}
    if Arg.WORKSPACE in problem:
        descs[Arg.WORKSPACE] = src.with_format(format, "u8")
    result = View(Arg.DST if Arg.DST in problem else Arg.DIFF_SRC, common)
    if stages:
        result = View(Temporary(common.nbytes), common)
        descs[Arg.DST] = src.with_format(format, problem[Arg.DST].dtype)
    problem = problem.using(descs).settled()
    return Lowered(problem, _channels(common), result, rectifies, stages and result_stages(problem))


def _suits(format: Format | None) -> bool:
    return format is not None and [block.axis for block in format.blocks] in ([], [1])


def _channels(desc: MemoryDesc) -> Channels:
    count, ((groups, stride), *block) = desc.dims[1], desc.axes[1]
    width, others = block[0].size if block else 1, desc.size // count
    rows = stride // width if groups > 1 and others else others
    if rows <= 1:
        return Channels(count, 1, 1, others, groups * width)
    return Channels(count, others // rows, groups, rows, width)
