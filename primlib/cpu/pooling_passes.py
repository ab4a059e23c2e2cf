"""The passes that src_cpp/kernels/pooling.cpp makes over one tile, and what they cost."""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.dtypes import DataType, size_of
from primlib.core.layout import divide_up
from primlib.core.loops import Box, Loop, fused
from primlib.core.memory_desc import MemoryDesc
from primlib.cpu import passes
from primlib.cpu.pooling_axes import Axis, Run
from primlib.ops.window import Slide


class Reduction(enum.IntEnum):
    SUM = 0
    MAX = 1
    NUMBERED_MAX = 2
    MERGED_MAX = 3
    """Of maxima along other axes, with their numbers."""
    ROUTED = 4
    """The sum of the gradients whose number is their tap's."""
    SCATTER = 5


MOST_LISTED_TAPS = 15
"""A sweep that has more must have them along one axis."""

# Cycles on Zen 5, for a vector of results: of a tap, by the reduction, and of the rest. Sweeps of
# more taps than are unrolled take twice as long.
_TAP_CYCLES, _RESULT_CYCLES, _UNROLLED_TAPS = (0.6, 0.7, 1.2, 2.2, 1.2), 1.5, 9
# Of a call, of a vector that is transposed, and of a value that is scattered.
_CALL_CYCLES, _MOVE_CYCLES, _SCATTER_CYCLES = 30, 4.5, 3
_ENOUGH_VECTORS = 16
# Vectors of every other value are written quickly only under masks, which come with these lanes.
_MASKED_LANES = 16
_ONCE = Loop(1, (1, 1))


class Part(NamedTuple):
    """Some places of a tensor, and the numbers of the taps that go with their values."""

    tensor: int
    numbers: int
    desc: MemoryDesc
    places: Sequence[range]

    @property
    def strides(self) -> Sequence[int]:
        return self.desc.strides or ()

    def offset(self, index: Sequence[int]) -> int:
        steps = zip(index, self.places, self.strides, strict=True)
        return self.desc.offset + sum([(at - held.start) * stride for at, held, stride in steps])


class Sweep(NamedTuple):
    """See src_cpp/tiles/window_sweep.h. A tap is an offset and a number."""

    reduction: Reduction
    to_dtype: DataType
    from_dtype: DataType
    number_dtype: DataType
    rows: Loop
    columns: Loop
    taps: Sequence[tuple[int, int]]
    repeats: int = 1
    step: tuple[int, int] = (0, 0)
    scale: float = 1.0

    def cycles(self, lanes: int) -> float:
        if self.reduction is Reduction.SCATTER:
            return self.rows.size * (self.columns.size + 4) * _SCATTER_CYCLES
        taps, (to_step, from_step) = len(self.taps) * self.repeats, self.columns.strides
        if self.columns.size == 1 and self.step[0] == 1 and self.reduction <= Reduction.MAX:
            return self.rows.size * (taps / lanes + _MOVE_CYCLES)
        each = taps * _TAP_CYCLES[self.reduction] * max(from_step, 1) + _RESULT_CYCLES * to_step
        is_unrolled = taps <= (_UNROLLED_TAPS if from_step == to_step else 4)
        if self.repeats > 1 and self.columns.size > 4 * lanes and self.reduction <= Reduction.MAX:
            is_unrolled = from_step == 1
        if lanes < _MASKED_LANES and self.columns.size < lanes:
            is_unrolled = False
        return (
            self.rows.size * divide_up(self.columns.size, lanes) * each * (1 if is_unrolled else 2)
        )


class Pass(NamedTuple):
    tensors: Sequence[int]
    item_bytes: Sequence[int]
    nest: Box
    sweep: Sweep | None = None
    move: passes.Pass | None = None

    def cycles(self, lanes: int) -> float:
        if self.move:
            rows, columns = self.move.rows.size, self.move.columns.size
            work = self.move.layers.size * max(rows, 3) * max(columns, 3) / lanes * _MOVE_CYCLES
        elif self.sweep:
            work = self.sweep.cycles(lanes)
        return math.prod(loop.size for loop in self.nest.loops) * (work + _CALL_CYCLES)


class Passes(list[Pass]):
    """Those of one tile."""

    def __init__(self, slides: Sequence[Slide], number_type: DataType, lanes: int) -> None:
        self._slides, self._number_type, self._lanes = slides, number_type, lanes

    def reduce(self, reduction: Reduction, to: Part, source: Part, axes: Sequence[Axis]) -> None:
        """A sweep for each choice of a run on every axis."""
        kernels = [slide.kernel for slide in self._slides]
        units = [math.prod(kernels[place + 1 :]) for place in range(len(kernels))]
        steps = [
            (axis.spacing * stride, axis.number_step * unit)
            for axis, stride, unit in zip(axes, source.strides, units, strict=True)
        ]
        for runs in itertools.product(*map(Axis.runs, axes, to.places)):
            loops: list[Loop] = []
            for run, axis, out, stride in zip(runs, axes, to.strides, source.strides, strict=True):
                loops += (
                    Loop(run.periods, (axis.period * out, axis.advance * stride)),
                    Loop(run.width, (out, 0)),
                )
            offsets = (
                to.offset([run.written for run in runs]),
                source.offset([run.read for run in runs]),
            )
            first = sum(run.number * unit for run, unit in zip(runs, units, strict=True))
            taps, repeats, step = _taps(runs, steps, first)
            name = Reduction.SUM if reduction is Reduction.ROUTED and not taps else reduction
            name = Reduction.NUMBERED_MAX if name is Reduction.MERGED_MAX and not taps else name
            scale = math.prod(run.scale for run in runs)
            outer, rows, columns = self._split(loops, to, name)
            sweep = Sweep(name, *self._types(to, source), rows, columns, taps, repeats, step, scale)
            self._add(to, source, Box(offsets, outer), sweep)

    def zero(self, to: Part) -> None:
        loops = [
            Loop(len(held), (out, out)) for held, out in zip(to.places, to.strides, strict=True)
        ]
        outer, rows, columns = self._split(loops, to, Reduction.SUM)
        sweep = Sweep(Reduction.SUM, *self._types(to, to), rows, columns, [])
        self._add(to, to, Box((to.desc.offset,) * 2, outer), sweep)

    def scatter(self, to: Part, source: Part) -> None:
        """Adds each gradient to the maximum of its window. `to` holds the windows' padding too."""
        loops, origin, offsets = [], [], [0]
        for slide, held, out, stride in zip(
            self._slides, source.places, to.strides, source.strides, strict=True
        ):
            loops.append(Loop(len(held), (stride, slide.stride * out)))
            origin.append(held.start * slide.stride - slide.before)
            offsets = [
                at + tap * slide.dilation * out for at in offsets for tap in range(slide.kernel)
            ]
        outer = [Loop(size, strides[::-1]) for size, strides in fused(loops)]
        columns = outer.pop() if outer and outer[-1].strides[1] == 1 else _ONCE
        rows, taps = outer.pop() if outer else _ONCE, [(offset, 0) for offset in offsets]
        sweep = Sweep(Reduction.SCATTER, *self._types(to, source), rows, columns, taps)
        self._add(to, source, Box((to.offset(origin), source.desc.offset), tuple(outer)), sweep)

    def move(self, to: Part, source: Part, with_numbers: bool) -> None:
        pairs = [((to.tensor, source.tensor), size_of(to.desc.dtype))]
        pairs += [((to.numbers, source.numbers), size_of(self._number_type))] * with_numbers
        for move in passes.move(passes.Part(0, to.desc), passes.Part(1, source.desc)):
            self.extend(
                Pass(tensors, (size, size), move.tiles, move=move) for tensors, size in pairs
            )

    def _types(self, to: Part, source: Part) -> tuple[DataType, DataType, DataType]:
        return to.desc.dtype, source.desc.dtype, self._number_type

    def _split(
        self, loops: Sequence[Loop], to: Part, reduction: Reduction
    ) -> tuple[tuple[Loop, ...], Loop, Loop]:
        """The outer loops; the innermost that gives a sweep enough rows; and its columns."""
        outer, vector_steps = list(fused(loops)), [(1, 1), (1, 2), (1, 0)]
        writes_only_f32 = to.desc.dtype == "f32" and reduction in (Reduction.SUM, Reduction.ROUTED)
        if self._lanes == _MASKED_LANES and writes_only_f32:
            vector_steps.append((2, 1))
        columns = outer.pop() if outer and outer[-1].strides in vector_steps else _ONCE
        enough = divide_up(_ENOUGH_VECTORS * self._lanes, max(columns.size, self._lanes))
        best = max(
            range(len(outer)), key=lambda at: (min(outer[at].size, enough), at), default=None
        )
        rows = _ONCE if best is None else outer.pop(best)
        return tuple(outer), rows, columns

    def _add(self, to: Part, source: Part, box: Box, sweep: Sweep) -> None:
        tensors = to.tensor, source.tensor, to.numbers, source.numbers
        sizes = [size_of(dtype) for dtype in (*self._types(to, source), self._number_type)]
        nest = Box(box.offsets * 2, tuple(Loop(size, strides * 2) for size, strides in box.loops))
        self.append(Pass(tensors, sizes, nest, sweep))


def _taps(
    runs: Sequence[Run], steps: Sequence[tuple[int, int]], first_number: int
) -> tuple[list[tuple[int, int]], int, tuple[int, int]]:
    """The list of a sweep's taps, and how often and at what step it repeats."""
    taps = [(0, first_number)]
    if not all(run.taps for run in runs):
        return [], 1, (0, 0)
    for run, (offset, number) in zip(runs, steps, strict=True):
        if run.taps > MOST_LISTED_TAPS:
            return taps, run.taps, (offset, number)
        taps = [(at + i * offset, n + i * number) for at, n in taps for i in range(run.taps)]
    return taps, 1, (0, 0)
