"""What layer and group normalisation have in common: each sample has statistics of its own."""

from typing import NamedTuple, get_args

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES
from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import AttrSupport, Descs
from primlib.core.post import PostOp
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Temporary
from primlib.core.shapes import Names, Shapes
from primlib.core.stages import Sum, View, result_stages, source_stages, view
from primlib.core.tags import Format
from primlib.ops.composite import Map
from primlib.ops.normalization import PARAMETERS, STATISTICS, Normalization

_DATA = (Arg.SRC, Arg.DST, Arg.DIFF_DST, Arg.DIFF_SRC)
_VECTORS = (*STATISTICS, *PARAMETERS)


def expect_data(shapes: Shapes, attr: Attr, axes: Names, is_forward: bool) -> None:
    """Checks the tensors that have the axes of src."""
    if is_forward:
        shapes.output(Arg.DST, axes, like=Arg.SRC)
    else:
        shapes.expect(Arg.DIFF_DST, axes)
        shapes.output(Arg.DIFF_SRC, axes, like=Arg.DIFF_DST)
    shapes.require_types((*FLOAT_TYPES, "s8", "u8") if is_forward else FLOAT_TYPES, _DATA)
    for arg, quant in attr.scales.items():
        if 0 < quant.mask < 2 ** len(axes):
            raise UnimplementedError(f"the mask of scales on {arg} is {quant.mask}; expected 0")


FORWARD_ATTRS = AttrSupport(get_args(PostOp), scales=(Arg.SRC, Arg.DST))


def data_formats(descs: Descs) -> list[Format]:
    """Those that the tensors like src have been given, src's first."""
    return [format for arg in _DATA if arg in descs and (format := descs[arg].format)]


class Sets(NamedTuple):
    """A dense tensor of (samples, groups, channels, positions). The last two are normalised."""

    samples: int
    groups: int
    channels: int
    """Of one group."""
    positions: int
    is_channels_last: bool = False
    """Whether the positions come before the groups in memory."""

    @property
    def length(self) -> int:
        return self.channels * self.positions


class Lowered(NamedTuple):
    """What a kernel needs. Its tensors have one layout and type; the other ones are dense reals."""

    problem: Problem[Normalization]
    sets: Sets
    centres: bool
    """Whether there is a mean."""
    source: View
    """src, or its real values."""
    result: View
    """What the kernel writes for dst or diff_src."""
    before: list[Map]
    after: list[Map]

    @property
    def is_forward(self) -> bool:
        return Arg.DST in self.problem

    @property
    def buffers(self) -> tuple[Buffer | None, ...]:
        """In the order that the CPU's kernels take them."""
        others = (arg if arg in self.problem else None for arg in (Arg.DIFF_DST, *_VECTORS))
        return self.result.buffer, self.source.buffer, *others


def lowered(
    problem: Problem[Normalization], sets: Sets, data: Format, statistics: Format, centres: bool
) -> Lowered:
    """`data` and `statistics` are the layouts that `sets` describes."""
    src, real, attr = problem[Arg.SRC], problem.real_type, problem.attr
    types = {problem[arg].dtype for arg in _DATA if arg in problem}
    has_stages = bool(attr.post_ops or attr.scales)
    is_narrow = types in ({"bf16"}, {"f16"}) and real == "f32" and not has_stages
    common = src.with_format(data, src.dtype if is_narrow else real)
    descs = {arg: common for arg in _DATA if arg in problem}
    descs |= {arg: MemoryDesc(problem[arg].dims, real) for arg in PARAMETERS if arg in problem}
    descs |= {
        arg: problem[arg].with_format(statistics, real) for arg in STATISTICS if arg in problem
    }
    if Arg.scales(Arg.SRC) in problem:
        descs[Arg.SRC] = common.with_dtype(src.dtype)
    if attr.post_ops or Arg.scales(Arg.DST) in problem:
        descs[Arg.DST] = common.with_dtype(problem[Arg.DST].dtype)
    problem = problem.using(descs).settled()

    source, before, after = view(problem, Arg.SRC), [], []
    result = view(problem, Arg.DST if Arg.DST in problem else Arg.DIFF_SRC)
    if stages := source_stages(problem):
        before = [Map(source, stages, View(Temporary(common.nbytes), common))]
        source = before[0].dst
    if stages := result_stages(problem):
        holds_reals = result.desc == common and not any(isinstance(each, Sum) for each in stages)
        reals = result if holds_reals else View(Temporary(common.nbytes), common)
        after, result = [Map(reals, stages, result)], reals
    return Lowered(problem, sets, centres, source, result, before, after)
