"""Convolutions with few outputs in a group, which would leave a matrix product's tiles empty."""

import math

from primlib.core.dtypes import DataType
from primlib.core.layout import divide_up
from primlib.core.loops import Loop
from primlib.core.program import Step
from primlib.core.stages import View
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import Formula, Operands, copy_of
from primlib.gpu.rows import sum_steps
from primlib.gpu.taps import Slider, Sweep, joined, room, sweep_step, unrolled_count
from primlib.ops.convolution_passes import Convolution
from primlib.ops.product import strides_of

LONGEST_SUM = 2048
"""The most terms that a thread adds in sequence, so that sums do not drift."""

_THREADS_A_MULTIPROCESSOR = 1024


def forward_steps(device: Device, conv: Convolution) -> list[Step]:
    _, batch, groups, inputs, outputs, window = conv.geometry
    slider, weights, steps = Slider(conv.src.desc, window), conv.weights, []
    if groups > 1 and _has_channels_last(conv.dst) and strides_of(weights.desc)[0] != outputs:
        # Neighbouring threads then read neighbouring weights.
        weights = room(weights.desc.dims, weights.desc.dtype, (2, 3, 4, 5, 0, 1))
        steps = elementwise_steps(device, copy_of(conv.weights), weights)
    by_group, by_output, *by_term = strides_of(weights.desc)
    kernel = Operands(Formula("value", (conv.src, weights)).then(conv.stages, conv.dst), conv.dst)
    others = [view.desc for view in kernel.views[3:]]

    results = [slider.across(batch, 0), slider.across(groups, 1), slider.across(outputs, None)]
    threads = joined(
        results + slider.pixels(),
        [strides_of(conv.dst.desc)],
        [(0, by_group, by_output, 0, 0, 0), *map(strides_of, others)],
    )
    terms = joined([slider.across(inputs, 2), *slider.taps()], [], [tuple(by_term)])
    rolled = len(terms) - unrolled_count(terms)
    start, *coordinates = slider.origin()
    offsets = (conv.dst.desc.offset, start, weights.desc.offset, *(desc.offset for desc in others))
    sweep = Sweep((*offsets, *coordinates), threads, terms[rolled:], terms[:rolled])
    return [
        *steps,
        sweep_step(device, "convolve.cu", kernel, slider, sweep, kernel.constant_words()),
    ]


def weights_steps(device: Device, conv: Convolution) -> list[Step]:
    _, batch, groups, inputs, outputs, window = conv.geometry
    slider, is_last = Slider(conv.src.desc, window), _has_channels_last(conv.src)
    by_image, by_group, by_output, *by_pixel = strides_of(conv.dst.desc)
    pixels = joined([slider.across(batch, 0), *slider.pixels()], [], [(by_image, *by_pixel)])
    count = math.prod(loop.size for loop in pixels)
    wanted = divide_up(
        device.multiprocessors * _THREADS_A_MULTIPROCESSOR, groups * outputs * inputs
    )
    shares = min(max(wanted, divide_up(count, LONGEST_SUM)), divide_up(count, 8))

    real: DataType = "f64" if "f64" in (view.desc.dtype for view in conv.views) else "f32"
    order = (0, 4, 5, 6, 2, 1, 3) if is_last else (1, 2, 3, 4, 5, 6, 0)
    partials = room((shares, *conv.weights.desc.dims), real, order)
    channels = [slider.across(groups, 1), slider.across(outputs, None), slider.across(inputs, 2)]
    loops = joined(
        [slider.across(shares, None), *channels, *slider.taps()],
        [strides_of(partials.desc)],
        [(0, by_group, by_output, 0, 0, 0, 0)],
    )
    rolled = len(loops) - unrolled_count(loops[4:])
    threads = [Loop(size, (*strides, i == 0)) for i, (size, strides) in enumerate(loops[:rolled])]
    taps = joined(slider.taps(), [], [strides_of(partials.desc)[4:]])[rolled - 4 :]
    start, *coordinates = slider.origin()
    sweep = Sweep((0, start, conv.dst.desc.offset, *coordinates, 0), threads, taps, pixels)
    kernel = Operands(Formula("value", (conv.src, conv.dst)), partials)
    return [
        sweep_step(device, "correlate.cu", kernel, slider, sweep, [shares]),
        *sum_steps(device, "in[0]", Formula("value", (partials,)), conv.weights, axis=0),
    ]


def _has_channels_last(data: View) -> bool:
    """Whether some axis of channels lies closer than any axis of pixels."""
    sizes = zip(data.desc.dims, strides_of(data.desc), range(6), strict=True)
    return min(((abs(stride), axis) for size, stride, axis in sizes if size > 1), default=(0, 0))[
        1
    ] in (1, 2)
