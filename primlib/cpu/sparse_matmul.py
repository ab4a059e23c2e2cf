"""Sparse matmul on the CPU: sums of whole rows of the dense factor, or of single values of it."""

from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Implementations, Program, Step, Temporary, decline_types
from primlib.core.stages import View
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.cpu.selective_inner_product import gradient_plan
from primlib.ops.product import strides_of
from primlib.ops.selective_inner_product import Sizes
from primlib.ops.sparse_matmul import (
    SparseMatmul,
    SparseProduct,
    has_whole_rows,
    row_major_room,
    sparse_product,
)

# The most features for which scalars beat vectors, which for sparse weights first need a sort.
_THIN_FEATURES, _THIN_FEATURES_UNSORTED = 2, 16
# The entries of a row that pay for a mispredicted branch at its end.
_LONG_ROW = 16


class Matrix(NamedTuple):
    offset: int
    line_stride: int
    feature_stride: int


class CoordinatesPlan(NamedTuple):
    sizes: Sizes
    writes_offsets: bool


class ThinPlan(NamedTuple):
    sizes: Sizes
    factor_dtype: DataType
    factor: Matrix
    result: Matrix
    is_transposed: bool
    has_offsets: bool


def multiply(problem: Problem[SparseMatmul], machine: Machine) -> Program:
    decline_types(problem, "f64")
    sparse = problem.op.factors[0]
    problem = problem.using({sparse: problem[sparse].with_format(problem[sparse].format, "f32")})
    problem, product = sparse_product(problem)
    sizes, _, factor, result, stages, is_transposed = product
    is_thin = _is_thin(product)
    takes_single_entries = is_thin and is_transposed and sizes.capacity < _LONG_ROW * sizes.rows
    has_offsets = problem.op.encoding == "csr" or not takes_single_entries
    rows, check = _checked_rows(machine, problem.op, sizes, has_offsets)
    steps, sums = [check], product.room_for_sums("f32", by_rows=not is_thin)
    if is_thin:
        matrices = _matrix(factor), _matrix(sums)
        plan = ThinPlan(sizes, factor.desc.dtype, *matrices, is_transposed, has_offsets)
        kernel = machine.kernel("ThinSparseProduct", plan)
    else:
        if not has_whole_rows(factor.desc):
            given, factor = factor, row_major_room(factor, factor.desc.dtype)
            steps += [elementwise_step(machine, given, [], factor)] if given.desc.size else []
        row_sums = gradient_plan(machine, sizes, factor, sums, is_transposed)
        kernel = machine.kernel("SelectedGradient", row_sums)
    steps.append(Step(kernel, (rows, Arg.SELECTION_INDICES, sparse, factor.buffer, sums.buffer)))
    if stages or sums is not result:
        steps.append(elementwise_step(machine, sums, stages, result))
    return Program(f"{machine.isa}:sparse_{'thin' if is_thin else 'rows'}", problem.descs, steps)


def _is_thin(product: SparseProduct) -> bool:
    """Whether the features are few, or turning the factor would touch more of it than is read."""
    sizes, factor = product.sizes, product.factor.desc
    if sizes.features <= (_THIN_FEATURES_UNSORTED if product.is_transposed else _THIN_FEATURES):
        return True
    return not has_whole_rows(factor) and sizes.capacity <= factor.dims[0]


def _checked_rows(
    machine: Machine, op: SparseMatmul, sizes: Sizes, as_offsets: bool
) -> tuple[Buffer, Step]:
    """The rows of the entries, and the step that checks the pattern and makes any offsets."""
    if op.encoding == "csr":
        return Arg.SELECTION_OFFSETS, Step(machine.kernel("SelectionCheck", sizes), op.pattern)
    rows = Temporary((sizes.rows + 1) * size_of("s32")) if as_offsets else Arg.SELECTION_ROWS
    kernel = machine.kernel("CoordinateCheck", CoordinatesPlan(sizes, as_offsets))
    return rows, Step(kernel, (*op.pattern, rows))


def _matrix(matrix: View) -> Matrix:
    return Matrix(matrix.desc.offset, *strides_of(matrix.desc))


IMPLEMENTATIONS: Implementations = {SparseMatmul: (multiply,)}
