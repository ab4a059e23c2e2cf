"""Batch normalisation on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
from primlib.core.program import Implementations, Program, Step, decline_types
from primlib.core.stages import view
from primlib.cpu.channel_groups import PIVOT_PLACES, ChannelLayout, channel_layout, lead, may_stream
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.ops.batch_normalization import (
    BatchNormalizationBackward,
    BatchNormalizationForward,
    Channels,
    NormalizationProblem,
    lowered,
)


class NormalizationPlan(NamedTuple):
    """See src_cpp/kernels/batch_normalization.cpp."""

    layout: ChannelLayout
    dtype: DataType
    present: Sequence[bool]
    samples: Sequence[int]
    width: int
    plane: int
    lead: int
    share: float
    epsilon: float
    is_forward: bool
    has_global_stats: bool
    rectifies: bool
    streams: bool


def batch_normalization(problem: NormalizationProblem, machine: Machine) -> Program:
    decline_types(problem, "f64")
    norm = lowered(problem)
    problem, channels, result = norm.problem, norm.channels, norm.result.desc
    tensors = 2 if norm.is_forward else 3
    layout = channel_layout(channels, machine, tensors * size_of(result.dtype), norm.sums)
    plan = NormalizationPlan(
        layout,
        result.dtype,
        [index == 1 or buffer is not Arg.SRC for index, buffer in enumerate(norm.buffers)],
        _samples(channels),
        channels.width,
        channels.rows * channels.width,
        lead(layout.piece_length, layout.group_bytes * norm.sums, machine),
        1 / max(channels.outer * channels.rows, 1),
        problem.op.epsilon,
        norm.is_forward,
        problem.op.has_global_stats,
        norm.rectifies,
        streams=may_stream(layout) and machine.outgrows_caches(tensors * result.nbytes),
    )
    steps = [Step(machine.kernel("BatchNormalization", plan), norm.buffers)]
    if norm.stages:
        dst = view(problem, Arg.DST)
        steps.append(elementwise_step(machine, norm.result, norm.stages, dst))
    return Program(f"{machine.isa}:batch_normalization", problem.descs, steps)


def _samples(channels: Channels) -> list[int]:
    _, outer, groups, rows, width = channels
    places = [divmod(int(share * outer * rows), rows) for share in PIVOT_PLACES if outer * rows]
    return [(run * groups * rows + row) * width for run, row in places]


IMPLEMENTATIONS: Implementations = {
    BatchNormalizationForward: (batch_normalization,),
    BatchNormalizationBackward: (batch_normalization,),
}
