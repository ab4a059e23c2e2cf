"""A matrix product of which one factor is sparse.

That factor's tensor holds only its stored values, and their places are s32 arguments. The columns
are `SELECTION_INDICES`. In CSR the rows are `SELECTION_OFFSETS`, as in the selective inner product;
in COO they are `SELECTION_ROWS`, which may not fall. A row's columns may be unsorted or repeat.
"""

import math
from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, Array, DataType, data_type
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import AttrSupport, Descs, Op, Tensor, reads, writes
from primlib.core.post import PostOp
from primlib.core.problem import Problem
from primlib.core.program import Temporary
from primlib.core.shapes import Shapes
from primlib.core.stages import Stage, Sum, View, result_stages, stages_for, view, with_operands
from primlib.core.tags import Format
from primlib.ops.product import strided, strides_of, transposed
from primlib.ops.selective_inner_product import MOST_S32, Sizes, out_of_range


class SparseMatmul(Op):
    """dst[m, n] = sum over k of src[m, k] * weights[k, n], plus bias.

    The factor that `sparse` names is given as the vector of its stored values, and `shape` is its
    size as a matrix. What it does not store takes no part, even against an infinity.
    """

    src: Tensor = reads()
    weights: Tensor = reads()
    bias: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    shape: tuple[int, ...]
    sparse: Literal["src", "weights"] = "src"
    encoding: Literal["csr", "coo"] = "csr"

    @classmethod
    def of(cls, src: Any, weights: Any, bias: Tensor = None, dst: Tensor = None) -> Self:
        """The op for two factors, of which one is a SciPy CSR or COO matrix."""
        factors = {"src": src, "weights": weights}
        names = [name for name, factor in factors.items() if hasattr(factor, "nnz")]
        if len(names) != 1:
            raise InvalidArgumentsError(f"{len(names)} factors are SciPy matrices; expected 1")
        matrix = factors[names[0]]
        factors[names[0]] = MemoryDesc((matrix.nnz,), data_type(matrix.dtype))
        form = {"shape": matrix.shape, "sparse": names[0], "encoding": matrix.format}
        return cls(**factors, bias=bias, dst=dst, **form)

    @property
    def factors(self) -> tuple[Arg, Arg]:
        """The sparse one and the dense one."""
        return (Arg.SRC, Arg.WEIGHTS) if self.sparse == "src" else (Arg.WEIGHTS, Arg.SRC)

    @property
    def pattern(self) -> tuple[Arg, Arg]:
        """The arguments that give the rows and the columns of the stored values."""
        rows = Arg.SELECTION_OFFSETS if self.encoding == "csr" else Arg.SELECTION_ROWS
        return rows, Arg.SELECTION_INDICES

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        if len(self.shape) != 2 or not all(0 <= size < MOST_S32 for size in self.shape):
            raise InvalidArgumentsError(
                f"shape is {self.shape}; expected two sizes below 2**31 - 1"
            )
        (sparse, dense), (rows, columns) = self.factors, self.pattern
        names = {Arg.SRC: ["M", "K"], Arg.WEIGHTS: ["K", "N"]}
        for name, size in zip(names[sparse], self.shape, strict=True):
            shapes.fix(name, size)
        shapes.expect(sparse, ["S"])
        shapes.expect(dense, names[dense])
        shapes.optional(Arg.BIAS, ["M", "N"], broadcasts=2)
        shapes.implied(Arg.DST, ["M", "N"], shapes[dense].dtype, Format.row_major(2))
        shapes.require_types(FLOAT_TYPES)
        if shapes.size("S") > MOST_S32:
            raise InvalidArgumentsError(f"there are {shapes.size('S')} entries; expected < 2**31")
        length: str | int = self.shape[0] + 1 if self.encoding == "csr" else "S"
        shapes.implied(rows, [length], "s32", Format.row_major(1))
        shapes.implied(columns, ["S"], "s32", Format.row_major(1))

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp))

    def operations(self, descs: Descs) -> int:
        sizes = self.sizes(descs)
        return 2 * sizes.capacity * sizes.features

    def sizes(self, descs: Descs) -> Sizes:
        """The features are the sizes of the axis that the sparse factor lacks."""
        features = descs[Arg.DST].dims[self.sparse == "src"]
        return Sizes(self.shape[0], features, self.shape[1], math.prod(descs[self.factors[0]].dims))


class SparseProduct(NamedTuple):
    """result = stages(the sparse matrix, or its transpose, times `factor`)."""

    sizes: Sizes
    values: View
    factor: View
    result: View
    stages: list[Stage]
    is_transposed: bool

    def room_for_sums(self, dtype: DataType, by_rows: bool = True) -> View:
        """The result itself if it can hold them, with contiguous rows if `by_rows`."""
        desc = self.result.desc
        is_read = any(isinstance(stage, Sum) for stage in self.stages)
        if desc.dtype == dtype and not is_read and (has_whole_rows(desc) or not by_rows):
            return self.result
        return row_major_room(self.result, dtype)


def sparse_product(problem: Problem[SparseMatmul]) -> tuple[Problem[SparseMatmul], SparseProduct]:
    """The problem in strided layouts, and its product. Sparse weights make it the transpose."""
    op = problem.op
    sparse, dense = op.factors
    if problem[dense].is_any and op.sparse == "weights":
        problem = problem.using({dense: problem[dense].with_tag("ba")})
    problem = strided(
        problem.using({sparse: MemoryDesc(problem[sparse].dims, problem[sparse].dtype)})
    )
    factor, result = view(problem, dense), view(problem, Arg.DST)
    stages = stages_for(problem, ("add", Arg.BIAS)) + result_stages(problem)
    if is_transposed := op.sparse == "weights":
        factor, result = transposed(factor), transposed(result)
        stages = with_operands(stages, lambda operand, _: transposed(operand), None)
    sizes, values = op.sizes(problem.descs), view(problem, sparse)
    return problem, SparseProduct(sizes, values, factor, result, stages, is_transposed)


def has_whole_rows(matrix: MemoryDesc) -> bool:
    return matrix.dims[1] == 1 or strides_of(matrix)[1] == 1


def row_major_room(model: View, dtype: DataType) -> View:
    desc = MemoryDesc(model.desc.dims, dtype)
    return View(Temporary(desc.nbytes), desc)


def check_rows(rows: Array, count: int) -> None:
    """Refuses the rows of a COO matrix, which has `count` of them, by their first fault."""
    lowest = np.concatenate([[0], rows])[:-1]
    for entry in np.flatnonzero((rows < lowest) | (rows >= count))[:1]:
        raise out_of_range("rows", entry, rows[entry], lowest[entry], count - 1)
