"""The passes that src_cpp/kernels/pooling.cpp makes over one tile, and what they cost."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from primlib.core.dtypes import DataType, size_of
from primlib.core.loops import Box, Loop, fused
from primlib.core.memory_desc import MemoryDesc
from primlib.cpu import passes
from primlib.cpu.pooling_axes import Axis, Run
from primlib.ops.window import Slide

Reduction: TypeAlias = Literal["sum", "max", "numbered_max", "merged_max", "routed", "scatter"]

MOST_LISTED_TAPS = 64
"""A sweep that has more must have them along one axis."""

# Cycles on Zen 5: of a tap and of the rest, for a vector of results; of a call; of a moved vector.
_TAP_CYCLES = {"sum": 0.6, "max": 0.8, "numbered_max": 1.6, "merged_max": 4, "routed": 1.6}
_RESULT_CYCLES, _CALL_CYCLES, _MOVE_CYCLES, _SCATTER_CYCLES = 2.5, 30, 3.5, 2.5
_SLOTS = 4
_ENOUGH_VECTORS = 16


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
    columns: int
    taps: Sequence[tuple[int, int]]
    repeats: int = 1
    step: tuple[int, int] = (0, 0)
    scale: float = 1.0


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
        elif self.sweep and self.sweep.reduction == "scatter":
            work = self.sweep.rows.size * (self.sweep.columns + 4) * _SCATTER_CYCLES
        elif self.sweep:
            vectors = self.sweep.rows.size * -(-self.sweep.columns // lanes)
            taps = len(self.sweep.taps) * self.sweep.repeats
            each = taps * _TAP_CYCLES[self.sweep.reduction] + _RESULT_CYCLES
            work = (vectors + -vectors % _SLOTS) * each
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
            name = "numbered_max" if reduction == "merged_max" and not taps else reduction
            scale = math.prod(run.scale for run in runs)
            outer = list(fused(loops))
            columns = outer.pop().size if outer and outer[-1].strides == (1, 1) else 1
            rows = self._take_rows(outer, columns)
            sweep = Sweep(name, *self._types(to, source), rows, columns, taps, repeats, step, scale)
            self._add(to, source, Box(offsets, tuple(outer)), sweep)

    def zero(self, to: Part) -> None:
        sweep = Sweep("sum", *self._types(to, to), Loop(1, (0, 0)), 1, [])
        outer = list(
            fused(
                Loop(len(held), (out, 0)) for held, out in zip(to.places, to.strides, strict=True)
            )
        )
        columns = outer.pop().size if outer and outer[-1].strides[0] == 1 else 1
        rows = self._take_rows(outer, columns)
        self._add(
            to,
            to,
            Box((to.desc.offset, 0), tuple(outer)),
            sweep._replace(rows=rows, columns=columns),
        )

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
        columns = outer.pop() if outer and outer[-1].strides[1] == 1 else Loop(1, (0, 0))
        rows = outer.pop() if outer else Loop(1, (0, 0))
        taps, step = [(offset, 0) for offset in offsets], (columns.strides[0], 0)
        sweep = Sweep("scatter", *self._types(to, source), rows, columns.size, taps, step=step)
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

    def _take_rows(self, loops: list[Loop], columns: int) -> Loop:
        """The innermost loop that gives a sweep enough to do; else the longest."""
        if not loops:
            return Loop(1, (0, 0))
        enough = -(-_ENOUGH_VECTORS * self._lanes // max(columns, self._lanes))
        return loops.pop(max(range(len(loops)), key=lambda at: (min(loops[at].size, enough), at)))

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
