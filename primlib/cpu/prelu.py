"""PReLU's gradients in one pass, where the weights follow one run of axes. The rest is composed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import FLOAT_TYPES, DataType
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

    @property
    def sums(self) -> MemoryDesc:
        """Those of each part, for each channel."""
        if self.inner == 1:
            return MemoryDesc((1, math.ceil(self.outer / self.part), self.channels), "f32")
        return MemoryDesc((1, self.outer * math.ceil(self.inner / self.part), self.channels), "f32")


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


def _planned(problem: Problem[Any], data: Sequence[Arg], machine: Machine) -> PreluPlan:
    decline_types(problem, "f64")
    src, kept = problem[Arg.SRC], problem[Arg.WEIGHTS].dims
    if not src.format or src.size in (0, math.prod(kept)):
        raise Declined("src has no tag, or no two values share a weight")
    if any(problem[arg] != src.with_format(src.format) for arg in data):
        raise Declined("the data are not dense in one layout and type")
    outer, channels, inner, block = _sizes(src, kept)
    streams = machine.outgrows_caches(len(data) * src.nbytes) and (
        inner > 1 or channels <= _LONGEST_STREAMED_ROW
    )
    piece = _STREAMED_PIECE if streams else _PIECE if block == 1 else _BLOCKED_PIECE
    part = LONGEST_RUN if inner == 1 else min(inner, piece)
    return PreluPlan(src.dtype, outer, channels, inner, block, part, streams)


def _slopes(problem: Problem[Any]) -> MemoryDesc:
    format = problem[Arg.SRC].format
    return problem[Arg.WEIGHTS].with_format(format and format._replace(blocks=()), "f32")


def fused(problem: Problem[PreluBackward], machine: Machine) -> Program:
    problem = problem.settled()
    plan = _planned(problem, _DATA, machine)
    sums = View(Temporary(plan.sums.nbytes), plan.sums)
    total = Fold(sums, (), View(Arg.DIFF_WEIGHTS, MemoryDesc((1, plan.channels), "f32")), "sum")
    step = Step(machine.kernel("PreluGradient", plan), (*_DATA, Arg.WEIGHTS, sums.buffer))
    problem = problem.using(dict.fromkeys((Arg.WEIGHTS, Arg.DIFF_WEIGHTS), _slopes(problem)))
    return Program(f"{machine.isa}:fused", problem.descs, [step, *fold_steps(machine, total)])


def in_padded_blocks(problem: Problem[PreluForward], machine: Machine) -> Program:
    """dst is the gradient that src itself would give, and that kernel takes whole blocks."""
    problem = problem.settled()
    src = problem[Arg.SRC]
    if src.padded_dims == src.dims or src.dtype not in FLOAT_TYPES:
        raise Declined("src has no padding, or is not of a float type")
    plan = _planned(problem, (Arg.SRC, Arg.DST), machine)
    buffers = Arg.SRC, Arg.SRC, Arg.DST, Arg.WEIGHTS, Temporary(plan.sums.nbytes)
    step = Step(machine.kernel("PreluGradient", plan), buffers)
    problem = problem.using({Arg.WEIGHTS: _slopes(problem)})
    return Program(f"{machine.isa}:blocks", problem.descs, [step])


IMPLEMENTATIONS: Implementations = {
    PreluForward: (in_padded_blocks, composed),
    PreluBackward: (fused, composed),
}
