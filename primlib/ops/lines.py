"""Dense tensors as (outer, up to three axes, inner), for ops that mix values along those axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.problem import OpT, Problem
from primlib.core.tags import Format


class Lines(NamedTuple):
    """The counts of the rest, padding included, before and after the axes in memory."""

    outer: int
    inner: int


def in_lines(
    problem: Problem[OpT], args: Sequence[Arg], axes: Sequence[int]
) -> tuple[Problem[OpT], Lines]:
    """Gives `args` one dense layout, the nearest to theirs in which `axes` lie side by side."""
    model = problem[args[0]]
    formats = (problem[arg].format for arg in args)
    format = next(filter(None, formats), Format.row_major(model.rank)).without_blocks(axes)
    start = min(map(format.order.index, axes), default=0)
    others = [axis for axis in format.order[start:] if axis not in axes]
    format = format._replace(order=(*format.order[:start], *axes, *others))
    padded = model.with_format(format).padded_dims
    counts = [size // format.block_size(axis) for axis, size in enumerate(padded)]
    inner = math.prod([*(counts[axis] for axis in others), *(size for _, size in format.blocks)])
    lines = Lines(math.prod(counts[axis] for axis in format.order[:start]), inner)
    return problem.using({arg: problem[arg].with_format(format) for arg in args}), lines


def three(sizes: Sequence[int]) -> tuple[int, ...]:
    return (1, 1, 1, *sizes)[-3:]
