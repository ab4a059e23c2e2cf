"""Which axes of a window an integer convolution sums one tap at a time.

Near the border of a small map, each class of results has a row or two, and waits for its weights.
One tap on its own meets nearly all the results, at the price of adding to their sums in memory.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.cpu.convolutions.filter import Filter
from primlib.cpu.convolutions.window_classes import WindowAxis

# Cycles for one vector of columns, on Zen 5: to multiply a row, to fetch weights from the second
# cache, to add to a row's sums in memory, and to start a product.
_MULTIPLY, _FETCH, _ADD, _START = 0.5, 2, 2, 60


class _Share(NamedTuple):
    """So many products each cover these results and taps of one axis."""

    products: int
    results: float
    taps: int


def longest_slice(filter: Filter, axes: Sequence[WindowAxis]) -> Sequence[int]:
    """The most taps on each axis that are worth summing in registers."""
    if not filter.step or filter.span:
        return filter.kernel
    tiles = math.prod([sum([each[3] for each in axis.segments]) for axis in axes])
    if 20 * tiles * _FETCH >= math.prod([axis.products for axis in axes]) * _MULTIPLY:
        cuts = [0, *[axis + 1 for axis, taps in enumerate(filter.kernel) if taps > 1]]
        cut = min(cuts, key=lambda cut: _cycles(filter, axes, cut))
        return (1,) * cut + filter.kernel[cut:]
    return filter.kernel


def _cycles(filter: Filter, axes: Sequence[WindowAxis], cut: int) -> float:
    """With single taps on the first `cut` axes."""
    shares = [
        [_Share(taps, axis.products / max(taps, 1), 1)]
        if place < cut
        else [_Share(1, each[1], each[3]) for each in axis.segments]
        for place, (axis, taps) in enumerate(zip(axes, filter.kernel, strict=True))
    ]
    cycles = 0.0
    for each in itertools.product(*shares):
        products, rows, taps = map(math.prod, zip(*each, strict=True))
        steps = taps * filter.inputs * max(rows * _MULTIPLY, _FETCH)
        cycles += products * (steps + rows * _ADD + _START)
    return cycles
