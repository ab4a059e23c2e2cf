"""A backward-data pass as forward passes with unit strides, one for each phase of its strides.

Places of src that lie a stride apart are met by the same taps. Taken in reverse, those taps slide
over dst one place at a time.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlib.core.layout import Factor, strides_of
from primlib.core.stages import View, with_operands
from primlib.ops.convolution_passes import Convolution, Geometry
from primlib.ops.window import Slide


class _Phase(NamedTuple):
    places: range
    taps: range
    slide: Slide


def forward_passes(conv: Convolution) -> Iterator[Convolution]:
    """They write each element of the result once. A phase that no tap meets has empty weights.

    The spatial axes must be strided.
    """
    if conv.geometry.direction == "forward":
        yield conv
        return
    swapped = View(conv.weights.buffer, conv.weights.desc.permute((0, 2, 1, 3, 4, 5)))
    all_phases = itertools.product(*map(_phases, conv.geometry.window))
    for sizes, phases in zip(forward_geometries(conv.geometry), all_phases, strict=True):
        places, taps = [each.places for each in phases], [each.taps for each in phases]
        yield Convolution(
            sizes,
            conv.dst,
            sampled(swapped, taps),
            sampled(conv.src, places),
            with_operands(conv.stages, sampled, places),
        )


def forward_geometries(sizes: Geometry) -> Iterator[Geometry]:
    """Those of `forward_passes`. Any other pass than backward-data stays as it is."""
    direction, batch, groups, inputs, outputs, window = sizes
    if direction != "backward_data":
        yield sizes
        return
    for depth, height, width in itertools.product(*map(_phases, window)):
        yield Geometry(
            "forward", batch, groups, outputs, inputs, (depth.slide, height.slide, width.slide)
        )


def _phases(slide: Slide) -> Iterator[_Phase]:
    kernel, stride, dilation, before, _, source, result = slide
    step = stride // math.gcd(stride, dilation)
    first_taps = {(tap * dilation - before) % stride: tap for tap in range(min(step, kernel))}
    for phase in range(min(stride, source)):
        places = range(phase, source, stride)
        taps = range(first_taps.get(phase, kernel), kernel, step)[::-1]
        padding = (taps[0] * dilation - before - phase) // stride if taps else 0
        dense = Slide(len(taps), 1, dilation * step // stride, padding, 0, result, len(places))
        yield _Phase(places, taps, dense._replace(after=dense.overhang))


def sampled(view: View, indices: Sequence[range]) -> View:
    """The view at `indices` of its last three axes."""
    desc = view.desc
    strides = strides_of(desc.axes[3:], desc.dims[3:])
    assert strides is not None
    pairs = list(zip(indices, strides, strict=True))
    return View(
        view.buffer,
        desc.with_axes(
            (*desc.dims[:3], *map(len, indices)),
            (*desc.axes[:3], *[(Factor(len(each), each.step * stride),) for each, stride in pairs]),
            moved=sum(each[0] * stride for each, stride in pairs if each),
        ),
    )
