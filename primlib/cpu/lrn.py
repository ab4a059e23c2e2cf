"""Local response normalisation on the CPU."""

import math
from typing import Any, NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Step, decline_types
from primlib.cpu.channel_blocks import ChannelBlocks, channel_blocks
from primlib.cpu.elementwise import zero_padding_steps
from primlib.cpu.machine import Machine
from primlib.ops.lrn import LrnBackward, LrnForward, Windows, windows

# Shorter planes are quicker in a tile, which takes several at once.
_LONG_PLANE = 128


class LrnPlan(NamedTuple):
    """See src_cpp/kernels/lrn.cpp."""

    dtype: DataType
    is_backward: bool
    scale: float
    beta: float
    k: float
    windows: Windows
    streams: bool


class BlocksPlan(NamedTuple):
    """See src_cpp/kernels/lrn_blocks.cpp."""

    blocks: ChannelBlocks
    dtype: DataType
    scale: float
    k: float


def in_blocks(problem: Problem[LrnForward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem, op = problem.settled(), problem.op
    src = problem[Arg.SRC]
    blocks, pixels = channel_blocks(src), math.prod(src.dims[2:])
    if src == MemoryDesc(src.dims, src.dtype) and pixels >= _LONG_PLANE:
        blocks = ChannelBlocks(src.dims[0], src.dims[1], pixels, block=1)
    if not blocks or problem[Arg.DST] != src:
        raise Declined("src and dst do not have planar or blocked channels, in one layout and type")
    if (op.algorithm, op.local_size, op.beta) != ("across_channels", 5, 0.75):
        raise Declined("the window is not five channels, or beta is not 0.75")
    kernel = machine.kernel("LrnBlocks", BlocksPlan(blocks, src.dtype, op.scale(src.rank), op.k))
    return Program(f"{machine.isa}:blocks", problem.descs, [Step(kernel, (Arg.SRC, Arg.DST))])


def tiled(problem: Problem[Any], machine: Machine) -> Program:
    decline_types(problem, "f64")
    op, src = problem.op, problem[Arg.SRC]
    problem, shape = windows(problem)
    dtype = src.dtype if all(problem[arg].dtype == src.dtype for arg in op.roles) else "f32"
    descs = {arg: problem[arg].with_dtype(dtype) for arg in op.roles}
    streams = machine.outgrows_caches(sum(desc.nbytes for desc in descs.values()))
    is_backward = Arg.DIFF_SRC in problem
    plan = LrnPlan(dtype, is_backward, op.scale(src.rank), op.beta, op.k, shape, streams)
    (result,) = problem.outputs
    steps = [Step(machine.kernel("Lrn", plan), tuple(descs))]
    steps += zero_padding_steps(machine, result, descs[result])
    return Program(f"{machine.isa}:tiled", descs, steps)


IMPLEMENTATIONS: Implementations = {LrnForward: (in_blocks, tiled), LrnBackward: (tiled,)}
