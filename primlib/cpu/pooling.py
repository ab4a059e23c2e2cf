"""Pooling on the CPU: cuts the written tensor into tiles, and takes the cheapest route."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, size_of
from primlib.core.layout import divide_up
from primlib.core.op import Descs
from primlib.core.program import Implementations, Program, Step, decline_types
from primlib.core.stages import view
from primlib.cpu.elementwise import elementwise_step, zero_padding_steps
from primlib.cpu.exact import exact_pooling
from primlib.cpu.machine import Machine
from primlib.cpu.pooling_passes import MOST_LISTED_TAPS, Pass
from primlib.cpu.pooling_routes import AXES, DEPTH, HEIGHT, INNER, PLANES, WIDTH, Route, Tiles
from primlib.ops.pooling import (
    Lowered,
    PoolingBackward,
    PoolingForward,
    PoolingProblem,
    joined,
    lowered,
    parts,
)

_CYCLES_A_NANOSECOND = 3
# Memory gives its full speed from runs of this many values.
_LONG_RUN = 256
# Tiles that need no scratch only have to be worth their calls.
_DIRECT_VALUES = 32 << 10


class TiledAxis(NamedTuple):
    tiles: int
    kind_starts: Sequence[int]
    step_bytes: Sequence[int]


class Shares(NamedTuple):
    """How many tiles ahead to fetch, and a tile's share of the bytes of both tensors."""

    lead: int
    read: float
    written: float


class PoolingPlan(NamedTuple):
    """See src_cpp/kernels/pooling.cpp."""

    axes: Sequence[TiledAxis]
    kinds: Sequence[Sequence[Pass]]
    shares: Shares
    scratch_bytes: int
    nanoseconds: float


def pooling(problem: PoolingProblem, machine: Machine) -> Program:
    decline_types(problem, "f64")
    if Arg.SRC in problem and problem[Arg.SRC].dtype == "s32":
        return exact_pooling(problem, machine)
    pool = lowered(problem.using(_in_native_types(problem)))
    problem, plans = pool.problem, list[PoolingPlan]()
    # A global window is also one long axis.
    for window in dict.fromkeys([joined(pool.window), pool.window]):
        shaped = pool._replace(window=window)
        plans += (_plan(shaped, route, machine) for route in _routes(shaped, machine))
    plan = min(plans, key=lambda plan: plan.nanoseconds)
    steps = [Step(machine.kernel("Pooling", plan), pool.buffers)]
    for arg in problem.outputs:
        steps += zero_padding_steps(machine, arg, problem[arg])
    if pool.stages:
        dst = view(problem, Arg.DST)
        steps.append(elementwise_step(machine, pool.written, pool.stages, dst))
    return Program(f"{machine.isa}:pooling", problem.descs, steps)


def _in_native_types(problem: PoolingProblem) -> Descs:
    """Integers go through f32, and so does one of two different 16-bit types."""
    first, second = parts(problem)
    refused = [arg for arg in (first, second) if problem[arg].dtype in INTEGER_TYPES]
    if {problem[first].dtype, problem[second].dtype} == {"bf16", "f16"}:
        refused.append(second)
    if problem.attr.post_ops and second in refused:  # They convert, and a sum reads dst's own type.
        refused.remove(second)
    return {arg: problem[arg].with_dtype("f32") for arg in refused}


def _routes(pool: Lowered, machine: Machine) -> Iterator[Route]:
    slides = dict(zip((DEPTH, HEIGHT, WIDTH), pool.window, strict=True))
    moving = [a for a, slide in slides.items() if not slide.is_trivial]
    if math.prod(slide.kernel for slide in pool.window) <= MOST_LISTED_TAPS:
        yield Route([AXES])
        if not pool.is_forward and pool.inner == 1 and pool.written.desc.dtype != "f32":
            yield Route([AXES, []])
    if Arg.WORKSPACE in pool.problem.inputs:
        yield Route([])
        return
    # The pass along the width, which may need transposing, meets the fewer rows.
    stages = [[axis] for axis in (moving if pool.is_forward else reversed(moving))]
    if stages:
        yield Route(stages)
    if WIDTH in moving and pool.inner < machine.lanes:
        yield Route(stages, transposes=True)


def _plan(pool: Lowered, route: Route, machine: Machine) -> PoolingPlan:
    tiles = Tiles(pool, machine.lanes)
    extents = _extents(pool, tiles, route, machine)
    all_kinds = [_kinds(tiles, axis, extents[axis]) for axis in AXES]
    kinds, cycles = [], 0.0
    for ranges in itertools.product(*all_kinds):
        places = [
            range(same.start * extent, min((same.start + 1) * extent, axis.size))
            for same, extent, axis in zip(ranges, extents, tiles.axes, strict=True)
        ]
        kinds.append(list(tiles.passes(route, places)))
        cycles += math.prod(map(len, ranges)) * sum(
            each.cycles(machine.lanes) for each in kinds[-1]
        )
    axes = []
    for index, (axis, extent, alike) in enumerate(zip(tiles.axes, extents, all_kinds, strict=True)):
        written = extent * tiles.written.axes[index][0].stride
        read = extent // axis.period * axis.advance * tiles.read.axes[index][0].stride
        steps = (
            written * size_of(tiles.written.dtype),
            read * size_of(tiles.read.dtype),
            (written if pool.is_forward else read) * size_of(pool.number_type),
        )
        axes.append(TiledAxis(alike[-1].stop, [same.start for same in alike], steps))
    # The odd line keeps the buffers from sharing cache sets.
    scratch_bytes = tiles.largest_scratch and divide_up(tiles.largest_scratch, 32) * 128 + 64
    reads_planes = pool.is_forward and pool.inner == 1 and len(route.stages) > 1
    shares = _shares(tiles, [axis.tiles for axis in axes], reads_planes, machine)
    return PoolingPlan(axes, kinds, shares, scratch_bytes, cycles / _CYCLES_A_NANOSECOND)


def _shares(tiles: Tiles, counts: Sequence[int], reads_planes: bool, machine: Machine) -> Shares:
    """The lead is one whole slab of tiles, since those that cut rows take their bytes unevenly."""
    read, written = (desc.nbytes / math.prod(counts) for desc in (tiles.read, tiles.written))
    lead = counts[WIDTH] * counts[INNER]
    # Fetching doubles the speed from memory, and costs a fifth from the last cache (on Zen 5).
    # Planes read in stages lose more without it, as the CPU fails to fetch them by itself.
    room = machine.l3_bytes // (8 if reads_planes else 4)
    is_cached = tiles.read.nbytes + tiles.written.nbytes <= room
    fits = lead * (read + written) <= machine.l2_bytes // 2
    return Shares(lead if fits and not is_cached else 0, read, written)


def _kinds(tiles: Tiles, axis: int, extent: int) -> list[range]:
    """The tiles along an axis: those with only regular places are one kind, the rest one each."""
    count, regular = divide_up(tiles.axes[axis].size, extent), tiles.regular(axis)
    first = min(divide_up(regular.start, extent), count)
    stop = max(regular.stop // extent, first)
    starts = [*range(min(first + 1, stop)), *range(stop, count), count]
    return list(itertools.starmap(range, itertools.pairwise(starts)))


def _extents(pool: Lowered, tiles: Tiles, route: Route, machine: Machine) -> list[int]:
    """Doubles a tile along each axis in turn, from the innermost, while it fits its cache."""
    sizes = [axis.size for axis in tiles.axes]
    extents = [min(axis.period, axis.size) for axis in tiles.axes]
    extents[INNER] = min(sizes[INNER], _LONG_RUN)
    is_direct = len(route.stages) == 1 and not route.transposes
    room = _DIRECT_VALUES if is_direct else machine.l1_bytes // 8

    def read(axis: int) -> int:
        slide, extent = tiles.slides[axis], extents[axis]
        if pool.is_forward:
            return min((extent - 1) * slide.stride + slide.extent, slide.source)
        return min((extent + slide.extent - 2) // slide.stride + 1, slide.result)

    def values() -> int:
        """Of the largest tensor that a tile keeps."""
        streamed = route.stages[0] if pool.is_forward and not is_direct else ()
        return math.prod(
            extents[a] if a in streamed and a != WIDTH else max(read(a), extents[a]) for a in AXES
        )

    def grow(axis: int) -> None:
        extents[axis] = min(2 * extents[axis], sizes[axis])
        if 3 * extents[axis] > 2 * sizes[axis]:
            extents[axis] = sizes[axis]

    if not is_direct:  # What two neighbours both read is worked on twice, so it must be little.
        for axis in (DEPTH, HEIGHT, WIDTH):
            slide = tiles.slides[axis]
            shared = (slide.extent - slide.stride) / (slide.stride if pool.is_forward else 1)
            is_first = bool(route.stages) and axis in route.stages[0]
            while not is_first and extents[axis] < min(6 * shared, sizes[axis]):
                grow(axis)
    if route.transposes:
        rows = extents.__getitem__ if pool.is_forward else read
        for axis in (HEIGHT, DEPTH, PLANES):
            while (
                math.prod(map(rows, (PLANES, DEPTH, HEIGHT))) < machine.lanes
                and extents[axis] < sizes[axis]
            ):
                grow(axis)
    for axis in reversed(AXES):
        while extents[axis] < sizes[axis] and 3 * values() <= 2 * room:
            grow(axis)
    return extents


IMPLEMENTATIONS: Implementations = {PoolingForward: (pooling,), PoolingBackward: (pooling,)}
