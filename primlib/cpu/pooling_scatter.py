"""The gradient of a maximum by src_cpp/kernels/pooling_scatter.cpp, and what that costs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.layout import divide_up
from primlib.ops.pooling import Lowered
from primlib.ops.window import Slide

# To add a gradient, to check its tap, and to zero a value: fitted on Zen 5 to the costs of passes.
_ADD_NANOSECONDS, _CHECK_NANOSECONDS, _ZERO_NANOSECONDS = 1.0, 0.9, 0.045
# Tables are quick to make, and a sum of this many gradients does not drift.
_MOST_TABULATED, _MOST_OVERLAPPING = 2**16, 256
# The kernel keeps three coordinates in a word.
_LONGEST_AXIS = 2**19
# The planes that hide the latency of an addition in memory, and the values that stay in L1.
_ABREAST, _PIECE = 8, 8192
# Each piece of a plane goes through all its gradients: this share of the time may go on that.
_REPEATED_SHARE = 1 / 8


class ScatterPlan(NamedTuple):
    sizes: Sequence[int]
    starts: Sequence[Sequence[int]]
    taps: Sequence[Sequence[int]]
    last: Sequence[Sequence[int]]
    """These three have coordinates in diff_src, for each axis."""
    planes: int
    inner: int
    group: int
    pieces: int
    to_dtype: DataType
    from_dtype: DataType
    number_dtype: DataType
    meets_padding: bool
    nanoseconds: float


def scatter_plan(pool: Lowered) -> ScatterPlan | None:
    window = pool.window
    if pool.is_forward or Arg.WORKSPACE not in pool.problem or not _can_scatter(window):
        return None
    sizes = [it.source for it in window]
    read = math.prod(it.result for it in window) * pool.inner
    written = math.prod(sizes) * pool.inner
    group = min(_ABREAST, divide_up(pool.planes, _ABREAST)) if pool.inner == 1 else 1
    meets_padding = any(it.before > 0 or it.overhang > 0 for it in window)
    adding = read * (_ADD_NANOSECONDS + meets_padding * _CHECK_NANOSECONDS)
    zeroing = written * _ZERO_NANOSECONDS
    pieces = max(min(divide_up(written, _PIECE), int(_REPEATED_SHARE * zeroing / adding)), 1)
    return ScatterPlan(
        sizes,
        [[at * it.stride - it.before for at in range(it.result)] for it in window],
        [list(range(0, it.extent, it.dilation)) for it in window],
        [[size - 1] for size in sizes],
        pool.planes,
        pool.inner,
        group if pieces == 1 else 1,
        pieces,
        pool.written.desc.dtype,
        pool.read.desc.dtype,
        pool.number_type,
        meets_padding,
        pool.planes * (pieces * adding + zeroing),
    )


def _can_scatter(window: Sequence[Slide]) -> bool:
    tables = math.prod(it.kernel for it in window), math.prod(it.result for it in window)
    overlapping = math.prod(min(divide_up(it.extent, it.stride), it.result) for it in window)
    if max(tables) > _MOST_TABULATED or overlapping > _MOST_OVERLAPPING:
        return False
    return all(it.source + abs(it.before) + abs(it.overhang) < _LONGEST_AXIS for it in window)
