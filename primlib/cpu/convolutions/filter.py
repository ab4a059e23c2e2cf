"""The layouts in which a direct convolution computes: its weights, and its data as images."""

from typing import NamedTuple

from primlib.core.dtypes import DataType, size_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.problem import Problem
from primlib.core.tags import Block, Format
from primlib.cpu.machine import Machine
from primlib.cpu.products.integers import step_depth
from primlib.cpu.products.tiles import LONGEST_CHAIN, panel_columns
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import Geometry
from primlib.ops.window import Slide

_GROUPS, _OUTPUTS, _INPUTS, *_TAPS = range(6)
# Below this, the loop over one tap's inputs is too short to pay for itself.
_FEW_INPUTS = 16
_QUAD = 4
# A sliding gradient pays for the ends of a line only with so many results for each tap (Zen 5).
_RESULTS_A_TAP = 4
# Against the other tile on one vector of outputs, three taps do so on a map with sides this long.
_SHORTEST_SIDE = 7
# A gradient of few inputs gains by pairs from so many inputs on, with so many in the whole window;
# more if their copy is turned from planes.
_PAIRED_INPUTS, _PAIRED_WINDOW, _PAIRED_PLANAR_WINDOW = 3, 27, 64
# A sum in f32 may be rounded so many times within the error bound.
ROUNDINGS = 160
# Pixels a multiple of this apart use at most a quarter of the sets of a cache.
CROWDED_BYTES = 256
# As in tiles/slider*.
_SLIDING_WIDTHS, _MOST_TERMS = (3, 5, 7), 256
# Larger windows might have to be cut to fit a copy.
_TALLEST_SLIDING, _WIDEST_GRADIENT_DILATION = 11, 4


class Filter(NamedTuple):
    """As in filter.h. Going backward to the data, the outputs are the channels of src."""

    dtype: DataType
    span: int
    groups: int
    inputs: int
    outputs: int
    panel: int
    kernel: Dims
    has_few_inputs: bool = False
    width: int = 0
    step: int = 0
    channels: int = 0
    slides: bool = False
    """Whether it is meant for the tiles of slider.py."""
    vectors: int = 1
    """Among how many a panel of integers deals out the outputs of each group in a span."""
    in_pairs: bool = False
    """Whether each product takes two bf16 values of each factor: two inputs, or for a gradient two
    pixels."""

    @property
    def keeps_sums(self) -> bool:
        """Whether its tile can write sums of integers as s32."""
        return self.dtype == "s8" and not self.slides

    @property
    def chain(self) -> int:
        """The most of its inputs that a tile sums in its registers."""
        return LONGEST_CHAIN // (1 + self.in_pairs)


class Image(NamedTuple):
    """As in tiles/convolution/image.h."""

    dtype: DataType
    offset: int
    strides: Dims
    channel_stride: int

    @property
    def is_f32_channels_last(self) -> bool:
        return self.dtype == "f32" and self.channel_stride == 1


def choose_filter(machine: Machine, sizes: Geometry, dtype: DataType = "f32") -> Filter:
    _, _, groups, inputs, outputs, window = sizes
    if sizes.direction == "backward_data":
        inputs, outputs = outputs, inputs
    panel = panel_columns(machine)
    kernel = (1, *[slide.kernel for slide in window])
    if groups > 1 and inputs == outputs < machine.lanes and inputs.bit_count() == 1:
        slides = inputs == 1 and _can_slide(sizes, inputs)
        return Filter("f32", inputs, 1, inputs, groups * outputs, panel, kernel, slides=slides)
    lanes, is_gradient = machine.lanes, sizes.direction == "backward_weights"
    may_pad = groups == 1 or inputs % lanes == 0
    if outputs <= _QUAD and inputs >= _FEW_INPUTS and may_pad and not is_gradient:
        padded = divide_up(inputs, lanes) * lanes
        narrow = Filter("f32", 0, groups, padded, outputs, outputs, kernel, width=lanes)
        return narrow._replace(channels=inputs) if padded > inputs else narrow
    is_narrow = inputs < _FEW_INPUTS or outputs <= lanes
    is_short = is_gradient and _has_short_lines(sizes, outputs <= lanes)
    if is_narrow and 2 * outputs > lanes and _can_slide(sizes, inputs) and not is_short:
        panel = _panel(machine, outputs)
        return Filter("f32", 0, groups, inputs, outputs, panel, kernel, True, slides=True)
    has_quads = inputs > _QUAD and inputs % _QUAD == 0
    if lanes > _QUAD and outputs <= lanes and has_quads and not is_gradient:
        padded = lanes if 2 * outputs > lanes else lanes // 2
        return Filter("f32", 0, groups, inputs, outputs, padded, kernel, width=_QUAD)
    panel, is_few = _panel(machine, outputs), inputs < _FEW_INPUTS // (1 + is_gradient)
    return Filter("f32" if is_few else dtype, 0, groups, inputs, outputs, panel, kernel, is_few)


def _has_short_lines(sizes: Geometry, is_one_vector: bool) -> bool:
    _, height, width = sizes.window
    if is_one_vector and width.kernel == 3 and min(height.result, width.result) >= _SHORTEST_SIDE:
        return False
    return width.result < _RESULTS_A_TAP * width.kernel


def multiplies_pairs(machine: Machine, problem: Problem[ConvolutionFamily]) -> bool:
    factors = [arg for arg in problem.op.parts if arg in problem.inputs]
    return machine.multiplies_pairs and all(problem[arg].dtype == "bf16" for arg in factors)


def paired(filter: Filter, sizes: Geometry, src: MemoryDesc) -> Filter:
    """For bf16 factors, on a machine that multiplies pairs. The narrowest tiles do not."""
    if sizes.direction == "backward_weights":
        least = _PAIRED_PLANAR_WINDOW if src.strides and src.strides[1] != 1 else _PAIRED_WINDOW
        gains = filter.inputs >= _PAIRED_INPUTS and filter.inputs * sizes.taps >= least
        if filter.span or (filter.has_few_inputs and not gains):
            return filter
        return filter._replace(has_few_inputs=False, slides=False, in_pairs=True)
    may_slide = filter.slides and filter.kernel[-1] == 3
    is_few = filter.has_few_inputs and not (may_slide and 2 * filter.inputs >= _FEW_INPUTS)
    if filter.span or filter.width or is_few:
        return filter
    if filter.groups > 1 and filter.inputs % 2:
        return filter
    pairs = filter._replace(dtype="bf16", has_few_inputs=False, in_pairs=True)
    return pairs._replace(inputs=divide_up(filter.inputs, 2), channels=filter.inputs)


def _can_slide(sizes: Geometry, inputs: int) -> bool:
    """Whether tiles/convolution/slider_tiles.cpp has the window, and can sum it in one go."""
    depth, height, width = sizes.window
    if (depth.kernel, depth.before, depth.source, depth.result) != (1, 0, 1, 1):
        return False
    if any(each.stride > (1 if each.dilation > 1 else 2) for each in (height, width)):
        return False
    if width.kernel not in _SLIDING_WIDTHS or height.kernel > _TALLEST_SLIDING:
        return False
    if sizes.inputs == sizes.outputs == 1 and width.kernel == 3 < height.kernel:
        return False
    if width.dilation > max(width.result // 2, 1):
        return False
    if sizes.direction != "backward_weights":
        return 0 < sizes.taps * inputs <= ROUNDINGS
    dilation = max(height.dilation, width.dilation)
    return dilation <= _WIDEST_GRADIENT_DILATION and 0 < height.kernel * inputs <= _MOST_TERMS


def integer_filter(machine: Machine, sizes: Geometry, may_span: bool) -> Filter:
    """For the integer tiles, on a machine that has them."""
    _, _, groups, channels, outputs, window = sizes
    if sizes.direction == "backward_data":
        channels, outputs = outputs, channels
    step, kernel = step_depth(machine), (1, *[slide.kernel for slide in window])
    steps, panel = divide_up(channels, step), _panel(machine, outputs)
    # Groups that fill a vector have the main tile too. That is better on 16-bit levels, whose
    # shuffles cost more than they save, and where a fifth of the panels would be empty.
    fills_panels = groups == 2 or 5 * (-groups % 4) < groups
    widest = machine.lanes if step == 4 and fills_panels else machine.lanes // 2
    fits_vectors = step <= channels == outputs <= widest and channels.bit_count() == 1
    if may_span and groups > 1 and fits_vectors:
        columns = groups * outputs
        panel = 1 << (_panel(machine, columns) - 1).bit_length()
        spans = Filter("s8", channels, 1, steps, columns, panel, kernel)
        return spans._replace(step=step, channels=columns, vectors=panel // machine.lanes)
    return Filter("s8", 0, groups, steps, outputs, panel, kernel, step=step, channels=channels)


def _panel(machine: Machine, outputs: int) -> int:
    return min(panel_columns(machine), divide_up(max(outputs, 1), machine.lanes) * machine.lanes)


def filter_format(filter: Filter, sizes: Geometry) -> Format:
    """Over the axes of `Convolution.weights`."""
    is_backward = sizes.direction == "backward_data"
    outputs, inputs = (_INPUTS, _OUTPUTS) if is_backward else (_OUTPUTS, _INPUTS)
    span, panel = filter.span, filter.panel
    if span and filter.step:
        vectors = filter.vectors
        shares = [(outputs, vectors), (_GROUPS, panel // span), (outputs, span // vectors)]
        lanes = [Block(*each) for each in (*shares, (inputs, filter.step)) if each[1] > 1]
        return Format((_GROUPS, outputs, *_TAPS, inputs), tuple(lanes))
    if depth := filter.width or filter.step or 2 * (filter.in_pairs and filter.dtype == "bf16"):
        blocks = Block(outputs, panel), Block(inputs, depth)
        return Format((_GROUPS, outputs, *_TAPS, inputs), blocks[panel == 1 :])
    if not span:
        return Format((_GROUPS, outputs, *_TAPS, inputs), (Block(outputs, panel),))
    members = [Block(inputs, span)] if span > 1 else []
    return Format((_GROUPS, inputs, *_TAPS, outputs), (Block(_GROUPS, panel // span), *members))


def image(desc: MemoryDesc) -> Image:
    """Of a strided view (N, G, C, D, H, W), whose groups and channels count as one axis."""
    assert desc.strides is not None
    batch, per_group, per_channel, *space = desc.strides
    _, groups, channels, *_ = desc.dims
    channel_stride = per_channel if channels > 1 else per_group if groups > 1 else 1
    return Image(desc.dtype, desc.offset, (batch, *space), channel_stride)


def in_words(source: Image, count: int) -> Image:
    """With each `count` channels as one f32, if they lie so; else as it is."""
    if source.channel_stride != 1 or any(each % count for each in (source.offset, *source.strides)):
        return source
    return Image(
        "f32", source.offset // count, tuple([each // count for each in source.strides]), 1
    )


def spread_pixels(data: MemoryDesc) -> MemoryDesc:
    """Channels-last data whose pixels are a multiple of 16 apart, if that adds at most a quarter.

    At a multiple of CROWDED_BYTES they would meet in a few sets of the cache, and take 1.3 to 1.8
    times as long, so a spare line follows.
    """
    channels, size = data.dims[1], size_of(data.dtype)
    if not data.size or data.strides is None:
        return data
    pitch = divide_up(channels, 16) * 16
    if 4 * pitch > 5 * channels:
        return data
    if pitch * size % CROWDED_BYTES == 0:
        pitch += 64 // size
    if pitch == channels:
        return data
    return data.with_strides([stride // channels * pitch or 1 for stride in data.strides])


def padded_channels(channels: int) -> int:
    """At least as many values as a pixel takes in a copy."""
    return channels + 32 if channels > 8 else 8


def sampled(source: Image, slides: list[Slide]) -> tuple[Image, list[Slide]]:
    """Leaves out what a strided kernel of one tap skips, so that no copy holds it.

    A planar line with a stride of 2 stays whole: vectors transpose it faster than they could pick.
    """
    for axis, slide in enumerate(slides):
        stride = source.strides[axis]
        if slide.kernel > 1 or slide.stride == 1 or (stride, slide.stride) == (1, 2):
            continue
        inside = slide.results_inside(0) or range(0)
        offset = source.offset + (inside.start * slide.stride - slide.before) * stride
        strides = (*source.strides[:axis], stride * slide.stride, *source.strides[axis + 1 :])
        source = Image(source.dtype, offset, strides, source.channel_stride)
        dense = Slide(before=inside.start, source=len(inside), result=slide.result)
        slides = [*slides[:axis], dense, *slides[axis + 1 :]]
    return source, slides


def nanoseconds(machine: Machine, filter: Filter, products: int, pixels: int) -> float:
    """Roughly, for one core: it only decides how many threads are worth starting.

    `products` counts the pairs of a pixel and a tap.
    """
    vectors = filter.groups * divide_up(filter.outputs, machine.lanes)
    return vectors * (products * filter.inputs * 0.15 + pixels)
