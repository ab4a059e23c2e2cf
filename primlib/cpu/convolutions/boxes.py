"""Boxes of pixels or taps that fit a budget."""

import math
from collections.abc import Callable, Sequence


def largest_box(lengths: Sequence[int], fits: Callable[[Sequence[int]], bool]) -> list[int]:
    """Whole inner axes, a part of the next, and 1 on the others. A single point always fits."""
    box = list(lengths)
    for axis, length in enumerate(lengths):
        if length == 1:
            continue
        if fits(box):
            break
        box[axis] = 1
        if not fits(box):
            continue
        low, high = 1, length
        while high - low > 1 + low // 8:
            box[axis] = max(math.isqrt(low * high), low + 1)
            low, high = (box[axis], high) if fits(box) else (low, box[axis])
        box[axis] = low
        break
    return box


def whole(at_most: int, unit: int) -> int:
    """Rounds down to a multiple of `unit`, but not to 0."""
    return max(at_most // unit, 1) * unit
