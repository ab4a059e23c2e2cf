"""The lowering that back ends share: six ops as the three passes of one grouped 3-D convolution.

Tensors keep their forward names in every pass: backward-data reads dst and writes src. A
deconvolution's forward op is a backward-data pass with stages, and so on.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core import layout
from primlib.core.args import Arg
from primlib.core.layout import Axis, Factor
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.problem import Problem
from primlib.core.stages import Binary, Stage, View, operands, result_stages, with_operands
from primlib.core.tags import Block, Format
from primlib.ops.convolution_family import ConvolutionFamily, Direction
from primlib.ops.product import keeps_integers, multiplies_integers, strides_of
from primlib.ops.window import Window, window

_STILL: Axis = (Factor(1, 0),)
_SRC_SCALES, _WEIGHT_SCALES = Arg.scales(Arg.SRC), Arg.scales(Arg.WEIGHTS)
_SRC_ZEROS, _WEIGHT_ZEROS = Arg.zero_points(Arg.SRC), Arg.zero_points(Arg.WEIGHTS)


class Geometry(NamedTuple):
    """A pass without its layouts. `inputs` and `outputs` are src's and dst's channels a group."""

    direction: Direction
    batch: int
    groups: int
    inputs: int
    outputs: int
    window: Window

    @property
    def taps(self) -> int:
        return math.prod([slide.kernel for slide in self.window])

    @property
    def operations(self) -> int:
        places = self.batch * math.prod([slide.result for slide in self.window])
        return 2 * places * self.groups * self.inputs * self.outputs * self.taps


class Integers(NamedTuple):
    """What a pass on 8-bit factors has beyond its stages. Zero points are (1, G, C, 1, 1, 1)."""

    data_zeros: View | None
    """By the channels that the pass reads. Padding stands for the real value 0."""
    weight_zeros: View | None
    """By the channels that it writes."""
    scales: list[Arg]
    """Those of the factors, by which the first stages multiply."""
    are_kept: bool
    """Whether the sums reach the result without passing through f32."""


class Convolution(NamedTuple):
    """A pass on views. One that is only read may be empty, and then the sums are 0."""

    geometry: Geometry
    src: View
    """(N, G, I, D, H, W)."""
    weights: View
    """(G, O, I, D, H, W)."""
    dst: View
    """(N, G, O, D, H, W)."""
    stages: Sequence[Stage] = ()
    """Scales, bias and post-ops, with operands in the dims of `result`. None on weights."""
    diff_bias: View | None = None
    """(G, C): the sums of `diff_bias_terms` over its other axes."""
    diff_bias_terms: View | None = None
    """`dst`; in a deconvolution, `src`."""
    integers: Integers | None = None

    @property
    def given(self) -> View:
        """The data that a forward or backward-data pass reads."""
        return self.src if self.geometry.direction == "forward" else self.dst

    @property
    def result(self) -> View:
        written = {"forward": self.dst, "backward_data": self.src, "backward_weights": self.weights}
        return written[self.geometry.direction]

    @property
    def views(self) -> list[View]:
        bias = [self.diff_bias] if self.diff_bias else []
        return [self.src, self.weights, self.dst, *bias, *operands(self.stages)]


def geometry(problem: Problem[ConvolutionFamily]) -> Geometry:
    op = problem.op
    src, weights, dst = [problem[arg].dims for arg in op.parts]
    groups, outputs, inputs, *kernel = weights if len(weights) > len(src) else (1, *weights)
    if op.is_transposed:
        outputs, inputs = inputs, outputs
    slides = window(op.slides(tuple(kernel)), src, dst)
    return Geometry(op.direction, src[0], groups, inputs, outputs, slides)


def has_integers(problem: Problem[ConvolutionFamily]) -> bool:
    return Arg.DST in problem.descs and multiplies_integers(problem.descs, problem.attr)


def channels_last(desc: MemoryDesc) -> MemoryDesc:
    """A descriptor (N, C, ...) in the layout nwc, nhwc or ndhwc."""
    return desc.with_format(Format.channels_last(desc.rank))


def weights_in(problem: Problem[ConvolutionFamily], format: Format) -> MemoryDesc:
    """The op's weights in `format`, which numbers the axes as `Convolution.weights` does."""
    return problem[problem.op.parts[1]].with_format(_on_axes(format, _weight_axes(problem)))


@functools.lru_cache(maxsize=256)
def _on_axes(format: Format, axes: Dims) -> Format:
    order = tuple([axes.index(axis) for axis in format.order if axis in axes])
    blocks = [Block(axes.index(axis), size) for axis, size in format.blocks if axis in axes]
    return Format(order, tuple(blocks))


def lowered(
    problem: Problem[ConvolutionFamily], sizes: Geometry
) -> tuple[Problem[ConvolutionFamily], Convolution]:
    """The problem with every layout settled, and its pass.

    A back end first puts the layouts that it needs into the problem. Data that is still "any", or
    whose blocks straddle groups, goes channels last. Weights that are still "any" become row-major.
    The bias and the other operands become strided, in the result's axis order if they were not.
    """
    op = problem.op
    src, weights, dst = op.parts
    descs = dict(problem.descs)
    for arg in (src, dst):
        if descs[arg].is_any or not _splits(descs[arg], sizes.groups):
            descs[arg] = channels_last(descs[arg])
    for arg, desc in descs.items():
        if desc.strides is None and (desc.is_any or arg not in op.parts):
            follows = arg is not weights and Arg.DST in descs and desc.rank == descs[src].rank
            model = descs[Arg.DST].format if follows else None
            descs[arg] = desc.with_format(Format(model.order if model else tuple(range(desc.rank))))
    problem = Problem(op, problem.attr, descs)

    data = [_grouped(View(arg, descs[arg]), sizes.groups) for arg in (src, dst)]
    stages = _stages(problem, data[dst is Arg.DST].desc.dims) if Arg.DST in descs else ()
    conv = Convolution(sizes, data[0], _weights_view(problem, weights), data[1], stages)
    if Arg.DIFF_BIAS in descs:
        terms = conv.src if op.is_transposed else conv.dst
        diff_bias = descs[Arg.DIFF_BIAS].reshape(terms.desc.dims[1:3])
        conv = conv._replace(diff_bias=View(Arg.DIFF_BIAS, diff_bias), diff_bias_terms=terms)
    if has_integers(problem):
        conv = conv._replace(integers=_integers(problem, conv))
    return problem, conv


def _weight_axes(problem: Problem[ConvolutionFamily]) -> Dims:
    """For each axis of the op's weights, its place in `Convolution.weights`."""
    src, weights, _ = problem.op.parts
    rank = problem[src].rank
    channels = (2, 1) if problem.op.is_transposed else (1, 2)
    return (0,) * (problem[weights].rank - rank) + channels + (3, 4, 5)[5 - rank :]


def _weights_view(problem: Problem[ConvolutionFamily], arg: Arg) -> View:
    desc = problem[arg]
    dims, axes = [1] * 6, [_STILL] * 6
    for place, size, axis in zip(_weight_axes(problem), desc.dims, desc.axes, strict=True):
        dims[place], axes[place] = size, axis
    return View(arg, desc.with_axes(tuple(dims), tuple(axes)))


def _splits(desc: MemoryDesc, groups: int) -> bool:
    """Whether the channels of data can be seen as groups."""
    if groups <= 1 or desc.strides is not None:
        return True
    each = desc.dims[1] // groups
    return each == 1 or each % layout.padded_size(desc.axes[1][1:]) == 0


def _grouped(view: View, groups: int) -> View:
    """(N, C, ...) as (N, G, C / G, D, H, W)."""
    desc = view.desc
    batch, channels, *space = desc.axes
    each = desc.dims[1] // max(groups, 1)
    if groups == 1:
        split = _STILL, channels
    elif each == 1:
        split = channels, _STILL
    else:
        # Blocks that lie end to end, as 16 channels do in nChw16c, are none.
        (_, stride), *blocks = [Factor(desc.dims[1], desc.strides[1])] if desc.strides else channels
        count = each // layout.padded_size(tuple(blocks))
        split = (Factor(groups, count * stride),), (Factor(count, stride), *blocks)
    missing = 3 - len(space)
    dims = (desc.dims[0], groups, each, *[1] * missing, *desc.dims[2:])
    return View(view.buffer, desc.with_axes(dims, (batch, *split, *[_STILL] * missing, *space)))


def _integers(problem: Problem[ConvolutionFamily], conv: Convolution) -> Integers:
    data_zeros = weight_zeros = None
    if _SRC_ZEROS in problem and problem[_SRC_ZEROS].size:
        desc, channels = problem[_SRC_ZEROS], conv.given.desc.dims[1:3]
        each = desc.reshape((1, *(channels if desc.size > 1 else (1, 1)), 1, 1, 1))
        data_zeros = View(_SRC_ZEROS, each.broadcast_to((1, *channels, 1, 1, 1)))
    if _WEIGHT_ZEROS in problem:
        dims = (1, *conv.result.desc.dims[1:3], 1, 1, 1)
        weight_zeros = _by_output(problem, _WEIGHT_ZEROS, dims)
    scales = [arg for arg in (_SRC_SCALES, _WEIGHT_SCALES) if arg in problem]
    return Integers(data_zeros, weight_zeros, scales, keeps_integers(problem))


def _by_output(problem: Problem[ConvolutionFamily], arg: Arg, dims: Dims) -> View:
    """The weights' scales or zero points, on the axes of the result."""
    *groups, outputs = problem[arg].dims[: 1 - problem[Arg.SRC].rank]
    desc = problem[arg].reshape((1, math.prod(groups), outputs, 1, 1, 1))
    return View(arg, desc.broadcast_to(dims))


def _stages(problem: Problem[ConvolutionFamily], dims: Dims) -> list[Stage]:
    def spread(arg: Arg, *steps: int) -> View:
        """A strided operand whose first axis runs along some of the first three, by `steps`."""
        desc = problem[arg]
        stride = strides_of(desc)[0] if desc.size > 1 else 0
        axes = [
            (Factor(size, step * stride),)
            for size, step in zip(dims, (*steps, 0, 0, 0), strict=True)
        ]
        return View(arg, desc.with_axes(dims, tuple(axes)))

    stages: list[Stage] = []
    if _SRC_SCALES in problem:
        stages.append(Binary("mul", spread(_SRC_SCALES, 1, 0, 0)))
    if _WEIGHT_SCALES in problem:
        stages.append(Binary("mul", _by_output(problem, _WEIGHT_SCALES, dims)))
    if Arg.BIAS in problem:
        stages.append(Binary("add", spread(Arg.BIAS, 0, dims[2] * (dims[1] > 1), int(dims[2] > 1))))
    return stages + with_operands(result_stages(problem), _grouped, dims[1])
