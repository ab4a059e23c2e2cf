"""Products on compressed weights (src_cpp/tiles/contraction/compressed.h).

Few rows decode the weights in registers. Many expand one block at a time for the main tile.
Where the CPU multiplies pairs of bf16, a bf16 src meets codes that are decoded to such pairs.
"""

import math
from typing import NamedTuple

from primlib.core.dtypes import NIBBLE_TYPES, DataType, limits_of
from primlib.core.layout import Axis, Factor, divide_up, merged
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Program, Step
from primlib.core.tags import Block, Format
from primlib.cpu.epilogue import plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.products import tiles
from primlib.cpu.products.product import matrices_of
from primlib.cpu.products.product_plan import plan_matmul
from primlib.cpu.products.tiles import LONGEST_CHAIN, MOST_ROWS_ON_CODES, Method, Sizes, Tensor
from primlib.ops.product import Product

# As in tiles/compressed.*.
_SLAB_ROWS, _STRIP_ROWS = 8, 4
# Cycles for a vector on Zen 5: to decode it, to multiply and add it, and to scale and store it.
_DECODING_CYCLES = {"f8_e4m3": 1.8, "f8_e5m2": 1.0}
_USUAL_DECODING_CYCLES, _PRODUCT_CYCLES, _EXPANDING_CYCLES = 0.6, 0.52, 4.0
_PAIRING_CYCLES = 0.5

_BYTE_TYPES: dict[DataType, DataType] = {"s4": "s8", "u4": "u8", "f4_e2m1": "f8_e4m3"}


class Grouped(NamedTuple):
    dtype: DataType
    rows: int
    row_stride: int
    columns: int
    column_stride: int
    groups: int


class ScalingPlan(NamedTuple):
    scales: Grouped | None
    zero_points: Grouped | None
    run: int


def packed_codes(machine: Machine, desc: MemoryDesc) -> MemoryDesc:
    """A stack of (K, N) matrices in the panels that the tiles read."""
    *batch, row_axis, column_axis = range(desc.rank)
    blocks = [Block(column_axis, tiles.panel_columns(machine))]
    if desc.dtype in NIBBLE_TYPES:
        blocks.append(Block(row_axis, _SLAB_ROWS))
    return desc.with_format(Format((*batch, column_axis, row_axis), tuple(blocks)))


def readable(desc: MemoryDesc) -> MemoryDesc:
    """What the adapter makes of codes that cannot be read where they lie."""
    return desc.with_format(Format.row_major(desc.rank), _BYTE_TYPES.get(desc.dtype))


def code_strides(machine: Machine, desc: MemoryDesc) -> tuple[int, int, int] | None:
    """Those of rows, columns and panels, in codes; None unless the kernel reads this layout."""
    per_byte = 2 if desc.dtype in NIBBLE_TYPES else 1
    *batch, down, across = map(merged, desc.axes)
    starts = [desc.offset, *(factor.stride for axis in batch for factor in axis)]
    if any(len(axis) > 1 for axis in batch) or any(start % per_byte for start in starts):
        return None
    if desc.padded_dims[:-2] != desc.dims[:-2]:
        return None
    panels = packed_codes(machine, MemoryDesc(desc.dims[-2:], desc.dtype))
    if desc.size == 0 or [down, across] == list(map(merged, panels.axes)):
        panel = tiles.panel_columns(machine)
        return panel, 1, max(panels.padded_dims[0], 1) * panel
    if len(down) > 1 or len(across) > 1:
        return None
    row_stride, column_stride = (axis[0].stride if axis else 0 for axis in (down, across))
    if row_stride == 1 and column_stride != 1 and column_stride % per_byte == 0:
        return 1, column_stride, 0
    if (column_stride == 1 or not across) and row_stride % per_byte == 0:
        return row_stride, 1, 0
    return None


def compressed_program(machine: Machine, problem: Problem[Op], product: Product) -> Program:
    """`code_strides` must take the right factor."""
    right, dims = product.right.desc, product.result.desc.dims
    factors = [stage.operand for stage in reversed(product.decoding)]
    buffers = tuple(view.buffer for view in (*product.views, *factors))
    descs = [view.desc for view in product.views]
    matrices = matrices_of(descs + [_corners(view.desc, dims) for view in factors])
    tensors, strides = matrices.tensors, code_strides(machine, right)
    assert strides is not None
    per_byte = 2 if right.dtype in NIBBLE_TYPES else 1
    batch_strides = tuple(stride // per_byte for stride in tensors[1].batch_strides)
    tensors[1] = Tensor(right.dtype, right.offset // per_byte, batch_strides, *strides)

    scaling = _scaling(product)
    method = _method(machine, matrices.sizes, tensors[0], tensors[1], scaling)
    epilogue = plan_epilogue(product.stages, "f32", product.result.desc.dtype)
    plan = plan_matmul(machine, matrices, method, epilogue)._replace(scaling=scaling)
    step = Step(machine.kernel("Matmul", plan), buffers)
    return Program(f"{machine.isa}:compressed", problem.descs, [step])


def _corners(desc: MemoryDesc, dims: tuple[int, ...]) -> MemoryDesc:
    """The first value of each matrix, repeated to `dims`."""
    return desc.with_axes(dims, (*desc.axes[:-2], (Factor(dims[-2], 0),), (Factor(dims[-1], 0),)))


def _scaling(product: Product) -> ScalingPlan:
    found = {}
    for stage in product.decoding:
        desc = stage.operand.desc
        down, across = _group(desc.axes[-2]), _group(desc.axes[-1])
        found[stage.algorithm] = Grouped(desc.dtype, *down, *across, desc.dims[-2] // down[0])
    shared = math.gcd(*(each.rows for each in found.values() if each.row_stride))
    lengths = range(LONGEST_CHAIN, 0, -1)
    slabs = (run for run in lengths[::_SLAB_ROWS] if shared % run == 0)
    run = next(slabs, 0) or next(run for run in lengths if shared % run == 0)
    return ScalingPlan(found.get("mul"), found.get("sub"), run)


def _group(axis: Axis) -> tuple[int, int]:
    """How many neighbours share a value, and the stride from one value to the next."""
    repeats = math.prod(size for size, stride in axis if stride == 0)
    return max(repeats, 1), axis[0].stride


def _fits_bf16(codes: DataType, zero_points: Grouped | None) -> bool:
    """Whether every code less every zero point does."""
    if zero_points is None:
        return True
    (low, high), (lowest, highest) = limits_of(codes), limits_of(zero_points.dtype)
    return max(high - lowest, highest - low) <= 256


def _method(machine: Machine, sizes: Sizes, a: Tensor, b: Tensor, scaling: ScalingPlan) -> Method:
    (rows, columns, depth), run = sizes, scaling.run
    panel = tiles.panel_columns(machine)
    vectors = depth * divide_up(columns, panel) * panel / machine.lanes
    decoding = _DECODING_CYCLES.get(b.dtype, _USUAL_DECODING_CYCLES)
    packs_a = a.dtype != "f32" or a.column_stride != 1
    products = rows * _PRODUCT_CYCLES
    options = [Method(vectors * (decoding + _EXPANDING_CYCLES + products), "main", packs_a, True)]

    # A run ends with about three more steps for each row.
    endings = 3 * products / run
    if depth % _SLAB_ROWS == run % _SLAB_ROWS == 0 and rows <= MOST_ROWS_ON_CODES:
        # The adders decode beside the multipliers, which hides about half of it.
        cycles = divide_up(rows, _STRIP_ROWS) * decoding / 2 + products + endings
        options.append(Method(vectors * cycles, "codes", packs_a, False, chain=run))
    has_pairs = machine.multiplies_pairs and (a.dtype, a.column_stride) == ("bf16", 1)
    is_in_slabs = depth % (2 * _SLAB_ROWS) == run % (2 * _SLAB_ROWS) == 0
    if has_pairs and is_in_slabs and _fits_bf16(b.dtype, scaling.zero_points):
        pairing = divide_up(rows, MOST_ROWS_ON_CODES) * (decoding + _PAIRING_CYCLES)
        cycles = pairing + products / 2 + endings
        options.append(Method(vectors * cycles, "codes", False, False, in_pairs=True, chain=run))
    return min(options)
