"""Pooling to a given size."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from primlib.core.layout import divide_up
from primlib.core.memory_desc import Dims
from primlib.functional.arguments import (
    Tensor,
    batched,
    batched_like,
    function,
    is_channels_last,
    refuse,
    result_desc,
)
from primlib.functional.mixing import mixed, picks, require_short
from primlib.functional.pooling import indices, pooled
from primlib.ops.window import Slide
from primlib.tracing.arithmetic import real_type, reduced
from primlib.tracing.trace import Value

OutputSize: TypeAlias = int | Sequence[int | None] | None

# Each such window is a step of its own, which a short one would not pay for.
_FEW_WINDOWS, _LONG_MEAN, _LONG_MAXIMUM = 32, 32, 4


def _adaptive_avg_pool(count: int) -> Tensor:
    def pool(input: Tensor, output_size: OutputSize) -> Tensor:
        """The means of windows that cover each axis in `output_size` even steps."""
        x, windows = _windows(count, input, output_size)
        dst = result_desc((*x.dims[:2], *map(len, windows)), x)
        if all(len(along) == size for along, size in zip(windows[:-1], x.dims[2:], strict=False)):
            x, windows = _without_long_windows(x, windows, "mean", _LONG_MEAN)
        slides = list(filter(None, map(_as_slide, windows)))
        if set(dst.dims[2:]) == {1} and x.desc.size and not is_channels_last(x):
            y = reduced(x, "mean", range(2, x.rank)).laid_out(dst)
        elif len(slides) == count:
            y = pooled(x, slides, "avg_include_padding")[0].laid_out(dst)
        else:
            mixes = {
                axis: [[(place, 1 / len(window)) for place in window] for window in along]
                for axis, along in enumerate(windows, 2)
            }
            y = mixed(x, mixes, dst.dtype).laid_out(dst)
        return batched_like(y, input)

    return function(pool, f"adaptive_avg_pool{count}d")


def _adaptive_max_pool(count: int) -> Tensor:
    def pool(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Tensor:
        """The maxima of windows that cover each axis in `output_size` even steps."""
        x, windows = _windows(count, input, output_size)
        dst = result_desc((*x.dims[:2], *map(len, windows)), x)
        if not all(windows):
            refuse("output_size", output_size, "sizes of 1 or more")
        if not return_indices:
            x, windows = _without_long_windows(x, windows, "max", _LONG_MAXIMUM)
        slides = []
        for axis, along in enumerate(windows, 2):
            slide = _as_slide(along)
            if slide is None:  # Lays the windows side by side, with short ones repeating their end.
                taps = max(map(len, along))
                places = [min(it.start + tap, it[-1]) for it in along for tap in range(taps)]
                x, slide = mixed(x, {axis: picks(places)}), Slide(taps, taps, result=len(along))
            slides.append(slide)
        y, found = pooled(x, slides, "max", notes_taps=return_indices)
        y = batched_like(y.laid_out(dst), input)
        if found is None:
            return y
        starts = [np.array([window.start for window in along]) for along in windows]
        return y, indices(input, batched_like(found, input), slides, starts)

    return function(pool, f"adaptive_max_pool{count}d")


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))


def _windows(count: int, input: Value, output_size: OutputSize) -> tuple[Value, list[list[range]]]:
    x = batched(input, count)
    if 0 in x.dims[2:]:
        refuse("input", input, "spatial axes that are not empty")
    given = tuple(output_size) if isinstance(output_size, Sequence) else (output_size,) * count
    if output_size is None or len(given) != count or any(size and size < 0 for size in given):
        refuse("output_size", output_size, f"one size of 0 or more, or {count}")
    sources: Dims = x.dims[2:]
    sizes = [old if new is None else new for old, new in zip(sources, given, strict=True)]
    require_short("output_size", *sizes)
    return x, [
        [range(place * old // new, divide_up((place + 1) * old, new)) for place in range(new)]
        for old, new in zip(sources, sizes, strict=True)
    ]


def _without_long_windows(
    x: Value, windows: list[list[range]], algorithm: str, least: int
) -> tuple[Value, list[list[range]]]:
    """Reduces them one at a time where they are few and uneven, and have `least` taps."""
    left = list(windows)
    for axis, along in enumerate(windows, 2):
        is_long = 0 < len(along) <= _FEW_WINDOWS and len(along[0]) >= least
        if is_long and x.desc.size and not (_as_slide(along) or x.trace.is_training):
            y = x.trace.new(
                x.alike((*x.dims[:axis], len(along), *x.dims[axis + 1 :]), real_type(x))
            )
            for place, window in enumerate(along):
                part = x.narrow(axis, window.start, len(window))
                reduced(part, algorithm, [axis]).copy(y.narrow(axis, place, 1))
            x, left[axis - 2] = y, [range(place, place + 1) for place in range(len(along))]
    return x, left


def _as_slide(windows: list[range]) -> Slide | None:
    """If the windows are of one length, and evenly spaced."""
    lengths = set(map(len, windows))
    steps = {later.start - it.start for it, later in itertools.pairwise(windows)} or lengths
    if len(lengths) != 1 or len(steps) != 1 or 0 in steps:
        return None
    return Slide(min(lengths), min(steps), result=len(windows))
