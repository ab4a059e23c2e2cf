"""Plans src_cpp/tiles/convolution/slider.h. The figures were measured on Zen 5."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.layout import divide_up
from primlib.cpu.convolutions.boxes import largest_box
from primlib.cpu.convolutions.filter import CROWDED_BYTES, ROUNDINGS, Filter, Image
from primlib.cpu.machine import Machine
from primlib.cpu.products.product_plan import GridAxis
from primlib.ops.convolution_passes import Geometry
from primlib.ops.window import Slide

# As in tiles/convolution/slider_tiles.h.
_CHAIN_PIXELS = 64
# A band is tall where a vector meets each input once. It is low where all vectors meet the same
# inputs, and where memory should be read nearly in its own order.
_TALL_BAND, _LOW_BAND = 16, 4
# A box should have room for so many lines, since it reads some of its neighbours' too.
_BOX_LINES = 8


class Course(NamedTuple):
    taps: int
    stride: int
    spread: int
    dilation: int
    padding: int


class SliderPlan(NamedTuple):
    down: Course
    across: Course
    is_reversed: bool
    is_gradient: bool
    reads_halves: bool
    """Whether the tile itself converts the bf16 values of the input and the result."""
    band: int
    widest_box: int
    prefetches: str
    """The next `line`, the next `channels`, or `nothing`."""
    streams: bool


def plan_slider(
    machine: Machine,
    sizes: Geometry,
    filter: Filter,
    source: Image,
    result: Image,
    is_final: bool = True,
) -> SliderPlan | None:
    """`is_final` tells that no stage of the epilogue follows."""
    if not filter.slides:
        return None
    _, *plane = sizes.window
    is_backward = sizes.direction == "backward_data"
    is_gradient = sizes.direction == "backward_weights"
    down, across = (_course(slide, is_backward) for slide in plane)
    inputs = sizes.groups * filter.inputs * down.stride * across.stride
    pixel_bytes = size_of(source.dtype) * inputs // (down.spread * across.spread)
    pixel_bytes += size_of(result.dtype) * filter.groups * filter.outputs
    pixels = math.prod([each.source if is_backward else each.result for each in plane])
    nbytes = sizes.batch * pixels * pixel_bytes

    # From memory, prefetching is 2 to 3 times faster. From the last cache it gains a fifth with no
    # stride, and with one it loses as much until the data is large. The lines of a small plane are
    # too short for the hardware to follow.
    prefetches, near = "nothing", machine.l2_bytes * (1 if down.stride == down.spread else 8)
    pitch = source.strides[-1] * size_of(source.dtype)
    is_far = 2 * nbytes > machine.l3_bytes
    kinds = {(each.dtype, each.channel_stride) for each in (source, result)}
    has_tile = filter.span == 1 and across.taps == 3 and machine.multiplies_pairs
    reads_halves = has_tile and is_final and kinds == {("bf16", 1)}
    if reads_halves or (filter.span and kinds == {("f32", 1)}):
        if is_far or (pixels <= _CHAIN_PIXELS and nbytes > machine.l2_bytes):
            prefetches = "channels"
        elif nbytes > near and across.taps == 3 and pitch % CROWDED_BYTES:
            prefetches = "line"
    elif not (filter.span or is_gradient) and nbytes > machine.l3_bytes:
        prefetches = "line"  # Only of the result.
    is_tall = (filter.span or is_gradient) and not (is_far and prefetches == "channels")
    widest = max(2 * machine.l2_bytes // max(_BOX_LINES * pixel_bytes, 1), _CHAIN_PIXELS // 2)
    return SliderPlan(
        down,
        across,
        is_backward,
        is_gradient,
        reads_halves,
        _TALL_BAND if is_tall else _LOW_BAND,
        widest * across.dilation,
        prefetches,
        streams=is_final and not is_gradient and machine.outgrows_caches(nbytes),
    )


def is_crowded(image: Image) -> bool:
    """Whether the pixels of a piece meet in too few sets of the first-level cache to stay there."""
    return image.strides[-1] * size_of(image.dtype) % 1024 == 0


def _course(slide: Slide, is_backward: bool) -> Course:
    taps, stride, dilation, before, *_ = slide
    if is_backward:
        return Course(taps, 1, stride, dilation, slide.extent - 1 - before)
    return Course(taps, stride, 1, dilation, before)


def gradient_boxes(
    plan: SliderPlan, lengths: Sequence[int], fits: Callable[[Sequence[int]], bool]
) -> tuple[list[GridAxis], int]:
    """The boxes of dst, and how many of them can be summed in f32."""
    dilation, most = plan.across.dilation, ROUNDINGS - _CHAIN_PIXELS

    def additions(box: Sequence[int]) -> int:
        """At worst there is one for each piece of each line."""
        *lines, columns = box
        pieces = min(dilation, columns) * divide_up(columns, dilation * _CHAIN_PIXELS)
        return math.prod(lines) * pieces

    limits = [max(length, 1) for length in (*lengths[:-1], min(lengths[-1], plan.widest_box))]
    box = largest_box(limits, lambda box: additions(box) <= most and fits(box))
    axes = [GridAxis(length, 1, size, 0) for length, size in zip(lengths, box, strict=True)]
    return axes, max(most // additions(box), 1)
