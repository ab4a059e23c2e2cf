"""Functions that only move values."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from primlib.core.layout import Factor
from primlib.core.memory_desc import MemoryDesc
from primlib.functional.arguments import (
    MaybeFill,
    Sizes,
    Tensor,
    batched,
    function,
    per_axis,
    refuse,
    result_desc,
)
from primlib.functional.mixing import mixed, picks, require_short
from primlib.ops.shuffle import ShuffleForward
from primlib.ops.window import Slide
from primlib.tracing.arithmetic import filled
from primlib.tracing.trace import Value, apply

# A mix takes about 4 us to plan for each place of an axis. Past this many, borders are copied.
_LONG_AXIS = 8192


@function
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves `groups` runs of the channels."""
    if input.rank < 3:
        refuse("input", input, "at least 3 axes")
    if groups < 1 or input.dims[1] % groups:
        refuse("groups", groups, f"a divisor of input's {input.dims[1]} channels")
    dst, size = result_desc(input.dims, input), max(input.dims[1] // groups, 1)
    return apply(ShuffleForward, src=input, dst=dst, group_size=size)


@function
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) as (..., C, H * r, W * r)."""
    _check_factor(input, "upscale_factor", upscale_factor)
    *batch, channels, height, width = input.dims
    if channels % upscale_factor**2:
        refuse("input", input, f"channels that {upscale_factor**2} divides")
    dims = (*batch, channels // upscale_factor**2, height * upscale_factor, width * upscale_factor)
    y = input.trace.new(result_desc(dims, input))
    _split_channels(input, upscale_factor).copy(_split_pixels(y, upscale_factor))
    return y


@function
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H * r, W * r) as (..., C * r * r, H, W)."""
    _check_factor(input, "downscale_factor", downscale_factor)
    *batch, channels, height, width = input.dims
    if height % downscale_factor or width % downscale_factor:
        refuse("input", input, f"a height and a width that {downscale_factor} divides")
    sizes = height // downscale_factor, width // downscale_factor
    y = input.trace.new(result_desc((*batch, channels * downscale_factor**2, *sizes), input))
    _split_pixels(input, downscale_factor).copy(_split_channels(y, downscale_factor))
    return y


@function
def pad(
    input: Tensor,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: MaybeFill = None,
) -> Tensor:
    """`pad` has what to add before and after each of the last axes, from the very last on."""
    count = len(pad) // 2
    if len(pad) % 2 or count > input.rank:
        refuse("pad", pad, f"pairs for up to {input.rank} axes")
    sides = {input.rank - 1 - pair: (pad[2 * pair], pad[2 * pair + 1]) for pair in range(count)}
    dims = tuple(size + sum(sides.get(axis, ())) for axis, size in enumerate(input.dims))
    if any(input.dims[axis] + min(a, 0) + min(b, 0) < 0 for axis, (a, b) in sides.items()):
        refuse("pad", pad, f"no more to be cut than input has, {input.dims}")
    if mode == "constant":
        return _with_border(input, sides, result_desc(dims, input), value or 0.0)
    if value:
        refuse("value", value, f"None, since mode is {mode!r}")
    if not 1 <= count <= 3 or input.rank - count not in (1, 2):
        refuse("pad", pad, f"a pair for each spatial axis of input, {input.dims}")
    for axis, (before, after) in sides.items():
        size = input.dims[axis]
        most = {"reflect": size - 1, "circular": size}.get(mode, math.inf)
        if max(before, after) > most or not (size and dims[axis]):
            refuse("pad", pad, f"less for an axis of {size}, since mode is {mode!r}")
    sizes = dims[-count:]
    # In training each copy would have a gradient of input's size.
    if max(sizes) > _LONG_AXIS and min(pad) >= 0 and not input.trace.is_training:
        return _with_copied_borders(input, sides, result_desc(dims, input), mode)
    require_short("pad", *sizes)
    mixes = {axis: picks(_sources(input.dims[axis], *it, mode)) for axis, it in sides.items()}
    return mixed(input, mixes).laid_out(result_desc(dims, input))


@function
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Each window of ([N,] C, H, W) as a column of ([N,] C * taps, windows)."""
    x, before = batched(input, 2), per_axis("padding", padding, 2, least=0)
    named = ("kernel_size", kernel_size), ("stride", stride), ("dilation", dilation)
    slides = list(map(Slide, *(per_axis(*each, 2, least=1) for each in named), before, before))
    sizes = tuple(map(Slide.result_for, slides, x.dims[2:]))
    if 0 in (*sizes, *x.dims[1:]):
        refuse("input", input, f"room for a window of kernel_size {kernel_size}")
    if any(before):
        x = pad(x, (before[1], before[1], before[0], before[0]))
    steps = (x.desc.strides or ())[2:]
    taps = [Factor(it.kernel, it.dilation * step) for it, step in zip(slides, steps, strict=True)]
    windows = map(Factor, sizes, (it.stride * step for it, step in zip(slides, steps, strict=True)))
    factors = (*taps, *windows)
    dims = (*x.dims[:2], *(factor.size for factor in factors))
    patches = x.view(x.desc.with_axes(dims, (*x.desc.axes[:2], *((it,) for it in factors))))
    y = patches.copy(MemoryDesc(dims, x.dtype))
    return y.reshape(*input.dims[:-3], math.prod(dims[1:4]), math.prod(sizes))


def _check_factor(input: Value, name: str, factor: int) -> None:
    if input.rank < 3:
        refuse("input", input, "at least 3 axes")
    if factor < 1:
        refuse(name, factor, "1 or more")


def _split_channels(x: Value, factor: int) -> Value:
    """As (..., C, r, r, H, W)."""
    return x.reshape(*x.dims[:-3], x.dims[-3] // factor**2, factor, factor, *x.dims[-2:])


def _split_pixels(x: Value, factor: int) -> Value:
    """As (..., C, r, r, H, W)."""
    *others, height, width = x.dims
    split = x.reshape(*others, height // factor, factor, width // factor, factor)
    return split.permute(*range(len(others)), -3, -1, -4, -2)


def _with_border(
    x: Value, sides: dict[int, tuple[int, int]], dst: MemoryDesc, fill: float
) -> Value:
    # Filling it all is quicker than filling narrow borders.
    whole = inside = filled(fill, x.trace.new(dst))
    for axis, (before, after) in sides.items():
        size = x.dims[axis] + min(before, 0) + min(after, 0)
        x, inside = x.narrow(axis, max(-before, 0), size), inside.narrow(axis, max(before, 0), size)
    x.copy(inside)
    return whole


def _with_copied_borders(
    x: Value, sides: dict[int, tuple[int, int]], dst: MemoryDesc, mode: str
) -> Value:
    whole = x.trace.new(dst)
    along = [_runs(x.dims[axis], *it, mode) for axis, it in sides.items()]
    for runs in itertools.product(*along):
        source, target = x, whole
        for axis, (start, count, first, step) in zip(sides, runs, strict=True):
            source, target = source.narrow(axis, first, 1), target.narrow(axis, start, count)
            dims, factors = list(source.dims), list(source.desc.axes)
            dims[axis], factors[axis] = count, (Factor(count, step * x.desc.axes[axis][0].stride),)
            source = source.view(source.desc.with_axes(tuple(dims), tuple(factors)))
        source.copy(target)
    return whole


def _runs(size: int, before: int, after: int, mode: str) -> list[tuple[int, int, int, int]]:
    """The start and length of the middle and each border, and its first source and their step."""
    left, right, step = {
        "reflect": (before, size - 2, -1),
        "replicate": (0, size - 1, 0),
        "circular": (size - before, 0, 1),
    }[mode]
    runs = (0, before, left, step), (before, size, 0, 1), (before + size, after, right, step)
    return [run for run in runs if run[1]]


def _sources(size: int, before: int, after: int, mode: str) -> list[int]:
    places = range(-before, size + after)
    if mode == "replicate":
        return [min(max(place, 0), size - 1) for place in places]
    if mode == "reflect":
        return [size - 1 - abs(size - 1 - abs(place)) for place in places]
    first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    return [first + (place - first) % max(kept, 1) for place in places]
