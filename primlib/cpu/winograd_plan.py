"""The plans of the native kernels `Winograd` and `WinogradGradient`."""

from typing import NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.layout import Axis
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step
from primlib.core.stages import operands
from primlib.cpu import winograd_blocks as blocks
from primlib.cpu.direct import split_stages
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.filter import Image
from primlib.cpu.machine import Machine
from primlib.cpu.product_plan import GridAxis
from primlib.cpu.winograd_blocks import CHUNK, STRIP, TAPS
from primlib.cpu.winograd_costs import winograd_cycles
from primlib.ops.convolution_passes import Convolution

# What a core does in a nanosecond, roughly: it only decides how many threads are worth starting.
_CYCLES = 3
# Transforming a tile costs as much as multiplying it by this many columns, and a filter as much as
# multiplying it by this many tiles.
_TILE_OVERHEAD, _FILTER_OVERHEAD = 8, 4


class Frame(NamedTuple):
    """As in tiles/winograd_tiles.h."""

    image: Image
    group_stride: int
    height: int
    width: int
    top: int = 0
    left: int = 0


class FilterAxis(NamedTuple):
    block: int
    block_stride: int
    stride: int


class Filters(NamedTuple):
    """As in tiles/winograd_filters.h."""

    dtype: DataType
    offset: int
    group_stride: int
    tap_row_stride: int
    tap_stride: int
    rows: FilterAxis
    columns: FilterAxis
    is_flipped: bool


class ConvolutionPlan(NamedTuple):
    src: Frame
    dst: Frame
    operands: list[Frame]
    filters: Filters
    epilogue: EpiloguePlan
    tiles: GridAxis
    columns: GridAxis
    groups: int
    depth: int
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
    nanoseconds: float


def convolution_step(machine: Machine, conv: Convolution) -> Step:
    """Backward-data is a forward pass over dst, with the taps in reverse."""
    sizes = conv.geometry
    tiles, rows, columns = blocks.products(sizes)
    block_tiles = blocks.block_tiles(machine, sizes)
    bias, rectifies, stages = split_stages(conv.stages)
    plan = ConvolutionPlan(
        _source(conv),
        _frame(conv.result.desc),
        [_frame(view.desc) for view in operands(stages)],
        _filters(conv),
        plan_epilogue(stages, "f32", conv.result.desc.dtype),
        GridAxis(tiles, 1, block_tiles, _FILTER_OVERHEAD),
        GridAxis(columns, CHUNK, columns, _TILE_OVERHEAD),
        sizes.groups,
        rows,
        bias and bias.desc.offset,
        rectifies,
        winograd_cycles(machine, sizes) / _CYCLES,
    )
    source = conv.src if sizes.direction == "forward" else conv.dst
    views = [source, conv.weights, conv.result, *([bias] if bias else []), *operands(stages)]
    return Step(machine.kernel("Winograd", plan), tuple([view.buffer for view in views]))


def gradient_step(machine: Machine, conv: Convolution) -> Step:
    sizes = conv.geometry
    tiles, rows, columns = blocks.products(sizes)
    block_count, slices, task_rows = blocks.gradient_blocks(sizes)
    plan = GradientPlan(
        _source(conv),
        _frame(conv.dst.desc),
        _filters(conv),
        GridAxis(rows, STRIP, task_rows, _TILE_OVERHEAD),
        GridAxis(columns, CHUNK, columns, _TILE_OVERHEAD),
        sizes.groups,
        sizes.batch,
        tiles,
        block_count,
        slices,
        winograd_cycles(machine, sizes) / _CYCLES,
    )
    buffers = conv.src.buffer, conv.dst.buffer, conv.weights.buffer
    return Step(machine.kernel("WinogradGradient", plan), buffers)


def _frame(desc: MemoryDesc) -> Frame:
    assert desc.strides is not None
    batch, group, channel, *space = desc.strides
    return Frame(Image(desc.dtype, desc.offset, (batch, *space), channel), group, *desc.dims[4:])


def _source(conv: Convolution) -> Frame:
    """The image that the patches come from, without the pixels that no window meets."""
    _, rows, columns = conv.geometry.window
    if conv.geometry.direction == "backward_data":
        frame, top, left = _frame(conv.dst.desc), TAPS - 1 - rows.before, TAPS - 1 - columns.before
    else:
        frame, top, left = _frame(conv.src.desc), rows.before, columns.before
    height, width = blocks.result_sizes(conv.geometry)
    return frame._replace(
        height=max(0, min(frame.height, height + TAPS - 1 - top)),
        width=max(0, min(frame.width, width + TAPS - 1 - left)),
        top=top,
        left=left,
    )


def _filters(conv: Convolution) -> Filters:
    desc, is_flipped = conv.weights.desc, conv.geometry.direction == "backward_data"
    group, outputs, inputs, _, tap_rows, taps = desc.axes
    rows, columns = (outputs, inputs) if is_flipped else (inputs, outputs)
    return Filters(
        desc.dtype,
        desc.offset,
        group[0].stride,
        tap_rows[0].stride,
        taps[0].stride,
        _filter_axis(rows),
        _filter_axis(columns),
        is_flipped,
    )


def _filter_axis(axis: Axis) -> FilterAxis:
    return FilterAxis(axis[-1].size, axis[0].stride, axis[-1].stride)
