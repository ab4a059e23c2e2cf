"""Group normalisation on the CPU."""

import math
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.cpu.channel_groups import PIVOT_PLACES, ChannelLayout, channel_layout, lead, may_stream
from primlib.cpu.machine import Machine
from primlib.cpu.sample_normalization import bytes_an_element, normalization_program
from primlib.ops.batch_normalization import Channels
from primlib.ops.group_normalization import (
    GroupNormalization,
    GroupNormalizationBackward,
    GroupNormalizationForward,
    lowered,
)


class UnitPlan(NamedTuple):
    """See src_cpp/kernels/group_normalization.cpp."""

    layout: ChannelLayout
    groups: int
    sample_stride: int
    lead: int
    samples: list[int]


def by_channels(problem: Problem[GroupNormalization], machine: Machine) -> Program:
    decline_types(problem, "f64")
    norm = lowered(problem, keeps_blocks=True)
    sets, item_bytes = norm.sets, bytes_an_element(norm)
    length, positions, data = sets.length, sets.positions, norm.result.desc
    if sets.is_channels_last:
        groups = sets.groups
        width = data.format.block_size(1) if data.format and data.format.blocks else data.dims[1]
        blocks = divide_up(data.dims[1], max(width, 1))
        channels = Channels(data.dims[1], 1, blocks, positions, max(width, 1))
    else:
        fitting = min(max(machine.l1_bytes // max(length * item_bytes, 1), 1), sets.groups)
        groups = next(each for each in range(fitting, 0, -1) if sets.groups % each == 0)
        channels = Channels(groups * sets.channels, 1, groups * sets.channels, positions, 1)
    places = [
        _offset(channels, *divmod(group * length + int(share * length), positions))
        for group in range(groups if length else 0)
        for share in PIVOT_PLACES
    ]
    layout = channel_layout(channels, machine, item_bytes, sums=True)
    ahead = lead(groups * length, groups * length * item_bytes, machine)
    plan = UnitPlan(layout, groups, math.prod(data.padded_dims[1:]), ahead, places)
    return normalization_program(machine, norm, "group", plan, may_stream(layout))


def _offset(channels: Channels, channel: int, position: int) -> int:
    block, lane = divmod(channel, channels.width)
    return (block * channels.rows + position) * channels.width + lane


IMPLEMENTATIONS: Implementations = {
    GroupNormalizationForward: (by_channels,),
    GroupNormalizationBackward: (by_channels,),
}
