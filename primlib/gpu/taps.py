"""Plans kernels that slide a window over a source. taps.cuh explains the terms."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.layout import Factor, divide_up
from primlib.core.loops import Loop, fused
from primlib.core.memory_desc import Dims, MemoryDesc, dense
from primlib.core.program import Step, Temporary
from primlib.core.stages import View
from primlib.core.tags import Format
from primlib.gpu.device import Device, Geometry, Launch
from primlib.gpu.elementwise import in_fragments, packed_operands
from primlib.gpu.formula import FRAGMENT_BYTES, Operands, by_alignment
from primlib.gpu.source import build, definitions, nest_words
from primlib.ops.product import strides_of
from primlib.ops.window import Window

_THREADS = 256
# All of a 3x3 window. With more, the addresses of the taps spill from the registers.
_MOST_TAPS = 9


class Slider(NamedTuple):
    """The loops of a window over `source`, which is (N, G, C, D, H, W) and strided."""

    source: MemoryDesc
    window: Window

    @property
    def is_padded(self) -> list[bool]:
        return [slide.before > 0 or slide.overhang > 0 for slide in self.window]

    def origin(self) -> tuple[int, ...]:
        """The offset of the first window's first tap, and its coordinates."""
        starts = [-slide.before for slide in self.window]
        shift = sum(map(int.__mul__, starts, strides_of(self.source)[3:]))
        return self.source.offset + shift, *starts

    def pixels(self) -> list[Loop]:
        """Over the result's three axes, each with the strides that `origin` has offsets for."""
        return self._loops([(slide.result, slide.stride) for slide in self.window])

    def taps(self) -> list[Loop]:
        return self._loops([(slide.kernel, slide.dilation) for slide in self.window])

    def across(self, size: int, axis: int | None) -> Loop:
        """Along one of the first three axes of the source, or along none."""
        return Loop(size, (0 if axis is None else strides_of(self.source)[axis], 0, 0, 0))

    def _loops(self, runs: Sequence[tuple[int, int]]) -> list[Loop]:
        # A coordinate that is never checked stands still, so that more loops fuse.
        strides, checked = strides_of(self.source)[3:], self.is_padded
        return [
            Loop(size, (step * strides[axis], *(step * checked[i] * (i == axis) for i in range(3))))
            for axis, (size, step) in enumerate(runs)
        ]


class Sweep(NamedTuple):
    """What the threads of a launch do."""

    origin: Sequence[int]
    threads: Sequence[Loop]
    """With the strides of the operands and of the coordinates."""
    taps: Sequence[Loop]
    """Those that each thread unrolls, as the `Move`s of taps.cuh."""
    summed: Sequence[Loop] = ()
    """The `Move`s of a loop in each thread."""


def joined(loops: Sequence[Loop], before: Sequence[Dims], after: Sequence[Dims] = ()) -> list[Loop]:
    """A `Slider`'s loops, with other tensors' strides before and after those of the source."""
    result = []
    for axis, (size, (source, *coordinates)) in enumerate(loops):
        first, last = ([each[axis] for each in side] for side in (before, after))
        result.append(Loop(size, (*first, source, *last, *coordinates)))
    return result


def unrolled_count(loops: Sequence[Loop]) -> int:
    """How many of the last loops a thread unrolls."""
    sizes = itertools.accumulate((loop.size for loop in reversed(loops)), int.__mul__)
    return sum(size <= _MOST_TAPS for size in sizes)


def room(dims: Dims, dtype: DataType, order: Sequence[int], aligned_from: int = 0) -> View:
    """A temporary with its axes in `order`. The last `aligned_from` fill whole fragments."""
    desc = dense(dims, dtype, Format(tuple(order)))
    if aligned_from:
        strides, inner = list(strides_of(desc)), order[-aligned_from:]
        stride = divide_up(math.prod(dims[axis] for axis in inner), 8) * 8
        for axis in reversed(order[:-aligned_from]):
            strides[axis], stride = stride, stride * dims[axis]
        desc = desc.with_axes(
            dims, tuple((Factor(*each),) for each in zip(dims, strides, strict=True))
        )
    return View(Temporary(desc.nbytes), desc)


def sweep_step(
    device: Device, file: str, operands: Operands, slider: Slider, sweep: Sweep, tail: Sequence[int]
) -> Step:
    """`tail` is what the kernel's arguments hold after the nests and the window."""
    count = len(operands.views)
    inner, *outer = fused(sweep.threads)[::-1] or [Loop(1, (0,) * len(sweep.origin))]
    summed = fused(sweep.summed)[::-1] or (Loop(1, (0,) * 5),)
    taps = [
        [
            sum(i * loop.strides[part] for i, loop in zip(at, sweep.taps, strict=True))
            for part in range(5)
        ]
        for at in itertools.product(*(range(loop.size) for loop in sweep.taps))
    ]
    # A move's second tensor is the output or operand 2; holding both to it is always safe.
    moves = [
        Loop(0, (other, source, other, *[0] * count)[:count])
        for source, other, *_ in (*taps, *(loop.strides for loop in summed))
    ]
    walked = [Loop(size, strides[:count]) for size, strides in (inner, *outer)] + moves

    def launch(aligned: bool) -> Launch:
        may_pack = aligned and not any(inner.strides[count:])
        width = FRAGMENT_BYTES // max(operands.item_bytes) if may_pack else 1
        while width > 1 and not all(packed_operands(width, sweep.origin[:count], walked)[:2]):
            width //= 2
        constants = {
            "kThreads": _THREADS,
            "kLoops": 1 + len(outer),
            "kSumLoops": len(summed),
            "kTaps": len(taps),
            "kPaddedAxes": sum(
                is_padded << axis for axis, is_padded in enumerate(slider.is_padded)
            ),
        }
        prelude = operands.prelude(width, packed_operands(width, sweep.origin[:count], walked))
        threads = nest_words(sweep.origin, (in_fragments(inner, width), *outer))
        sources = (slide.source for slide in slider.window)
        words = [*threads, inner.size, *inner.strides[:count], *sources, *itertools.chain(*taps)]
        if tail:
            words += [*nest_words((0,) * 5, summed), *tail]
        geometry = Geometry(divide_up(threads[0], _THREADS), _THREADS)
        return build(device, file, prelude + definitions(constants), geometry, words)

    return Step(by_alignment(launch), tuple(view.buffer for view in operands.views))
