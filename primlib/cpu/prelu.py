"""PReLU's gradients in one pass, where the weights follow one run of axes. The rest is composed."""

import math
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Step, Temporary, decline_types
from primlib.core.stages import View
from primlib.cpu.composite import LONGEST_RUN, composed, fold_steps
from primlib.cpu.machine import Machine
from primlib.ops.composite import Fold
from primlib.ops.folds import alternating_runs
from primlib.ops.prelu import PreluBackward, PreluForward

_DATA = Arg.SRC, Arg.DIFF_DST, Arg.DIFF_SRC
# A few microseconds of work.
_PIECE = 16384
# In f32, a few bursts and the most that an outlet takes: see src_cpp/tiles/outlet.h.
_STREAMED_PIECE, _LONGEST_STREAMED_ROW = 1024, 4096


class PreluPlan(NamedTuple):
    """See src_cpp/kernels/prelu_gradient.cpp."""

    dtype: DataType
    outer: int
    channels: int
    inner: int
    part: int
    streams: bool


def fused(problem: Problem[PreluBackward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = problem.settled()
    src, kept = problem[Arg.SRC], problem[Arg.WEIGHTS].dims
    if not src.format or src.format.blocks or src.size in (0, math.prod(kept)):
        raise Declined("src has blocks, or no two values share a weight")
    if any(problem[arg] != src.with_format(src.format) for arg in _DATA):
        raise Declined("src and the two gradients are not dense in one layout and type")
    match alternating_runs(src, kept):
        case [channels, inner, 1]:
            outer = 1
        case [1, outer, channels]:
            inner = 1
        case [1, outer, channels, inner, 1]:
            pass
        case _:
            raise Declined("the axes of the weights do not lie side by side in src")
    streams = machine.outgrows_caches(3 * src.nbytes) and (
        inner > 1 or channels <= _LONGEST_STREAMED_ROW
    )
    part = LONGEST_RUN if inner == 1 else min(inner, _STREAMED_PIECE if streams else _PIECE)
    parts = math.ceil(outer / part) if inner == 1 else outer * math.ceil(inner / part)
    partial = MemoryDesc((1, parts, channels), "f32")
    sums = View(Temporary(partial.nbytes), partial)
    plan = PreluPlan(src.dtype, outer, channels, inner, part, streams)
    kernel = machine.kernel("PreluGradient", plan)
    total = Fold(sums, (), View(Arg.DIFF_WEIGHTS, MemoryDesc((1, channels), "f32")), "sum")
    steps = [Step(kernel, (*_DATA, Arg.WEIGHTS, sums.buffer)), *fold_steps(machine, total)]
    slopes = problem[Arg.WEIGHTS].with_format(src.format, "f32")
    problem = problem.using({Arg.WEIGHTS: slopes, Arg.DIFF_WEIGHTS: slopes})
    return Program(f"{machine.isa}:fused", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {PreluForward: (composed,), PreluBackward: (fused, composed)}
