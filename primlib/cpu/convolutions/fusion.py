"""Which stages of a convolution its tiles apply in their registers."""

from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.stages import Binary, Eltwise, Stage, Sum, View
from primlib.cpu.convolutions.filter import Image, image

_RELU, _SUM = Eltwise("relu", 0.0, 0.0), Sum(1.0, 0, "f32")
_DST_QUANTISATION = Arg.scales(Arg.DST), Arg.zero_points(Arg.DST)


class Fusion(NamedTuple):
    stages: Sequence[Stage]
    """Those that are left to the epilogue."""
    sum_type: DataType = "f32"
    """What the tile writes."""
    bias: View | None = None
    rectifies: bool = False
    accumulates: bool = False
    """Whether the tile adds what the result held, for a sum post-op."""
    scaling: tuple[tuple[Arg, View], ...] = ()
    """The scales, and dst's zero point, that an integer tile takes."""


def with_bias(stages: Sequence[Stage], sum_type: DataType = "f32") -> Fusion:
    """A bias in the type of the sums, and then a ReLU."""
    bias = _bias(stages[0], sum_type) if stages else None
    rest = list(stages[bool(bias) :])
    rectifies = rest[:1] == [_RELU]
    return Fusion(rest[rectifies:], sum_type, bias, rectifies)


def with_residual(fusion: Fusion) -> Fusion:
    """For a tile that can start on the result."""
    if fusion.rectifies or list(fusion.stages) not in ([_SUM], [_SUM, _RELU]):
        return fusion
    return fusion._replace(stages=[], rectifies=len(fusion.stages) > 1, accumulates=True)


def with_requantisation(stages: Sequence[Stage], factor_scales: list[Arg], result: Image) -> Fusion:
    """For sums of integers. The first of the stages multiply by `factor_scales`."""
    first, rest = stages[: len(factor_scales)], stages[len(factor_scales) :]
    scaling = [
        (arg, stage.operand)
        for arg, stage in zip(factor_scales, first, strict=True)
        if isinstance(stage, Binary) and _is_row(stage.operand)
    ]
    if len(scaling) < len(first):
        return Fusion(stages)
    fusion = with_bias(rest)._replace(scaling=tuple(scaling))
    ending = [
        (arg, stage.operand)
        for stage in fusion.stages
        for arg in _DST_QUANTISATION
        if isinstance(stage, Binary) and stage.operand.buffer is arg and is_one_value(stage.operand)
    ]
    writes_bytes = result.dtype in ("s8", "u8") and result.channel_stride == 1
    if not writes_bytes or len(ending) < len(fusion.stages):
        return fusion
    return fusion._replace(stages=[], sum_type=result.dtype, scaling=(*scaling, *ending))


def is_one_value(operand: View) -> bool:
    _, groups, channels, *_ = operand.desc.dims
    return _is_row(operand) and (groups * channels == 1 or not image(operand.desc).channel_stride)


def _bias(stage: Stage, dtype: DataType) -> View | None:
    """The operand of a stage that adds a row which the tile can read."""
    if isinstance(stage, Binary) and stage.algorithm == "add" and _is_row(stage.operand):
        row = image(stage.operand.desc)
        if (row.dtype, row.channel_stride) == (dtype, 1):
            return stage.operand
    return None


def _is_row(operand: View) -> bool:
    """Whether it is the same at every pixel."""
    batch, _, _, *space = operand.desc.dims
    pairs = zip(image(operand.desc).strides, (batch, *space), strict=True)
    return not any(stride for stride, size in pairs if size > 1)
