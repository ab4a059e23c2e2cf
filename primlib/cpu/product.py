"""Plans one batched product of views, for every primitive that is or holds one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.loops import Loop, fused
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step
from primlib.core.stages import Stage, Sum
from primlib.core.tags import Block, Format
from primlib.cpu import blocking, tiles
from primlib.cpu.blocking import Blocks
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.tiles import Method, Sizes, Tensor
from primlib.ops.product import Product

# A task's packed A takes at most 2 MB, and its sums, in f32 and f64 together, at most 3 MB.
_PACKED_VALUES = 2**19
_SUMS = 2**18
_TASK_ROWS = 1024
# What a core does in a nanosecond, roughly: it only decides how many threads are worth starting.
_CYCLES = 3
_VALUES_READ = 16
_ITEM_NANOSECONDS = 40


class GridAxis(NamedTuple):
    """As in tiles/grid.h."""

    length: int
    unit: int
    longest_part: int
    overhead: int


class MatmulPlan(NamedTuple):
    batch: tuple[int, ...]
    rows: GridAxis
    columns: GridAxis
    depth: int
    tensors: list[Tensor]
    """A, B, dst, and the epilogue's operands."""
    method: Method
    blocks: Blocks
    float_depth: int
    sums_in_dst: bool
    epilogue: EpiloguePlan
    nanoseconds: float


def packed_format(machine: Machine, rank: int, depth: int, columns: int) -> Format:
    """The best layout for the right factor, whatever the left one is."""
    *batch, row_axis, column_axis = range(rank)
    order = (*batch, column_axis, row_axis)
    panel = tiles.panel_columns(machine)
    if columns % machine.lanes and columns < 2 * machine.lanes and depth >= 8 * machine.lanes:
        return Format(order)
    return Format(order, (Block(column_axis, panel),))


def is_packed(machine: Machine, desc: MemoryDesc) -> bool:
    """Whether the last axis alone is blocked, in panels of consecutive rows."""
    if not desc.is_concrete:
        return False
    *others, columns = desc.axes
    panel = tiles.panel_columns(machine)
    return (
        columns[1:] == ((panel, 1),)
        and others[-1][0].stride == panel
        and all(len(axis) == 1 for axis in others)
    )


def product_step(machine: Machine, product: Product) -> Step:
    """The kernel for `product`. Its views are strided, but that `right` may be `is_packed`."""
    views = product.views
    buffers = [view.buffer for view in views]
    batch, sizes, tensors = _matrices([view.desc for view in views])
    a, b, dst, *operands = tensors
    method = tiles.choose_method(machine, sizes, a, b, dst)
    if not b.panel_stride:
        # The transpose of the result is the product of the transposes in the other order.
        other_sizes = Sizes(sizes.columns, sizes.rows, sizes.depth)
        other = [tensor.transposed() for tensor in (b, a, dst, *operands)]
        other_method = tiles.choose_method(machine, other_sizes, *other[:3])
        if other_method.cycles < method.cycles:
            sizes, tensors, method = other_sizes, other, other_method
            buffers[:2] = buffers[1], buffers[0]
    plan = _plan(machine, batch, sizes, tensors, method, product.stages)
    return Step(machine.kernel("Matmul", plan), tuple(buffers))


def _matrices(descs: list[MemoryDesc]) -> tuple[tuple[int, ...], Sizes, list[Tensor]]:
    """The fewest batch axes. Items that share B and follow one another become more rows."""
    *batch, rows, columns = descs[2].dims
    strides = [desc.strides or [axis[-1].stride for axis in desc.axes] for desc in descs]
    *batch_strides, row_strides, column_strides = zip(*strides, strict=True)
    loops = fused(map(Loop, batch, batch_strides))
    if loops and loops[-1].strides[1] == 0:
        taller = fused([loops[-1], Loop(rows, (row_strides[0], 0, *row_strides[2:]))])
        if len(taller) == 1:
            loops, (rows, joined) = loops[:-1], taller[0]
            row_strides = (joined[0], row_strides[1], *joined[2:])

    depth = descs[0].dims[-1]
    tensors = []
    for i, desc in enumerate(descs):
        height, width = (rows, depth) if i == 0 else (depth if i == 1 else rows, columns)
        tensors.append(
            Tensor(
                desc.dtype,
                desc.offset,
                tuple([loop.strides[i] for loop in loops]),
                row_strides[i] if height > 1 else 1,
                column_strides[i] if width > 1 else 1,
                0 if desc.strides else desc.axes[-1][0].stride,
            )
        )
    return tuple([loop.size for loop in loops]), Sizes(rows, columns, depth), tensors


def _plan(
    machine: Machine,
    batch: tuple[int, ...],
    sizes: Sizes,
    tensors: list[Tensor],
    method: Method,
    stages: Sequence[Stage],
) -> MatmulPlan:
    rows, columns, depth = sizes
    items, dst = math.prod(batch), tensors[2]
    blocks = blocking.choose_blocks(machine, sizes, method, tensors[1], items)
    reads_dst = any(isinstance(stage, Sum) for stage in stages)
    float_depth = blocking.float_depth(machine, method, blocks)
    sums_in_dst = dst.dtype == "f32" and dst.column_stride == 1 and not reads_dst

    task_rows, task_blocks = min(rows, _TASK_ROWS), 1
    if method.packs_a:
        task_rows = min(task_rows, _PACKED_VALUES // blocks.depth, _TASK_ROWS // 2)
    if blocks.depth_outermost:
        task_blocks = tiles.divide_up(columns, blocks.columns)
    if depth > (float_depth if sums_in_dst else blocks.depth):
        task_rows = min(task_rows, _SUMS // blocks.columns)
        task_blocks = min(task_blocks, _SUMS // task_rows // blocks.columns)
    column_unit = tiles.DOT_COLUMNS if method.tile == "dots" else tiles.panel_columns(machine)
    traffic = (rows + columns) * depth + rows * columns * (1 + len(stages))
    return MatmulPlan(
        batch,
        GridAxis(rows, tiles.TILE_ROWS, task_rows, overhead=8),
        GridAxis(columns, column_unit, task_blocks * blocks.columns, 8 if method.packs_a else 2),
        depth,
        tensors,
        method,
        blocks,
        float_depth,
        sums_in_dst,
        plan_epilogue(stages, "f32", dst.dtype),
        items * (method.cycles / _CYCLES + traffic / _VALUES_READ + _ITEM_NANOSECONDS),
    )
