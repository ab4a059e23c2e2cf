"""Plans the native kernel `IntegerMatmul` (src_cpp/tiles/integers/integer_product.h)."""

import math
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import NIBBLE_TYPES, WIDENED, DataType, bytes_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Declined, Program, Step, decline_types, takes_narrow
from primlib.core.stages import Binary, Eltwise, Stage, View, operands
from primlib.core.tags import Block, Format
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.products import tiles
from primlib.cpu.products.integer_blocks import IntegerBlocks, choose_blocks, nanoseconds
from primlib.cpu.products.integers import QUANTISATION_TYPES, integer_machine, step_depth
from primlib.cpu.products.product import matrices_of
from primlib.cpu.products.product_plan import COLUMN_OVERHEAD, ROW_OVERHEAD, GridAxis
from primlib.cpu.products.tiles import Tensor
from primlib.ops.inner_product import InnerProductForward, feature_order
from primlib.ops.integer_product import FACTOR_OF, integer_product
from primlib.ops.product import Product, keeps_integers, multiplies_integers, strides_of

# As for compressed weights, eight neighbours along the depth fill a lane.
_NIBBLE_DEPTH = 8
_RELU = Eltwise("relu", 0.0, 0.0)
_DST_QUANTISATION = Arg.scales(Arg.DST), Arg.zero_points(Arg.DST)
_TILE_OPERANDS = *FACTOR_OF, Arg.BIAS, *_DST_QUANTISATION


class Operand(NamedTuple):
    tensor: int
    """Its place among the plan's tensors."""
    group: int = 1
    stride: int = 0


class IntegerPlan(NamedTuple):
    batch: tuple[int, ...]
    rows: GridAxis
    columns: GridAxis
    depth: int
    tensors: list[Tensor]
    """a, b, dst, the epilogue's operands and then the tile's."""
    tile_operands: list[Operand | None]
    """In the order of `_TILE_OPERANDS`."""
    segment: int
    blocks: IntegerBlocks
    keeps_integers: bool
    rectifies: bool
    epilogue: EpiloguePlan | None
    """What the tile cannot do in its registers."""
    nanoseconds: float
    reads_depth: bool = False


@takes_narrow(Arg.WEIGHTS)
def integers(problem: Problem[Op], machine: Machine) -> Program:
    if not multiplies_integers(problem.descs, problem.attr):
        raise Declined(f"src is {problem[Arg.SRC].dtype}")
    decline_types(problem, "f64")
    machine, given = integer_machine(machine), problem[Arg.WEIGHTS]
    problem, (product, quantisation, segment) = integer_product(_readable(problem))
    # Items that share weights become one matrix, so they must share their scales as well.
    is_shared_in_part = given.may_repeat and quantisation
    is_plain = given.strides and given.dtype not in NIBBLE_TYPES and not is_shared_in_part
    panel_bytes = 0
    if not (is_plain and 1 in _last_strides(product.right.desc)):
        problem, product, panel_bytes = _with_packed_weights(machine, problem, product, segment)

    in_tile, rectifies, stages = _fused(product, _bias_type(problem))
    tile_operands = {arg: each.first for arg, each in quantisation.items()} | in_tile
    views = [*product[:3], *operands(stages), *tile_operands.values()]
    first = len(views) - len(tile_operands)
    places = {
        arg: Operand(place, *(quantisation[arg][1:] if arg in quantisation else ()))
        for place, arg in enumerate(tile_operands, first)
    }
    batch, sizes, tensors = matrices_of([view.desc for view in views])
    if panel_bytes:
        strides = tuple(bytes_of(each, given.dtype) for each in tensors[1].batch_strides)
        tensors[1] = Tensor(given.dtype, 0, strides, 0, 0, panel_bytes)
    if sizes.rows == 1:
        tensors[first:] = [tensor._replace(row_stride=0) for tensor in tensors[first:]]
    dtype, is_exact = product.result.desc.dtype, keeps_integers(problem)
    has_epilogue = not is_exact and (bool(stages) or dtype not in ("f32", "s8", "u8"))
    blocks = choose_blocks(machine, sizes, tensors[0], tensors[1], segment, has_epilogue)
    plan = IntegerPlan(
        batch,
        GridAxis(sizes.rows, 1, blocks.task_rows, ROW_OVERHEAD),
        GridAxis(sizes.columns, tiles.panel_columns(machine), blocks.task_columns, COLUMN_OVERHEAD),
        sizes.depth,
        tensors,
        [places.get(arg) for arg in _TILE_OPERANDS],
        segment,
        blocks,
        is_exact,
        rectifies,
        plan_epilogue(stages, "f32", dtype) if has_epilogue else None,
        math.prod(batch) * nanoseconds(machine, sizes, divide_up(sizes.depth, segment), stages),
    )
    step = Step(machine.kernel("IntegerMatmul", plan), tuple(view.buffer for view in views))
    return Program(f"{machine.isa}:integers", problem.descs, [step])


def _readable(problem: Problem[Op]) -> Problem[Op]:
    """The layouts and types that the kernel reads, but for the weights."""
    changes = {
        arg: problem[arg].with_format(problem[arg].format, dtype)
        for arg, dtype in QUANTISATION_TYPES.items()
        if arg in problem and problem[arg].dtype != dtype
    }
    src, dst, bias = problem[Arg.SRC], problem[Arg.DST], problem.descs.get(Arg.BIAS)
    if bias and math.prod(bias.dims[:-1]) == 1:
        dtype = _bias_type(problem)
        if (bias.dtype, bias.dims[-1:]) != (dtype, dst.dims[-1:]) or not _has_rows(bias):
            changes[Arg.BIAS] = MemoryDesc((*bias.dims[:-1], dst.dims[-1]), dtype)
    if not _has_rows(dst):
        changes[Arg.DST] = dst.with_format(Format.row_major(dst.rank))
    if not isinstance(problem.op, InnerProductForward):
        order = tuple(range(1, src.rank))
        is_readable = _has_rows(src)
    else:
        is_free = src.is_any and problem[Arg.WEIGHTS].strides is None
        order = (*range(2, src.rank), 1) if is_free else feature_order(problem)
        is_readable = _has_rows(src, _innermost(src, order))
    if not is_readable:
        changes[Arg.SRC] = src.with_format(Format((0, *order)))
    return problem.using(changes)


def _bias_type(problem: Problem[Op]) -> DataType:
    """The one that the tile reads."""
    return "s32" if keeps_integers(problem) else "f32"


def _has_rows(desc: MemoryDesc, axis: int = -1) -> bool:
    """Whether it is strided, and contiguous along the axis."""
    return desc.strides is not None and (desc.strides[axis] == 1 or desc.dims[axis] <= 1)


def _last_strides(desc: MemoryDesc) -> list[int]:
    sizes, strides = desc.dims[-2:], strides_of(desc)[-2:]
    return [stride if size > 1 else 1 for size, stride in zip(sizes, strides, strict=True)]


def _with_packed_weights(
    machine: Machine, problem: Problem[Op], product: Product, segment: int
) -> tuple[Problem[Op], Product, int]:
    """Lays them out in panels, whose bytes it tells; or else plainly, and tells 0."""
    weights, panel = problem[Arg.WEIGHTS], tiles.panel_columns(machine)
    step = _NIBBLE_DEPTH if weights.dtype in NIBBLE_TYPES else step_depth(machine)
    *_, depth, columns = product.right.desc.dims
    is_inner_product = isinstance(problem.op, InnerProductForward)
    if is_inner_product:
        column_axis, order = 0, (0, *feature_order(problem))
        depth_axis = _innermost(weights, order[1:])
    else:
        *batch, depth_axis, column_axis = range(weights.rank)
        order = (*batch, column_axis, depth_axis)
    in_steps = all(run % step == 0 or run >= depth for run in (segment, weights.dims[depth_axis]))
    # So few columns would leave most lanes of the main tile idle.
    is_narrow = columns <= machine.lanes // 2 and depth >= 8 * machine.lanes
    if in_steps and not is_narrow and weights.dtype != "u8":
        blocks = Block(column_axis, panel), Block(depth_axis, step)
        weights = weights.with_format(Format(order, blocks))
        panel_bytes = bytes_of(max(divide_up(depth, step), 1) * step * panel, weights.dtype)
    else:
        if weights.dtype == "u8" and not is_narrow:  # Only the tile by rows reads these in place.
            order = (*(axis for axis in order if axis != column_axis), column_axis)
        weights, panel_bytes = weights.with_format(Format(order), WIDENED.get(weights.dtype)), 0
    tag = "ab" if order[-1] == column_axis else "ba"
    right = MemoryDesc((depth, columns), weights.dtype, tag) if is_inner_product else weights
    product = product._replace(right=View(Arg.WEIGHTS, right.broadcast_to(product.right.desc.dims)))
    return problem.using({Arg.WEIGHTS: weights}), product, panel_bytes


def _innermost(desc: MemoryDesc, order: tuple[int, ...]) -> int:
    """The last of these axes that moves."""
    return next((axis for axis in reversed(order) if desc.dims[axis] > 1), order[-1])


def _fused(product: Product, bias_type: DataType) -> tuple[dict[Arg, View], bool, list[Stage]]:
    """The operands of the stages that the tile applies, whether it rectifies, and the others."""
    stages, taken = list(product.stages), dict[Arg, View]()
    first = stages[0] if stages else None
    if isinstance(first, Binary) and first.operand.buffer is Arg.BIAS:
        bias = first.operand.desc
        if bias.dtype == bias_type and _has_rows(bias) and not _varies(bias, bias.rank - 1):
            taken[Arg.BIAS] = first.operand
            del stages[0]
    rectifies = stages[:1] == [_RELU]
    del stages[:rectifies]
    last = {
        stage.operand.buffer: stage.operand
        for stage in stages
        if isinstance(stage, Binary) and not _varies(stage.operand.desc, stage.operand.desc.rank)
    }
    ending = {arg: last[arg] for arg in _DST_QUANTISATION if arg in last}
    if product.result.desc.dtype in ("s8", "u8") and len(ending) == len(stages):
        return taken | ending, rectifies, []
    return taken, rectifies, stages


def _varies(desc: MemoryDesc, axes: int) -> bool:
    """Whether its values differ along one of the first `axes`."""
    pairs = zip(desc.dims[:axes], strides_of(desc), strict=False)
    return any(size > 1 and stride for size, stride in pairs)
