"""Shuffle of channels that lie in blocks, in one pass. The rest is composed."""

from typing import Any, NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Step, decline_types
from primlib.cpu.channel_blocks import ChannelBlocks, channel_blocks
from primlib.cpu.composite import composed
from primlib.cpu.machine import Machine
from primlib.ops.shuffle import ShuffleBackward, ShuffleForward


class ShufflePlan(NamedTuple):
    """See src_cpp/kernels/shuffle_blocks.cpp."""

    blocks: ChannelBlocks
    rows: int
    """Of the matrix of the channels that are read."""
    item_bytes: int


def in_blocks(problem: Problem[Any], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem, op = problem.settled(), problem.op
    given, result = (problem[arg] for arg in op.roles)
    blocks = channel_blocks(given)
    if not blocks or op.axis % given.rank != 1 or given != result:
        raise Declined("the axis is not one of blocked channels, in one layout and type")
    rows = blocks.channels // op.group_size if isinstance(op, ShuffleForward) else op.group_size
    kernel = machine.kernel("ShuffleBlocks", ShufflePlan(blocks, rows, size_of(given.dtype)))
    return Program(f"{machine.isa}:blocks", problem.descs, [Step(kernel, tuple(op.roles))])


IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (ShuffleForward, ShuffleBackward), (in_blocks, composed)
)
