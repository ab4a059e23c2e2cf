"""The ways through a tile of a pooling, whose axes are (planes, depth, height, width, inner).

Vectors lie along `inner`, and along the width too where windows slide by one or two values.
Otherwise a tile with few inner values is transposed for its pass along the width, so that they lie
across its rows.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc, dense
from primlib.core.tags import Format
from primlib.cpu import pooling_axes
from primlib.cpu.pooling_axes import Axis, unchanged
from primlib.cpu.pooling_passes import Part, Passes, Reduction
from primlib.ops.pooling import Lowered
from primlib.ops.window import Slide

PLANES, DEPTH, HEIGHT, WIDTH, INNER = AXES = range(5)
_WRITTEN, _READ, _WORKSPACE, _SCRATCH = range(4)
_PLAIN, _TRANSPOSED = Format.row_major(5), Format((WIDTH, INNER, PLANES, DEPTH, HEIGHT))


class Route(NamedTuple):
    stages: Sequence[Sequence[int]]
    """The axes that each stage reduces. One with none converts; with no stage, it scatters."""
    transposes: bool = False


class Tiles:
    """Plans the passes of any tile of one problem."""

    def __init__(self, pool: Lowered, lanes: int) -> None:
        planes, inner = (Slide(source=size, result=size) for size in (pool.planes, pool.inner))
        self.slides = planes, *pool.window, inner
        self._pool, self._lanes = pool, lanes
        self._is_max = pool.problem.op.algorithm == "max"
        self._is_numbered = Arg.WORKSPACE in pool.problem
        self._shares = [functools.partial(self._share, slide) for slide in self.slides]
        self._is_even = self._is_max or all(
            share(0) == share(slide.result - 1) == 1 / slide.kernel
            for share, slide in zip(self._shares, self.slides, strict=True)
        )
        self.axes = [self._axis(axis) for axis in AXES]
        sizes = [slide.source if pool.is_forward else slide.result for slide in self.slides]
        self.read = MemoryDesc(sizes, pool.read.desc.dtype)
        self.written = MemoryDesc([axis.size for axis in self.axes], pool.written.desc.dtype)
        self.largest_scratch = 0

    def regular(self, axis: int) -> range:
        """The places along an axis on which tiles a period apart have the same passes."""
        slide = self.slides[axis]
        if self._pool.is_forward or self._is_even:
            return self.axes[axis].regular
        return pooling_axes.spanned_only_by(slide, pooling_axes.whole_windows(slide))

    def reach(self, route: Route, axis: int, places: range) -> range:
        """What `places` read along an axis."""
        if not route.stages:
            return pooling_axes.spanning(self.slides[axis], places[0], places[-1])
        return self.axes[axis].span(self.axes[axis].runs(places))

    def passes(self, route: Route, places: Sequence[range]) -> Passes:
        passes = Passes(self.slides, self._pool.number_type, self._lanes)
        reach = [self.reach(route, axis, places[axis]) for axis in AXES]
        written = _part(_WRITTEN, self.written, places)
        source = _part(_READ, self.read, [held or range(1) for held in reach])
        if not route.stages:
            self._scatter(passes, written, source if all(reach) else None)
            return passes
        if not self._pool.is_forward and not self._is_even:
            scaled = self._scratch(source, source.places)
            passes.reduce(
                Reduction.SUM,
                scaled,
                source,
                list(map(pooling_axes.shares, self.slides, self._shares)),
            )
            source = scaled
        for index, stage in enumerate(route.stages):
            is_last, transposes = (
                index + 1 == len(route.stages),
                route.transposes and WIDTH in stage,
            )
            held = [places[axis] if axis in stage else source.places[axis] for axis in AXES]
            axes = [self.axes[a] if a in stage else unchanged(held[a].stop) for a in AXES]
            reduction = self._reduction(index) if stage else Reduction.SUM
            if transposes:
                turned = self._scratch(source, source.places, source.desc.dtype, _TRANSPOSED)
                passes.move(turned, source, reduction is Reduction.MERGED_MAX)
                dtype = written.desc.dtype if is_last else "f32"
                source = self._scratch(turned, held, dtype, _TRANSPOSED)
                passes.reduce(reduction, source, turned, axes)
            result = written if is_last else self._scratch(source, held)
            if transposes:
                passes.move(result, source, self._is_numbered)
            else:
                passes.reduce(reduction, result, source, axes)
            source = result
        return passes

    def _scatter(self, passes: Passes, written: Part, source: Part | None) -> None:
        held = list(written.places)
        for axis, results in enumerate(source.places if source else ()):
            slide = self.slides[axis]
            first, last = (at * slide.stride - slide.before for at in (results[0], results[-1]))
            held[axis] = range(
                min(first, held[axis].start), max(last + slide.extent, held[axis].stop)
            )
        sums = written
        if written.desc.dtype != "f32" or held != list(written.places):
            sums = self._scratch(written, held)
        passes.zero(sums)
        if source:
            passes.scatter(sums, source)
        if sums is not written:
            passes.reduce(Reduction.SUM, written, sums, [unchanged(places.stop) for places in held])

    def _scratch(
        self, other: Part, places: Sequence[range], dtype: DataType = "f32", format: Format = _PLAIN
    ) -> Part:
        """A buffer that `other` does not lie in. There are two, each with one for its numbers."""
        tensor = _SCRATCH + 2 * (other.tensor == _SCRATCH)
        dims = tuple(map(len, places))
        self.largest_scratch = max(self.largest_scratch, math.prod(dims))
        return Part(tensor, tensor + 1, dense(dims, dtype, format), places)

    def _reduction(self, stage: int) -> Reduction:
        if not self._is_numbered:
            return Reduction.MAX if self._is_max else Reduction.SUM
        return (
            Reduction.ROUTED
            if not self._pool.is_forward
            else Reduction.MERGED_MAX
            if stage
            else Reduction.NUMBERED_MAX
        )

    def _share(self, slide: Slide, result: int) -> float:
        return 1 if self._is_max else 1 / self._pool.problem.op.divisor(slide, result)

    def _axis(self, axis: int) -> Axis:
        slide, share = self.slides[axis], self._shares[axis]
        if self._pool.is_forward:
            return pooling_axes.forward(slide, share)
        return pooling_axes.backward(slide, share(0) if self._is_even else 1, self._is_max)


def _part(tensor: int, whole: MemoryDesc, places: Sequence[range]) -> Part:
    desc = whole.submemory(list(map(len, places)), [each.start for each in places])
    return Part(tensor, _WORKSPACE, desc, places)
