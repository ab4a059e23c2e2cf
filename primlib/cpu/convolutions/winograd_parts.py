"""Cuts a window of any size and stride into parts of at most 3 x 3 taps with no stride.

Taps that lie a stride apart slide over pixels that do too. Each tap along the depth is a part of
its own, on other planes of the source.
"""

import functools
from typing import NamedTuple

from primlib.ops.window import Slide

# As in tiles/winograd/winograd_points.h.
TAPS = 3
TILE = 4


class Cut(NamedTuple):
    """A part on one axis of the plane. Its places count strides, from the first window's slot 0."""

    tap: int
    """The one that slot 0 has, or would have."""
    slots: range
    """Those of the three that hold a tap. A single one takes the middle: it needs four points."""
    places: range
    """Those that some window meets and that are not padding."""
    pixel: int
    """Of the source, at the first of those places."""


@functools.lru_cache(maxsize=256)
def cuts(slide: Slide) -> tuple[Cut, ...]:
    kernel, stride, _, before, _, source, result = slide
    found = []
    for phase in range(min(stride, kernel)):
        for first in range(phase, kernel, TAPS * stride):
            count = len(range(first, kernel, stride)[:TAPS])
            slots = range(count) if count > 1 else range(1, 2)
            start = first - slots.start * stride - before
            places = range(
                max(slots.start, -(start // stride)),
                min(result + slots[-1], (source - 1 - start) // stride + 1),
            )
            found.append(Cut(start + before, slots, places, start + places.start * stride))
    return tuple(found)


def points(slide: Slide) -> int:
    """The products of all parts and tiles on one axis. A tile cut short needs fewer."""
    whole, rest = divmod(slide.result, TILE)
    counts = [len(cut.slots) + TILE - 1 for cut in cuts(slide)]
    most = TILE + (rest == TILE - 1)
    return whole * sum(counts) + bool(rest) * sum(min(count, most) for count in counts)
