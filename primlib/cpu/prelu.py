"""PReLU's gradients in one pass, where the weights follow one run of axes. The rest is composed."""

import math
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Step, Temporary, decline_types
from primlib.core.stages import View
from primlib.cpu.channel_blocks import channel_blocks
from primlib.cpu.composite import LONGEST_RUN, composed, fold_steps
from primlib.cpu.machine import Machine
from primlib.ops.composite import Fold
from primlib.ops.folds import alternating_runs
from primlib.ops.prelu import PreluBackward, PreluForward

_DATA = Arg.SRC, Arg.DIFF_DST, Arg.DIFF_SRC
# A few microseconds of work.
_PIECE = 16384
# As many as 32 sums in f32 take without drifting.
_BLOCKED_PIECE = 4096
# In f32, a few bursts and the most that an outlet takes: see src_cpp/tiles/outlet.h.
_STREAMED_PIECE, _LONGEST_STREAMED_ROW = 1024, 4096


class PreluPlan(NamedTuple):
    """See src_cpp/kernels/prelu_gradient.cpp."""

    dtype: DataType
    outer: int
    channels: int
    inner: int
    block: int
    part: int
    streams: bool


def _sizes(src: MemoryDesc, kept: Dims) -> tuple[int, int, int, int]:
    """Outer, channels, inner and block."""
    if (blocks := channel_blocks(src)) and math.prod(kept) == kept[1] == blocks.channels:
        return blocks.samples, blocks.channels, blocks.pixels * blocks.block, blocks.block
    match [] if not src.format or src.format.blocks else alternating_runs(src, kept):
        case [channels, inner, 1]:
            return 1, channels, inner, 1
        case [1, outer, channels]:
            return outer, channels, 1, 1
        case [1, outer, channels, inner, 1]:
            return outer, channels, inner, 1
    raise Declined("the axes of the weights do not lie side by side in src")


def fused(problem: Problem[PreluBackward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = problem.settled()
    src, kept = problem[Arg.SRC], problem[Arg.WEIGHTS].dims
    if not src.format or src.size in (0, math.prod(kept)):
        raise Declined("src has no tag, or no two values share a weight")
    if any(problem[arg] != src.with_format(src.format) for arg in _DATA):
        raise Declined("src and the two gradients are not dense in one layout and type")
    outer, channels, inner, block = _sizes(src, kept)
    streams = machine.outgrows_caches(3 * src.nbytes) and (
        inner > 1 or channels <= _LONGEST_STREAMED_ROW
    )
    piece = _STREAMED_PIECE if streams else _PIECE if block == 1 else _BLOCKED_PIECE
    part, padded = LONGEST_RUN if inner == 1 else min(inner, piece), channels + -channels % block
    parts = math.ceil(outer / part) if inner == 1 else outer * math.ceil(inner / part)
    partial = MemoryDesc((1, parts, padded), "f32")
    sums = View(Temporary(partial.nbytes), partial)
    plan = PreluPlan(src.dtype, outer, channels, inner, block, part, streams)
    kernel = machine.kernel("PreluGradient", plan)
    total = Fold(sums, (), View(Arg.DIFF_WEIGHTS, MemoryDesc((1, padded), "f32")), "sum")
    steps = [Step(kernel, (*_DATA, Arg.WEIGHTS, sums.buffer)), *fold_steps(machine, total)]
    slopes = problem[Arg.WEIGHTS].with_format(src.format, "f32")
    problem = problem.using({Arg.WEIGHTS: slopes, Arg.DIFF_WEIGHTS: slopes})
    return Program(f"{machine.isa}:fused", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {PreluForward: (composed,), PreluBackward: (fused, composed)}
