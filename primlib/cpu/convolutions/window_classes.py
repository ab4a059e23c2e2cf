"""Sorts the results on one axis of a convolution by the taps at which they meet the input."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from primlib.ops.window import Slide


class WindowAxis(NamedTuple):
    """As in tiles/convolution/window_classes.h."""

    result_step: int
    input_step: int
    tap_step: int
    input_per_tap: int
    segments: tuple[tuple[int, ...], ...]
    """Each is (result, results, tap, taps, input)."""
    results: int
    inputs: int
    products: int
    """How many pairs of a result and a tap meet the input."""

    def reach(self, results: int, taps: int) -> int:
        """The most of the input that so many consecutive results and taps span."""
        moves = (results - 1) * self.input_step * self.tap_step
        moves += (taps - 1) * abs(self.input_per_tap) * self.result_step
        return min(self.inputs, moves // (self.result_step * self.tap_step) + 1)


@functools.lru_cache(maxsize=256)
def forward_axis(slide: Slide) -> WindowAxis:
    segments = [
        (first, count, tap, taps, first * slide.stride + tap * slide.dilation - slide.before)
        for first, count, tap, taps in _runs(slide)
    ]
    return _axis((1, slide.stride, 1, slide.dilation), segments, slide.result, slide.source)


@functools.lru_cache(maxsize=256)
def backward_axis(slide: Slide) -> WindowAxis:
    """Each phase of the stride is a forward slide over dst, with some of the taps in reverse."""
    stride, dilation = slide.stride, slide.dilation
    common = math.gcd(stride, dilation)
    tap_step, spacing = stride // common, dilation // common
    first_taps = {tap * dilation % stride: tap for tap in range(min(tap_step, slide.kernel))}
    segments = []
    for phase in range(min(stride, slide.source)):
        results = len(range(phase, slide.source, stride))
        first_tap = first_taps.get((phase + slide.before) % stride)
        if first_tap is None:
            segments.append((phase, results, 0, 0, 0))
            continue
        kernel = len(range(first_tap, slide.kernel, tap_step))
        start = (phase + slide.before - first_tap * dilation) // stride
        before = (kernel - 1) * spacing - start
        reversed_slide = Slide(kernel, 1, spacing, before, 0, slide.result, results)
        for first, count, reversed_tap, taps in _runs(reversed_slide):
            skipped = kernel - reversed_tap - taps
            tap, met = first_tap + skipped * tap_step, start + first - skipped * spacing
            segments.append((phase + first * stride, count, tap, taps, met))
    return _axis((stride, 1, tap_step, -spacing), segments, slide.source, slide.result)


def _runs(slide: Slide) -> Iterator[tuple[int, int, int, int]]:
    """(first result, results, first tap, taps) for each run of results with the same taps."""
    cuts = {0, slide.result}
    if slide.before > 0 or slide.overhang > 0:
        for inside in filter(None, map(slide.results_inside, range(slide.kernel))):
            cuts.update((inside.start, inside.stop))
    for first, end in itertools.pairwise(sorted(cuts)):
        start = first * slide.stride - slide.before
        low = max(0, -(start // slide.dilation))
        high = min(slide.kernel, (slide.source - 1 - start) // slide.dilation + 1)
        yield (first, end - first, low, high - low) if high > low else (first, end - first, 0, 0)


def _axis(
    steps: tuple[int, int, int, int],
    segments: list[tuple[int, int, int, int, int]],
    results: int,
    inputs: int,
) -> WindowAxis:
    products = sum([segment[1] * segment[3] for segment in segments])
    return WindowAxis(*steps, tuple(segments), results, inputs, products)
