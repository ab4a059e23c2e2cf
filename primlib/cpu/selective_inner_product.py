"""The selective inner product on the CPU. The plans are those of src_cpp/tiles/selection.h."""

import math
from collections.abc import Callable
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import OpT, Problem
from primlib.core.program import Buffer, Implementations, Program, Step, Temporary, decline_types
from primlib.core.stages import Binary, Stage, Sum, View, result_stages, view
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.cpu.products.product import plan_product
from primlib.cpu.products.product_plan import MatmulPlan
from primlib.ops.product import Product, strides_of, transposed
from primlib.ops.selective_inner_product import (
    SELECTION,
    SelectiveInnerProductBackwardData,
    SelectiveInnerProductBackwardWeights,
    SelectiveInnerProductForward,
    Sizes,
    by_rows,
    sizes_of,
)

# The share of all outputs from which the dense product is faster, measured on Zen 3 and Zen 5.
_DENSE_SHARE = 0.25
# The dense product is made in blocks of rows, of at most this size.
_BLOCK_BYTES = 32 << 20


class RowMatrix(NamedTuple):
    dtype: DataType
    offset: int
    stride: int
    is_worth_fetching: bool


class DensePlan(NamedTuple):
    least_count: int
    height: int
    matmul: MatmulPlan
    is_swapped: bool


class ProductsPlan(NamedTuple):
    sizes: Sizes
    src: RowMatrix
    weights: RowMatrix
    bias_dtype: DataType | None
    sorts_from: int
    dense: DensePlan | None


class GradientPlan(NamedTuple):
    sizes: Sizes
    factor: RowMatrix
    result: RowMatrix
    is_of_weights: bool
    streams: bool
    dense: DensePlan | None


def forward(problem: Problem[SelectiveInnerProductForward], machine: Machine) -> Program:
    problem = _native(problem, Arg.SRC)
    sizes, step = sizes_of(problem.descs), _step_maker(problem, machine)
    src, weights, dst = (view(problem, arg) for arg in (Arg.SRC, Arg.WEIGHTS, Arg.DST))
    values, stages = dst, result_stages(problem)
    if dst.desc.dtype != "f32" or any(isinstance(stage, Sum) for stage in stages):
        values = View(Temporary(sizes.capacity * size_of("f32")), dst.desc.with_dtype("f32"))

    def product(block: View) -> Product:
        return Product(_first_rows(src, block), transposed(weights), block)

    biases = [Arg.BIAS] * (Arg.BIAS in problem)
    plan = ProductsPlan(
        sizes,
        _row_matrix(machine, src),
        _row_matrix(machine, weights),
        problem[Arg.BIAS].dtype if biases else None,
        _sorts_from(machine, sizes, src.desc, weights.desc),
        _dense_plan(machine, sizes, product),
    )
    steps = [
        step("SelectionCheck"),
        step("SelectedProducts", Arg.SRC, Arg.WEIGHTS, values.buffer, *biases, plan=plan),
    ]
    if stages:
        stages = [_reading(dst, stage) for stage in stages]
        steps.append(elementwise_step(machine, values, stages, values))
    if problem.op.softmax:
        steps.append(step("SelectionSoftmax", values.buffer))
    steps.append(step("SelectionTail", values.buffer))
    if values is not dst:
        steps.append(elementwise_step(machine, values, [], dst))
    return Program(f"{machine.isa}:selective", problem.descs, steps)


def backward(problem: Problem[Op], machine: Machine) -> Program:
    problem = _native(problem, Arg.DIFF_DST, Arg.DST, Arg.DIFF_BIAS)
    sizes, step = sizes_of(problem.descs), _step_maker(problem, machine)
    steps = [step("SelectionCheck")]
    gradients: Buffer = Arg.DIFF_DST
    if Arg.DST in problem:
        gradients = Temporary(problem[Arg.DIFF_DST].nbytes)
        steps.append(step("SelectionSoftmaxBackward", Arg.DST, Arg.DIFF_DST, gradients))
    if Arg.DIFF_BIAS in problem:
        steps.append(step("SelectionColumnSums", gradients, Arg.DIFF_BIAS))
    is_of_weights = Arg.DIFF_WEIGHTS in problem
    args = (Arg.SRC, Arg.DIFF_WEIGHTS) if is_of_weights else (Arg.WEIGHTS, Arg.DIFF_SRC)
    factor, result = (view(problem, arg) for arg in args)
    if result.desc.size:
        plan = gradient_plan(machine, sizes, factor, result, is_of_weights)
        steps.append(step("SelectedGradient", gradients, *args, plan=plan))
    return Program(f"{machine.isa}:selective", problem.descs, steps)


def gradient_plan(
    machine: Machine, sizes: Sizes, factor: View, result: View, is_of_weights: bool
) -> GradientPlan:
    """For the selection, or its transpose if `is_of_weights`, times `factor`."""

    def product(block: View) -> Product:
        if not is_of_weights:
            return Product(block, factor, _first_rows(result, block))
        adds = [Sum(1.0, 0, "f32")] * (block.desc.dims[0] < sizes.rows)
        return Product(transposed(block), _first_rows(factor, block), result, adds)

    is_f32 = result.desc.dtype == "f32"
    streams = is_f32 and result.desc.is_dense and result.desc.nbytes >= machine.l3_bytes
    dense = _dense_plan(machine, sizes, product) if is_f32 else None
    matrices = _row_matrix(machine, factor), _row_matrix(machine, result)
    return GradientPlan(sizes, *matrices, is_of_weights, streams, dense)


def _native(problem: Problem[OpT], *in_f32: Arg) -> Problem[OpT]:
    decline_types(problem, "f64")
    narrow = (arg for arg in in_f32 if arg in problem and problem[arg].dtype != "f32")
    return by_rows(problem.using({arg: MemoryDesc(problem[arg].dims, "f32") for arg in narrow}))


def _step_maker(problem: Problem[Op], machine: Machine) -> Callable[..., Step]:
    def step(name: str, *buffers: Buffer, plan: object = None) -> Step:
        return Step(machine.kernel(name, plan or sizes_of(problem.descs)), (*SELECTION, *buffers))

    return step


def _row_matrix(machine: Machine, matrix: View) -> RowMatrix:
    desc = matrix.desc
    return RowMatrix(desc.dtype, desc.offset, strides_of(desc)[0], desc.nbytes > machine.l2_bytes)


def _first_rows(matrix: View, block: View) -> View:
    dims = block.desc.dims[0], matrix.desc.dims[1]
    return View(matrix.buffer, matrix.desc.submemory(dims, (0, 0)))


def _reading(dst: View, stage: Stage) -> Stage:
    """The stage for results that are not yet in dst, whose old values are then an operand."""
    if not isinstance(stage, Sum):
        return stage
    old = View(dst.buffer, dst.desc.with_dtype(stage.dtype or dst.desc.dtype))
    return Binary("sum", old, stage.scale, stage.zero_point)


def _sorts_from(machine: Machine, sizes: Sizes, src: MemoryDesc, weights: MemoryDesc) -> int:
    """The count from which it pays to sort the entries, so that each column is fetched once."""
    pays = weights.nbytes > max(machine.l3_bytes // 2, src.nbytes) and sizes.features >= 128
    return 2 * sizes.columns if pays else sizes.capacity + 1


def _dense_plan(
    machine: Machine, sizes: Sizes, product: Callable[[View], Product]
) -> DensePlan | None:
    """None if no selection can be dense. `product` is that of one block."""
    rows, features, columns, capacity = sizes
    least_count = math.ceil(_DENSE_SHARE * rows * columns)
    if not features or not 0 < least_count <= capacity:
        return None
    blocks = math.ceil(rows / max(_BLOCK_BYTES // (columns * size_of("f32")), 1))
    block = MemoryDesc((math.ceil(rows / blocks), columns), "f32")
    plan, is_swapped = plan_product(machine, product(View(Temporary(block.nbytes), block)))
    return DensePlan(least_count, block.dims[0], plan, is_swapped)


IMPLEMENTATIONS: Implementations = {
    SelectiveInnerProductForward: (forward,),
    SelectiveInnerProductBackwardData: (backward,),
    SelectiveInnerProductBackwardWeights: (backward,),
}
