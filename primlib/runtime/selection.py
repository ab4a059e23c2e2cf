"""Sparse matrices from SciPy as the arguments of sparse matmul and the selective inner product."""

from typing import Any

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.memory_desc import RUNTIME_DIM
from primlib.runtime.memory import Memory
from primlib.runtime.primitive_desc import PrimitiveDesc


def pack_selection(pd: PrimitiveDesc, matrix: Any) -> dict[Arg, Memory]:
    """The two selection arguments of `pd`, for the stored entries of a SciPy CSR matrix.

    The entries keep their order, so dst lines up with the matrix's `data`.
    """
    from primlib.ops.selective_inner_product import SELECTION, sizes_of

    require_type("pd", pd, PrimitiveDesc)
    if Arg.SELECTION_INDICES not in pd.args:
        raise InvalidArgumentsError(f"pd is of {type(pd.op).__name__}; expected a selective op")
    rows, _, columns, _ = sizes_of(pd.args)
    _check_matrix(matrix, "csr", (rows, columns))
    arrays = matrix.indptr, _padded(pd, matrix, matrix.indices)
    return {arg: pd.pack(arg, array) for arg, array in zip(SELECTION, arrays, strict=True)}


def pack_sparse(pd: PrimitiveDesc, matrix: Any) -> dict[Arg, Memory]:
    """The three arguments of a `SparseMatmul`'s sparse factor, from SciPy's CSR or COO."""
    from primlib.ops.sparse_matmul import SparseMatmul

    require_type("pd", pd, PrimitiveDesc)
    op = pd.op
    if not isinstance(op, SparseMatmul):
        raise InvalidArgumentsError(f"pd is of {type(op).__name__}; expected SparseMatmul")
    _check_matrix(matrix, op.encoding, op.shape)
    if op.encoding == "csr":
        arrays = [
            _padded(pd, matrix, matrix.data),
            matrix.indptr,
            _padded(pd, matrix, matrix.indices),
        ]
    else:
        (count,) = pd.args[Arg.SELECTION_INDICES].dims
        if count not in (matrix.nnz, RUNTIME_DIM):
            raise InvalidArgumentsError(f"matrix has {matrix.nnz} entries; expected {count}")
        order = np.argsort(matrix.row, kind="stable")
        arrays = [each[order] for each in (matrix.data, matrix.row, matrix.col)]
    args = op.factors[0], *op.pattern
    return {arg: pd.pack(arg, array) for arg, array in zip(args, arrays, strict=True)}


def _check_matrix(matrix: Any, encoding: str, shape: tuple[int, ...]) -> None:
    if getattr(matrix, "format", None) != encoding:
        kind = type(matrix).__name__
        raise InvalidArgumentsError(f"matrix is of type {kind}; expected {encoding.upper()}")
    if len(matrix.shape) != 2 or any(
        size not in (given, RUNTIME_DIM) for size, given in zip(shape, matrix.shape, strict=True)
    ):
        raise InvalidArgumentsError(f"matrix has shape {matrix.shape}; expected {shape}")


def _padded(pd: PrimitiveDesc, matrix: Any, entries: Array) -> Array:
    """One of a CSR matrix's arrays, at the length that `pd` has room for."""
    (capacity,), count = pd.args[Arg.SELECTION_INDICES].dims, int(matrix.indptr[-1])
    spare = 0 if capacity == RUNTIME_DIM else capacity - count
    if spare < 0:
        raise InvalidArgumentsError(f"matrix has {count} entries; expected at most {capacity}")
    return np.pad(entries[:count], (0, spare))
