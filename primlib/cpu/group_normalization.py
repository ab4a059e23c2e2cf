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
    measured: ChannelLayout
    groups: int
    sample_stride: int
    lead: int
    samples: list[int]


def by_channels(problem: Problem[GroupNormalization], machine: Machine) -> Program:
    decline_types(problem, "f64")
    norm = lowered(problem, keeps_blocks=True)
    sets, item_bytes = norm.sets, bytes_an_element(norm)
    length, positions, data = sets.length, sets.positions, norm.result.desc
    width = 1
    if sets.is_channels_last:
        width = data.format.block_size(1) if data.format and data.format.blocks else data.dims[1]
        width = max(width, 1)
    # A unit ends where a block of channels does, and fits in L1 if it can.
    sizes = [each for each in _divisors(sets.groups) if each * sets.channels % width == 0]
    fitting = [each for each in sizes if each * length * item_bytes <= machine.l1_bytes]
    groups = max(fitting, default=min(sizes, default=sets.groups))
    count = groups * sets.channels
    channels = whole = Channels(count, 1, divide_up(count, width), positions, width)
    if sets.channels and sets.channels % width == 0:
        whole = Channels(groups, 1, groups, length, 1)
    places = [
        _offset(channels, *divmod(group * length + int(share * length), positions))
        for group in range(groups if length else 0)
        for share in PIVOT_PLACES
    ]
    layout, measured = (
        channel_layout(each, machine, item_bytes, True) for each in (channels, whole)
    )
    ahead = lead(groups * length, groups * length * item_bytes, machine)
    plan = UnitPlan(layout, measured, groups, math.prod(data.padded_dims[1:]), ahead, places)
    return normalization_program(
        machine, norm, "group", "GroupNormalization", plan, may_stream(layout)
    )


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return small + [number // each for each in small]


def _offset(channels: Channels, channel: int, position: int) -> int:
    block, lane = divmod(channel, channels.width)
    return (block * channels.rows + position) * channels.width + lane


IMPLEMENTATIONS: Implementations = {
    GroupNormalizationForward: (by_channels,),
    GroupNormalizationBackward: (by_channels,),
}
