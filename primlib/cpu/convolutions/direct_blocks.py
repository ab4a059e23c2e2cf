"""Cuts a direct convolution into blocks for the caches, whatever the number of threads."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from primlib.core.layout import divide_up
from primlib.cpu.convolutions.boxes import largest_box, whole
from primlib.cpu.convolutions.filter import Filter, Image, padded_channels
from primlib.cpu.convolutions.slider import SliderPlan, is_crowded
from primlib.cpu.convolutions.small_maps import longest_slice
from primlib.cpu.convolutions.window_classes import WindowAxis
from primlib.cpu.machine import Machine
from primlib.cpu.products.product_plan import GridAxis
from primlib.cpu.products.tiles import TILE_ROWS, panel_columns

# The chains that a sum in f32 can take within the error bound, as contraction.h has it.
FLOAT_CHAINS = 32
# So many products of two bytes, of either sign, have their sum in s32.
_PRODUCTS_IN_S32 = 2**15
# With as many pixels, fetching the weights again for the next box costs under 2 %.
_ENOUGH_PIXELS = 192
# Fetching the weights for a box takes about as long as computing so many pixels.
_PIXEL_OVERHEAD = 12
# A copy of the input takes at most 2 MB, and the sums, in f32 and f64 together, at most 3 MB.
MOST_COPIED = 2**19
_MOST_SUMS = 2**18
_MOST_PIXELS = 2**13
_MOST_COLUMNS = 1024
_LARGE_WINDOW = 5


Prefetch: TypeAlias = Literal["weights", "input", "nothing"]


class Slices(NamedTuple):
    """The parts of the depth."""

    taps: list[int]
    inputs: int
    total: int
    in_float: int
    """How many of them can be summed in f32."""


class Blocks(NamedTuple):
    slices: Slices
    partition: list[GridAxis]
    columns: int
    """Of one call of the tile."""
    copied_values: int
    """0 where the input is read as it lies."""
    prefetches: Prefetch


def choose_blocks(
    machine: Machine,
    filter: Filter,
    axes: Sequence[WindowAxis],
    source: Image,
    slider: SliderPlan | None,
) -> Blocks:
    held = min(machine.l2_bytes // 16, 2**17)  # f32 values in a quarter of the second-level cache
    reads_bytes = filter.dtype == "s8" and not filter.step
    converts = reads_bytes or (slider and slider.reads_halves)
    copies = not (converts or _serves(machine, source, filter))
    slices = Slices(list(filter.kernel), 1, 1, 1)
    if not reads_bytes:
        slices = _slices(filter, axes, held * 3 // 2 // filter.panel, copies)

    # Small weights stay in cache, and the input passes by in boxes, each for all channels.
    # Large ones pass by themselves, one panel at a time. A copy pays for itself on many columns.
    weights = filter.groups * math.prod(filter.kernel) * filter.inputs * filter.outputs
    are_held = bool(filter.span) or weights <= 2 * held
    panel, depth = panel_columns(machine), max(math.prod(slices.taps) * slices.inputs, 1)
    if filter.span and copies:
        widest = most_columns = _copied_columns(filter, panel)
    elif filter.span:
        widest, most_columns = (
            _MOST_COLUMNS if slider else machine.l1_bytes // 8 // depth,
            _MOST_COLUMNS,
        )
    elif are_held:
        widest, most_columns = held // depth, _MOST_COLUMNS
    else:
        widest, most_columns = panel, _MOST_COLUMNS if copies or filter.step else panel
    columns = min(filter.outputs, most_columns)
    block, groups = min(columns, whole(widest, panel)), 1
    if block == filter.outputs and slices.total == 1:
        most = _MOST_COLUMNS // max(filter.inputs, filter.outputs)
        groups = max(min(filter.groups, most, most if are_held else held // (depth * block)), 1)

    channels = padded_channels(columns if filter.span else groups * slices.inputs)
    if filter.in_pairs and copies:  # They pass through f32.
        channels *= 3

    def input_values(box: Sequence[int]) -> int:
        return channels * math.prod(map(WindowAxis.reach, axes, box, slices.taps))

    def fits(box: Sequence[int]) -> bool:
        pixels, values = math.prod(box), input_values(box)
        if pixels > _MOST_PIXELS or pixels * padded_channels(groups * columns) > _MOST_SUMS:
            return False
        if copies and values > MOST_COPIED:
            return False
        kept = groups * (columns if are_held else block)
        return pixels <= enough or values + pixels * kept <= room

    # Depthwise tiles read each value once, and lose time at the edges of a box.
    room = 8 * held if slider and filter.span and not copies else 2 * held
    enough = _ENOUGH_PIXELS * math.prod([axis.result_step for axis in axes])
    units = [axis.result_step for axis in axes]
    units[-1] *= TILE_ROWS if filter.step else 2 * TILE_ROWS
    if slider:
        units[-2] = slider.down.spread
    lengths = [axis.results for axis in axes]
    limits = list(lengths)
    if slider and not copies:
        limits[-1], units[-1] = min(lengths[-1], slider.widest_box), 2 * slider.across.dilation
    box = largest_box(limits, fits)
    # Threads on the same pixels of small groups prefetch each other's lines: up to 3x on Zen 5.
    overhead = _MOST_COLUMNS if filter.span and not copies else 16 if copies else 2
    # Nor should they write to the same line of the cache in each pixel: 1.7x.
    if are_held and not filter.step and filter.groups * filter.outputs % 16:
        overhead = max(overhead, panel)
    partition = [
        *map(_pixel_axis, lengths, units, box),
        GridAxis(filter.groups, 1, groups, 0),
        GridAxis(filter.outputs, panel, columns, overhead),
    ]
    prefetches: Prefetch = "nothing" if slider else "input" if are_held else "weights"
    copied = input_values(box) + machine.lanes if copies else 0
    return Blocks(slices, partition, block, copied, prefetches)


def _serves(machine: Machine, source: Image, filter: Filter) -> bool:
    """Whether the tile reads the input as fast where it lies as from a copy."""
    if source.dtype != "f32" or (filter.width and filter.channels):
        return False
    if filter.slides and not filter.span:
        return not is_crowded(source)
    if source.channel_stride == 1 or filter.has_few_inputs:
        return True
    # Planes cost the main tile a line of the cache at each step, which only its widest form hides.
    # Multiples of 1 KB would meet in a few sets.
    is_planar = source.strides[-1] == 1 and source.channel_stride % 256 != 0
    return is_planar and machine.lanes >= 16 and not (filter.span or filter.width)


def _copied_columns(filter: Filter, panel: int) -> int:
    """Of small groups. Integers pay more for each product, and less for each copied value."""
    return 4 * panel if filter.step else panel


def _pixel_axis(length: int, unit: int, longest: int) -> GridAxis:
    if longest < length:
        unit = min(unit, longest)
        longest = whole(longest, unit)
    return GridAxis(length, unit, longest, _PIXEL_OVERHEAD)


def _by_lines(filter: Filter, axes: Sequence[WindowAxis]) -> Sequence[int] | None:
    """One line of a large window on a small map, where most classes would be a single pixel.

    That is up to 1.6 times faster on floats (Zen 5).
    """
    if filter.step or filter.span or filter.slides or axes[0].results * axes[1].results > 2:
        return None
    for taps, axis in zip(filter.kernel[2:], axes[2:], strict=True):
        if taps < _LARGE_WINDOW or axis.results > 3 * taps or axis.tap_step > 1:
            return None
    return 1, 1, 1, filter.kernel[3]


def _slices(filter: Filter, axes: Sequence[WindowAxis], held_rows: int, copies: bool) -> Slices:
    """Taps are cut first, which leaves the weights in one piece; but no value is copied twice."""
    deepest = min(held_rows, FLOAT_CHAINS * filter.chain)

    def met(taps: Sequence[int]) -> int:
        """Going backward with a stride, one result meets only some of the taps."""
        return math.prod(map(divide_up, taps, [axis.tap_step for axis in axes]))

    least = (
        filter.inputs if filter.span else min(filter.inputs, 16 if copies else deepest // 16 * 16)
    )
    wide = _MOST_COLUMNS if filter.groups > 1 else deepest
    if filter.span:
        wide = _copied_columns(filter, filter.panel)

    def fits(taps: Sequence[int]) -> bool:
        # Dilation can spread the window of a single result over more than a copy may hold.
        spread = math.prod(map(WindowAxis.reach, axes, (1,) * len(axes), taps))
        if (
            copies
            and spread * padded_channels(wide) * (1 + 2 * filter.in_pairs) > MOST_COPIED
            and spread > math.prod(taps)
        ):
            return False
        return math.prod(taps) * least <= held_rows and met(taps) * least <= deepest

    taps = largest_box(_by_lines(filter, axes) or longest_slice(filter, axes), fits)
    most = max(whole(min(held_rows // math.prod(taps), deepest // met(taps)), 16), least)
    parts = max(divide_up(filter.inputs, most), 1)
    inputs = max(filter.inputs, 1) if parts == 1 else divide_up(filter.inputs, parts * 16) * 16
    parts = max(divide_up(filter.inputs, inputs), 1)
    total = parts * math.prod(map(divide_up, filter.kernel, taps))
    if filter.step and met(filter.kernel) * filter.inputs * filter.step <= _PRODUCTS_IN_S32:
        return Slices(taps, inputs, total, total)
    chains = divide_up(met(taps) * inputs, filter.chain)
    if parts * met(filter.kernel) * chains <= FLOAT_CHAINS:  # Only its own slices add to a result.
        return Slices(taps, inputs, total, total)
    return Slices(taps, inputs, total, max(FLOAT_CHAINS // chains, 1))
