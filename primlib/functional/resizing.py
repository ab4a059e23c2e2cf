"""Interpolation, with PyTorch's choice of places."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from primlib.core.dtypes import Array
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import Dims
from primlib.functional import adaptive
from primlib.functional.arguments import Tensor, function, is_channels_last, refuse, result_desc
from primlib.functional.mixing import is_mixed_natively, mixed, picks, require_short
from primlib.ops.mixes import Taps
from primlib.ops.resampling import MOST_RATIO, ResamplingForward, as_fraction
from primlib.tracing.trace import apply

Mode: TypeAlias = Literal[
    "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic", "lanczos"
]

_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}
_ALGORITHMS = {"nearest": "nearest_floor", "nearest-exact": "nearest"}
# Beyond this, f32 no longer tells one place from the next.
_LARGEST = 2**24
_SHORT = 4096


class _Axis(NamedTuple):
    source: int
    result: int
    ratio: float
    """How far one step in the result moves in the source."""


@function
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the one to three spatial axes of (N, C, ...)."""
    count = input.rank - 2
    if count not in (1, 2, 3) or 0 in input.dims[1:]:
        refuse("input", input, "3 to 5 axes, of which only the first may be empty")
    if count != _SPATIAL_AXES.get(mode, count):
        refuse("input", input, f"{_SPATIAL_AXES[mode] + 2} axes, since mode is {mode!r}")
    if align_corners is not None and mode not in _SPATIAL_AXES:
        refuse("align_corners", align_corners, f"None, since mode is {mode!r}")
    if antialias and _SPATIAL_AXES.get(mode) != 2:
        refuse("antialias", antialias, f"False, since mode is {mode!r}")
    if mode == "lanczos":
        raise UnimplementedError("mode is 'lanczos', which is not implemented")
    axes = _axes(input.dims[2:], size, scale_factor, bool(recompute_scale_factor))
    sizes = tuple(axis.result for axis in axes)
    if mode == "area":
        return getattr(adaptive, f"adaptive_avg_pool{count}d")(input, sizes)
    if align_corners:
        axes = [it._replace(ratio=(it.source - 1) / max(it.result - 1, 1)) for it in axes]
        axes = [it._replace(ratio=0.0) if it.result == 1 else it for it in axes]
    elif mode.endswith("linear") or antialias:
        axes = [it._replace(ratio=1.0) if it.source == it.result else it for it in axes]
    dst = result_desc((*input.dims[:2], *sizes), input)
    # Mixes are faster on planes, but each place of an axis takes some planning.
    suits_mixes = is_mixed_natively(input) and not is_channels_last(input) and max(sizes) <= _SHORT
    if not (suits_mixes or antialias or mode == "bicubic"):
        fields = {"src": input, "dst": dst, "algorithm": _ALGORITHMS.get(mode, "linear")}
        if align_corners or all(_agrees(it, mode, it.source, it.result) for it in axes):
            return apply(ResamplingForward, **fields, align_corners=bool(align_corners))
        if all(_is_moderate(it) and _agrees(it, mode, *as_fraction(it.ratio)) for it in axes):
            return apply(ResamplingForward, **fields, ratios=[it.ratio for it in axes])
    require_short("size" if scale_factor is None else "scale_factor", *sizes)
    mixes = [_mix(axis, mode, bool(align_corners), antialias) for axis in axes]
    return mixed(input, dict(enumerate(mixes, 2))).laid_out(dst)


def _axes(sources: Dims, size: Any, scale_factor: Any, recomputes: bool) -> list[_Axis]:
    if (size is None) == (scale_factor is None):
        raise InvalidArgumentsError("expected either size or scale_factor, and not both")
    if size is not None and recomputes:
        refuse("recompute_scale_factor", recomputes, "None, since size is given")
    name, given = ("size", size) if scale_factor is None else ("scale_factor", scale_factor)
    numbers = given if isinstance(given, tuple) else (given,) * len(sources)
    if len(numbers) != len(sources):
        refuse(name, given, f"one number, or {len(sources)}")
    axes = []
    for source, number in zip(sources, numbers, strict=True):
        exact = number if scale_factor is None else source * number
        if exact < 1:
            refuse(name, given, "one that gives sizes of 1 or more")
        if exact > _LARGEST:
            raise UnimplementedError(f"{name} is {given}; expected sizes of up to 2**24")
        result = math.floor(exact)
        follows_sizes = scale_factor is None or recomputes
        axes.append(_Axis(source, result, source / result if follows_sizes else 1 / number))
    return axes


def _is_moderate(axis: _Axis) -> bool:
    return 1 / MOST_RATIO <= axis.ratio <= MOST_RATIO


def _agrees(axis: _Axis, mode: Mode, above: int, below: int) -> bool:
    """Whether the op, with the exact ratio above / below, reads where PyTorch does."""
    if mode not in _ALGORITHMS:
        return math.isclose(axis.ratio, above / below, rel_tol=1e-7)
    halves = 2 * np.arange(axis.result) + (mode == "nearest-exact")
    exact = np.minimum(halves * above // (2 * below), axis.source - 1)
    return np.array_equal(_nearest(axis, mode), exact)


def _nearest(axis: _Axis, mode: Mode) -> Array:
    """PyTorch works in f32, and so may round a whole place down to the one before."""
    places = np.arange(axis.result, dtype=np.float32) + np.float32(0.5 * (mode == "nearest-exact"))
    found: Array = np.minimum((places * np.float32(axis.ratio)).astype(int), axis.source - 1)
    return found


def _mix(axis: _Axis, mode: Mode, align_corners: bool, antialias: bool) -> Taps:
    source, result, ratio = axis
    if mode in _ALGORITHMS:
        return picks(_nearest(axis, mode).tolist())
    reach = 2 if mode == "bicubic" else 1
    if antialias:
        return [_smoothed((place + 0.5) * ratio, axis, reach) for place in range(result)]
    mix = []
    for place in range(result):
        middle = place * ratio if align_corners else (place + 0.5) * ratio - 0.5
        taps = range(math.floor(middle) + 1 - reach, math.floor(middle) + 1 + reach)
        weights = {tap: _weight(tap - middle, reach, sharpness=-0.75) for tap in taps}
        mix.append([(min(max(tap, 0), source - 1), it) for tap, it in weights.items() if it])
    return mix


def _smoothed(middle: float, axis: _Axis, reach: int) -> list[tuple[int, float]]:
    """The filter widens with the ratio, and is scaled up where an edge cuts it."""
    width = max(axis.ratio, 1)
    first, end = (int(middle + side * reach * width + 0.5) for side in (-1, 1))
    taps = range(max(first, 0), min(end, axis.source))
    weights = [_weight((tap + 0.5 - middle) / width, reach, sharpness=-0.5) for tap in taps]
    total = sum(weights) or 1
    return [(tap, weight / total) for tap, weight in zip(taps, weights, strict=True)]


def _weight(distance: float, reach: int, sharpness: float) -> float:
    """A triangle, or Keys's cubic."""
    x = abs(distance)
    if x >= reach or reach == 1:
        return max(1 - x, 0)
    if x < 1:
        return ((sharpness + 2) * x - sharpness - 3) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * sharpness
