"""The plan of the native kernel `Matmul` (src_cpp/kernels/matmul.cpp)."""

import math
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.cpu.epilogue import EpiloguePlan, StagePlan
from primlib.cpu.machine import Machine
from primlib.cpu.products import blocking, tiles
from primlib.cpu.products.blocking import Blocks
from primlib.cpu.products.tiles import Method, Sizes, Tensor

# A task's packed a takes at most 2 MB, and its sums, in f32 and f64 together, at most 3 MB.
_PACKED_VALUES = 2**19
_SUMS = 2**18
# Rows enough that fetching and packing b again for the next task costs under 1 %.
_TASK_ROWS = 1024
# What one more part costs, as a length of its axis (Zen 5). Parts side by side cost more, since the
# hardware's prefetching draws each one's results into its neighbour's cache.
ROW_OVERHEAD, COLUMN_OVERHEAD = 8, 48
# Each part of the rows packs a plain b again, or waits for it.
_PLAIN_ROW_OVERHEAD = 20
# What a core does in a nanosecond, roughly: it only decides how many threads are worth starting.
_CYCLES = 3
_VALUES_READ = 16
_ITEM_NANOSECONDS = 60
_LINE_VALUES = 16

_ADDITION, _RELU = StagePlan("add", operand_dtypes=("f32",)), StagePlan("relu")


class Matrices(NamedTuple):
    batch: tuple[int, ...]
    sizes: Sizes
    tensors: list[Tensor]
    """a, b, dst, and the epilogue's operands."""


class GridAxis(NamedTuple):
    """As in tiles/contraction/grid.h."""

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
    method: Method
    blocks: Blocks
    float_depth: int
    sums_in_dst: bool
    adds_bias: bool
    rectifies: bool
    """These two stand for the first stages, which the main tile applies in its registers."""
    epilogue: EpiloguePlan
    nanoseconds: float
    reads_depth: bool = False
    scaling: object = None
    """For compressed weights: a `ScalingPlan` of cpu/products/compressed.py."""


def plan_matmul(
    machine: Machine, matrices: Matrices, method: Method, epilogue: EpiloguePlan
) -> MatmulPlan:
    batch, sizes, tensors = matrices
    rows, columns, depth = sizes
    items, dst = math.prod(batch), tensors[2]
    blocks = blocking.choose_blocks(machine, sizes, method, tensors[1], items)
    float_depth = blocking.float_depth(machine, method, blocks)
    reads_dst = any(stage.old_dst_dtype for stage in epilogue.stages)
    contended = items == 1 and blocks.rows == rows and _contends(sizes, method, blocks, dst)
    sums_in_dst = dst.dtype == "f32" and dst.column_stride == 1 and not (reads_dst or contended)

    # On codes, a task is one call of the tile, whose bits depend on its rows.
    task_rows, row_unit = (
        (blocks.rows,) * 2 if method.tile == "codes" else (min(rows, _TASK_ROWS), 1)
    )
    if method.packs_a:
        task_rows = min(task_rows, _TASK_ROWS // 2, _PACKED_VALUES // blocks.depth)
    task_blocks = divide_up(columns, blocks.columns) if blocks.depth_outermost else 1
    if depth > (float_depth if sums_in_dst else blocks.depth):
        task_rows = min(task_rows, _SUMS // blocks.columns)
        task_blocks = min(task_blocks, _SUMS // task_rows // blocks.columns)
    units = {"dots": tiles.DOT_COLUMNS, "spans": machine.lanes}
    column_unit = units.get(method.tile) or tiles.panel_columns(machine)

    is_ready = tensors[1].panel_stride and not method.packs_b
    row_overhead = ROW_OVERHEAD if is_ready else _PLAIN_ROW_OVERHEAD

    adds_bias = rectifies = False
    if epilogue.stages and method.tile == "main" and depth <= float_depth:
        adds_bias = epilogue.stages[0] == _ADDITION and _is_one_row(tensors[3], rows)
        rectifies = epilogue.stages[adds_bias : adds_bias + 1] == (_RELU,)
        epilogue = epilogue._replace(stages=epilogue.stages[adds_bias + rectifies :])

    traffic = (rows + columns) * depth + rows * columns * (1 + len(epilogue.stages))
    return MatmulPlan(
        batch,
        GridAxis(rows, row_unit, task_rows, row_overhead),
        GridAxis(columns, column_unit, task_blocks * blocks.columns, COLUMN_OVERHEAD),
        depth,
        tensors,
        method,
        blocks,
        float_depth,
        sums_in_dst,
        adds_bias,
        rectifies,
        epilogue,
        items * (method.cycles / _CYCLES + traffic / _VALUES_READ + _ITEM_NANOSECONDS),
    )


def _contends(sizes: Sizes, method: Method, blocks: Blocks, dst: Tensor) -> bool:
    """Whether threads that keep adding to pieces of the same rows would take each other's lines.

    Sums of their own are then 5 to 25 % faster (Zen 5).
    """
    if blocks.depth_outermost and method.tile not in ("dots", "spans"):
        return sizes.depth > tiles.LONGEST_CHAIN
    return dst.row_stride % _LINE_VALUES != 0 and sizes.depth > 4 * sizes.columns


def _is_one_row(operand: Tensor, rows: int) -> bool:
    return operand.column_stride == 1 and (operand.row_stride == 0 or rows == 1)
