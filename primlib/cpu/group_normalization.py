"""Group normalisation on the CPU."""

from typing import NamedTuple

from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.cpu.channel_groups import PIVOT_PLACES, ChannelLayout, channel_layout, may_stream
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
    group_stride: int
    samples: list[int]


def by_channels(problem: Problem[GroupNormalization], machine: Machine) -> Program:
    decline_types(problem, "f64")
    norm = lowered(problem)
    sets, item_bytes = norm.sets, bytes_an_element(norm)
    length, positions = sets.length, sets.positions
    places = [int(share * length) for share in PIVOT_PLACES if length]
    if sets.is_channels_last:
        groups, group_stride, count = sets.groups, sets.channels, sets.groups * sets.channels
        channels = Channels(count, 1, 1, positions, max(count, 1))
        places = [place % positions * count + place // positions for place in places]
    else:
        fitting = min(max(machine.l1_bytes // max(length * item_bytes, 1), 1), sets.groups)
        groups = next(each for each in range(fitting, 0, -1) if sets.groups % each == 0)
        group_stride, count = length, groups * sets.channels
        channels = Channels(count, 1, count, positions, 1)
    layout = channel_layout(channels, machine, item_bytes, sums=True)
    plan = UnitPlan(layout, groups, group_stride, places)
    return normalization_program(machine, norm, "group", plan, may_stream(layout))


IMPLEMENTATIONS: Implementations = {
    GroupNormalizationForward: (by_channels,),
    GroupNormalizationBackward: (by_channels,),
}
