"""The plans of the native kernels `Winograd` and `WinogradGradient`."""

import itertools
from typing import NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.layout import Axis
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step
from primlib.core.stages import operands
from primlib.cpu.convolutions import winograd_blocks as blocks
from primlib.cpu.convolutions.filter import Image
from primlib.cpu.convolutions.fusion import with_bias
from primlib.cpu.convolutions.winograd_blocks import STRIP
from primlib.cpu.convolutions.winograd_costs import winograd_cycles
from primlib.cpu.convolutions.winograd_parts import TAPS, Cut, cuts
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.products.product_plan import GridAxis
from primlib.ops.convolution_passes import Convolution
from primlib.ops.window import Slide

# What a core does in a nanosecond, roughly: it only decides how many threads are worth starting.
_CYCLES = 3
# Transforming a patch costs as much as multiplying it by this many columns, a gradient as much as
# this many rows, and a filter as much as this many tiles.
_PATCH_OVERHEAD, _GRADIENT_OVERHEAD, _FILTER_OVERHEAD = 7, 6, 5
# Threads that share a tile's columns lose as many more in reading what the other wrote in the last
# layer, and as much as this many rows by columns in writing to the same pixels.
_SHARED_SOURCE, _SHARED_PIXELS = 5, 700
# With no more tiles than this, the products need all their turns to fetch filters.
_FETCHED_TILES = 32


class Frame(NamedTuple):
    """As in tiles/winograd/winograd_tiles.h."""

    image: Image
    group_stride: int
    planes: int
    height: int
    width: int
    inner_planes: tuple[int, int]
    top: int = 0
    left: int = 0


class FilterAxis(NamedTuple):
    block: int
    block_stride: int
    stride: int


class Filters(NamedTuple):
    """As in tiles/winograd/winograd_filters.h."""

    dtype: DataType
    offset: int
    group_stride: int
    tap_row_stride: int
    tap_stride: int
    rows: FilterAxis
    columns: FilterAxis
    tap_rows: tuple[int, int]
    tap_columns: tuple[int, int]
    is_flipped: bool


class Part(NamedTuple):
    """As in tiles/winograd/winograd_parts.h."""

    src: Frame
    filters: Filters


class ConvolutionPlan(NamedTuple):
    parts: list[Part]
    dst: Frame
    operands: list[Frame]
    epilogue: EpiloguePlan
    tiles: GridAxis
    columns: GridAxis
    groups: int
    depth: int
    stacked: int
    block: int
    band: int
    filters: str
    fetches_images: bool
    bias_offset: int | None
    rectifies: bool
    nanoseconds: float


class GradientPlan(NamedTuple):
    src: Frame
    diff_dst: Frame
    filters: Filters
    rows: GridAxis
    columns: GridAxis
    groups: int
    images: int
    tiles: int
    blocks: int
    slices: int
    band: int
    has_few_tiles: bool
    nanoseconds: float


def forward_step(machine: Machine, conv: Convolution) -> Step:
    sizes = conv.geometry
    shape = blocks.products(sizes)
    cut = blocks.forward_blocks(machine, sizes)
    dst = _frame(conv.dst.desc)
    sharing = _SHARED_SOURCE + (dst.image.channel_stride == 1) * _SHARED_PIXELS // (
        shape.rows * shape.parts
    )
    stages, _, bias, rectifies, *_ = with_bias(conv.stages)
    parts = [part for tap in range(sizes.window[0].kernel) for part in _parts(conv, tap)]
    plan = ConvolutionPlan(
        sorted(parts, key=_single_taps),
        dst,
        [_frame(view.desc) for view in operands(stages)],
        plan_epilogue(stages, "f32", conv.dst.desc.dtype),
        GridAxis(shape.tiles, 1, cut.task_tiles, _FILTER_OVERHEAD),
        GridAxis(shape.columns, STRIP, shape.columns, _PATCH_OVERHEAD + sharing),
        sizes.groups,
        shape.rows,
        shape.stacked,
        cut.block_tiles,
        cut.band,
        cut.filters,
        shape.tiles > _FETCHED_TILES,
        bias and bias.desc.offset,
        rectifies,
        winograd_cycles(machine, sizes) / _CYCLES,
    )
    views = [conv.src, conv.weights, conv.dst, *([bias] if bias else []), *operands(stages)]
    return Step(machine.kernel("Winograd", plan), tuple([view.buffer for view in views]))


def gradient_steps(machine: Machine, conv: Convolution) -> list[Step]:
    """One for each part, on the planes that its taps meet."""
    depth, height, width = conv.geometry.window
    buffers, steps = (conv.src.buffer, conv.dst.buffer, conv.weights.buffer), []
    for tap in range(depth.kernel):
        met = depth.results_inside(tap)
        sizes = conv.geometry._replace(window=(Slide(result=len(met)), height, width))
        tiles, rows, columns, parts = blocks.products(sizes)
        cut = blocks.gradient_blocks(machine, sizes)
        for src, filters in _parts(conv, tap):
            plan = GradientPlan(
                _on_planes(src, met),
                _on_planes(_frame(conv.dst.desc), met),
                filters,
                GridAxis(rows, STRIP, cut.task_rows, _GRADIENT_OVERHEAD),
                GridAxis(columns, STRIP, columns, _PATCH_OVERHEAD),
                sizes.groups,
                sizes.batch * len(met),
                tiles,
                cut.blocks,
                cut.slices,
                cut.band,
                cut.has_few_tiles,
                winograd_cycles(machine, sizes) / parts / _CYCLES,
            )
            steps.append(Step(machine.kernel("WinogradGradient", plan), buffers))
    return steps


def _single_taps(part: Part) -> tuple[bool, bool]:
    """By axis. Such parts come last: they miss the guard's samples, and need fewer points."""
    return part.filters.tap_rows[0] > 0, part.filters.tap_columns[0] > 0


def _frame(desc: MemoryDesc) -> Frame:
    assert desc.strides is not None
    batch, group, channel, *space = desc.strides
    image = Image(desc.dtype, desc.offset, (batch, *space), channel)
    planes, height, width = desc.dims[3:]
    return Frame(image, group, planes, height, width, (0, planes))


def _on_planes(frame: Frame, planes: range) -> Frame:
    image = frame.image._replace(offset=frame.image.offset + planes.start * frame.image.strides[1])
    return frame._replace(image=image, planes=len(planes), inner_planes=(0, len(planes)))


def _parts(conv: Convolution, depth_tap: int) -> list[Part]:
    depth, height, width = conv.geometry.window
    whole, inner = _frame(conv.src.desc), depth.results_inside(depth_tap)
    dtype, offset, (by_image, by_plane, by_row, by_pixel), by_channel = whole.image
    offset += (depth_tap * depth.dilation - depth.before) * by_plane
    strides = by_image, by_plane * depth.stride, by_row * height.stride, by_pixel * width.stride
    parts = []
    for down, across in itertools.product(cuts(height), cuts(width)):
        first = offset + down.pixel * by_row + across.pixel * by_pixel
        src = Frame(
            Image(dtype, first, strides, by_channel),
            whole.group_stride,
            depth.result,
            len(down.places),
            len(across.places),
            (inner.start, inner.stop),
            down.places.start,
            across.places.start,
        )
        parts.append(Part(src, _filters(conv, depth_tap, down, across)))
    return parts


def _filters(conv: Convolution, depth_tap: int, down: Cut, across: Cut) -> Filters:
    desc, (_, height, width) = conv.weights.desc, conv.geometry.window
    group, columns, rows, *taps = desc.axes
    by_plane, by_row, by_tap = [axis[0].stride for axis in taps]
    offset = desc.offset + depth_tap * by_plane + down.tap * by_row + across.tap * by_tap
    by_row, by_tap = by_row * height.stride, by_tap * width.stride
    # Plain weights are copied fastest in the order of memory.
    is_read = conv.geometry.direction != "backward_weights"
    is_flipped = is_read and by_tap < 0 and len(down.slots) == len(across.slots) == TAPS
    if is_flipped:
        offset, by_row, by_tap = offset + (TAPS - 1) * (by_row + by_tap), -by_row, -by_tap
    return Filters(
        desc.dtype,
        offset,
        group[0].stride,
        by_row,
        by_tap,
        _filter_axis(rows),
        _filter_axis(columns),
        (down.slots.start, down.slots.stop),
        (across.slots.start, across.slots.stop),
        is_flipped,
    )


def _filter_axis(axis: Axis) -> FilterAxis:
    return FilterAxis(axis[-1].size, axis[0].stride, axis[-1].stride)
