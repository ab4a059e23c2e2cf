"""Cuts a tensor into groups of channels, and those into blocks: channel_groups.h."""

import math
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.cpu.machine import Machine
from primlib.ops.batch_normalization import Channels

_MOST_COLUMNS = 1024
# Values that are worth a visit: a segment, a piece of a run, and a block.
_SEGMENT, _PIECE, _BLOCK = 128, 2048, 8192
_LONG_PIECE = 1 << 17
# The segments of a block pay for folding its columns, and bound the length of its sums in f32.
# Blocks are long where there are still enough of them.
_FEWEST_SEGMENTS, _MOST_SEGMENTS, _ENOUGH_BLOCKS = 32, 128, 16
# A part has this many values of each channel at least, so that merging the parts costs little.
_PART, _MOST_PARTS = 256, 64
# A group of so many elements has two parts in any case.
_SHARED_GROUP = 1 << 18
# With enough runs for its size, it pays to give each element of a plane its own numbers.
_SHORT_PLANE, _MANY_RUNS, _VALUES_A_RUN = 256, 6, 12
_BYTES_PER_NANOSECOND = 60
# Shorter pieces would each end in a part of a line, which cannot be streamed.
_STREAMED_PIECE = 256
_NEAR_LEAD = 1024

PIVOT_PLACES = (0.137, 0.382, 0.618, 0.871)
"""Where a pivot is sampled: at no simple fraction, which could be each image's edge."""


class ChannelLayout(NamedTuple):
    channels: int
    group_channels: int
    runs: int
    run_length: int
    piece_length: int
    span: int
    band: int
    repeat: int
    block_runs: int
    block_length: int
    parts: int
    maps_backwards: bool
    group_nanoseconds: float
    group_bytes: int


def channel_layout(
    channels: Channels, machine: Machine, item_bytes: int, sums: bool
) -> ChannelLayout:
    """`item_bytes` is what is read and written for one element."""
    count, runs, groups, rows, width = channels
    run_length, values = groups * rows * width, runs * rows
    is_short = 0 < rows <= min(_SHORT_PLANE, _VALUES_A_RUN * runs)
    repeat = rows if width == 1 and is_short and runs >= _MANY_RUNS else 1
    band = width if repeat == 1 and machine.lanes % width == 0 else 0
    if repeat > 1:
        unit, group = machine.lanes // math.gcd(rows, machine.lanes), _MOST_COLUMNS // rows
        group = min(group // unit * unit or group, count)
        piece = span = group * rows
        block_length = span * _FEWEST_SEGMENTS
    elif band:
        plane = rows * band
        fitting = machine.l2_bytes // max(values * band * item_bytes, 1) if sums else groups
        wanted = _BLOCK // max(plane, 1) if plane < _PIECE else 1
        if not sums and 0 < plane <= _BLOCK:  # Nothing is read twice, so pieces may be long.
            wanted = max(wanted, min(_LONG_PIECE, runs * run_length // _MOST_PARTS) // plane)
        bands = max(min(wanted, fitting, groups, _MOST_COLUMNS // band), 1)
        group, piece, span = bands * band, bands * plane, min(max(plane, 1), _BLOCK)
        block_length = bands * span
    else:
        if width > _MOST_COLUMNS:  # Each row becomes a run.
            runs, run_length, group = values, width, _MOST_COLUMNS // 2
            piece = span = group
        else:
            group, piece, span = width, rows * width, _span(width, rows, machine.lanes)
        segments = min(runs * piece // span // _ENOUGH_BLOCKS, _MOST_SEGMENTS)
        block_length = span * max(_BLOCK // span, segments, _FEWEST_SEGMENTS)
    block_runs = max((_BLOCK if band else block_length) // max(piece, 1), 1)
    blocks = divide_up(runs, block_runs) * divide_up(piece, block_length)
    worthwhile = max(values // _PART, 1 + (runs * piece >= _SHARED_GROUP)) if sums else blocks
    parts = max(min(blocks, worthwhile, _MOST_PARTS), 1)
    group_bytes = runs * piece * item_bytes
    return ChannelLayout(
        *(count, group, runs, run_length, piece, span, band, repeat),
        *(block_runs, block_length, parts),
        maps_backwards=sums and group_bytes > machine.l3_bytes,
        group_nanoseconds=group_bytes * (1 + sums) / _BYTES_PER_NANOSECOND,
        group_bytes=group_bytes,
    )


def lead(distance: int, nbytes: int, machine: Machine) -> int:
    """How far ahead to fetch: to the next part, if one of `nbytes` is still cached once summed."""
    return max(distance, _NEAR_LEAD) if 0 < nbytes <= machine.l2_bytes // 2 else _NEAR_LEAD


def may_stream(layout: ChannelLayout) -> bool:
    return layout.piece_length >= _STREAMED_PIECE


def _span(width: int, rows: int, lanes: int) -> int:
    """A multiple of the width, in whole vectors if one that is short enough has them."""
    unit = math.lcm(width, lanes)
    if unit > _MOST_COLUMNS:
        unit = width
    return min(unit * divide_up(_SEGMENT, unit), max(rows, 1) * width)
